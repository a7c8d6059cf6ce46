"""The interface of a shift."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from dubito.core.expression import Named
from dubito.data.images import as_images
from dubito.errors import DubitoError, check_number


@dataclass(frozen=True)
class Shift(Named, ABC):
    """A change to images, at rising `levels`. Subclass it, with a `name`, for one of your own.

    Parameters
    ----------
    levels : list of float or None
        The strengths to score. None is the shift's usual levels.
    """

    levels: Sequence[float] | None = field(default=None, kw_only=True)

    unit: ClassVar[str] = "level"

    def __post_init__(self) -> None:
        if self.levels is not None:
            levels = np.atleast_1d(np.array(self.levels, dtype=object)).tolist()
            if not levels:
                raise DubitoError(f"{self.label} has no levels. Give some, or leave levels out.")
            for level in levels:
                self.check_level(level)
            object.__setattr__(self, "levels", tuple(sorted(set(levels))))

    @property
    def label(self) -> str:
        """Its name in results."""
        return self.name

    @property
    def identity(self) -> str:
        """The same for shifts that give the same images, whatever levels each one scores."""
        return str(replace(self, levels=None))

    def levels_for(self, shape: tuple[int, ...]) -> Sequence[float]:
        """The levels to score for images of this (channels, height, width)."""
        return self.levels or self.usual_levels(shape)

    def apply(self, images: Any, level: float, seed: int = 0) -> np.ndarray:
        """The shifted images, as floats (rows, channels, height, width).

        Parameters
        ----------
        images : array_like
            Floats, or uint8 that are scaled to [0, 1], with channels first or last. Three axes are
            grey images.
        level : float
            The strength, in the shift's `unit`.
        seed : int
            The seed for whatever is random in the shift.
        """
        self.check_level(level)
        return self.transform(as_images(images), level, np.random.default_rng(seed))

    def check_level(self, level: Any) -> None:
        """Refuse a level that this shift does not have."""
        check_number(f"A level of {self.label}", level, -math.inf)

    def usual_levels(self, shape: tuple[int, ...]) -> Sequence[float]:
        """The levels to use where none are given."""
        return range(1, 6)

    @abstractmethod
    def transform(self, images: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        """Shift float images, leaving the given array as it is."""
