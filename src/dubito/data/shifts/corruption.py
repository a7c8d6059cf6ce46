"""Common corruptions as shifts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dubito.core.expression import Call, to_string
from dubito.data.datasets.cifar import read_corrupted
from dubito.data.images import as_images
from dubito.data.shifts.base import Shift
from dubito.data.shifts.corrupt import RECIPES, pixels
from dubito.errors import DubitoError, check_choice, check_count, check_number
from dubito.storage.archive import digest

_CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class Corruption(Shift):
    """One of the 19 corruptions of CIFAR-10-C, at severities 1 to 5, for images of any size.

    Parameters
    ----------
    kind : str
        Its name, such as "fog". `names()` lists them all, after "corruptions".
    levels : list of int or None
        The severities to score. None is all five.

    Examples
    --------
    >>> print(Corruption("fog", levels=[1, 5]))
    fog(levels=[1, 5])
    """

    kind: str
    unit = "severity"

    def __post_init__(self) -> None:
        check_choice("corruption", self.kind, RECIPES)
        super().__post_init__()

    @property
    def label(self) -> str:
        return self.kind

    def __str__(self) -> str:
        return to_string(Call(self.kind, (), {"levels": self.levels} if self.levels else {}))

    def check_level(self, level: Any) -> None:
        check_count("A severity", level)
        check_number("A severity", level, 1, 5, "[]")

    def transform(self, images: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        run, severities, colour = RECIPES[self.kind]
        if not (images.min() >= -1e-3 and images.max() <= 1 + 1e-3):
            raise DubitoError(
                f"{self.kind} needs pixels in [0, 1] or uint8, but these run from "
                f"{images.min():.3g} to {images.max():.3g}. Pass them before standardising."
            )
        if colour and images.shape[1] not in (1, 3):
            raise DubitoError(
                f"{self.kind} needs grey or RGB images; got {images.shape[1]} channels."
            )
        constants = severities[int(level) - 1]
        constants = constants if isinstance(constants, tuple) else (constants,)
        through_rgb, result = colour and images.shape[1] == 1, np.empty_like(images)
        size = max(_CHUNK_VALUES // images[0].size, 1)
        for start in range(0, len(images), size):
            x = images[start : start + size].clip(0, 1)
            x = run(x.repeat(3, 1) if through_rgb else x, rng, *constants).clip(0, 1)
            result[start : start + size] = pixels.truncated(pixels.grey(x) if through_rgb else x)
        return result


@dataclass(frozen=True)
class Published(Corruption):
    """A corruption read from the official files, for the test set's images at these `rows`."""

    file: Path
    rows: tuple[int, ...] = field(repr=False)

    def __str__(self) -> str:
        return f"{super().__str__()} from {self.file.parent.name}"

    @cached_property
    def identity(self) -> str:
        sample = read_corrupted(self.file)[:, list(self.rows)]
        return digest([torch.from_numpy(sample)], self.kind)

    def transform(self, images: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        return as_images(read_corrupted(self.file)[int(level) - 1, list(self.rows)])


def all_corruptions(levels: Sequence[float] | None = None) -> list[Shift]:
    """What "corruptions" stands for."""
    return [Corruption(kind, levels=levels) for kind in RECIPES]
