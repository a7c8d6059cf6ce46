"""Rotation and translation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from dubito.data.shifts.base import Shift
from dubito.errors import check_choice, check_count, check_number


@dataclass(frozen=True)
class Rotation(Shift):
    """Turns each image about its centre, one way or the other at random; 15° to 180°.

    Parameters
    ----------
    fill : float
        The pixel value for the corners that the turn uncovers.
    interpolation : str
        "bilinear" or "nearest".
    levels : list of float or None
        The angles to score, in degrees. None is 15 to 180, in steps of 15.
    """

    fill: float = 0.0
    interpolation: str = "bilinear"

    name = "rotation"
    unit = "degrees"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("fill", self.fill, -math.inf)
        check_choice("interpolation", self.interpolation, ["bilinear", "nearest"])

    def usual_levels(self, shape: tuple[int, ...]) -> Sequence[float]:
        return range(15, 181, 15)

    def transform(self, images: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        turned = np.empty_like(images)
        signs = rng.choice([-1, 1], len(images))
        aspect = images.shape[2] / images.shape[3]
        for sign in np.unique(signs):
            x = torch.from_numpy(images[signs == sign]) - self.fill
            cos, sin = math.cos(math.radians(level)), sign * math.sin(math.radians(level))
            matrix = torch.tensor([[[cos, -sin * aspect, 0], [sin / aspect, cos, 0]]]).float()
            grid = F.affine_grid(matrix, [1, *x.shape[1:]], align_corners=False)
            x = F.grid_sample(
                x, grid.expand(len(x), -1, -1, -1), self.interpolation, "zeros", False
            )
            turned[signs == sign] = (x + self.fill).numpy()
        return turned


@dataclass(frozen=True)
class Translation(Shift):
    """Rolls each image to the left, wrapping around, in up to 13 even steps.

    Parameters
    ----------
    levels : list of int or None
        The distances to score, in pixels. None is even steps across the image's width.
    """

    name = "translation"
    unit = "pixels"

    def check_level(self, level: Any) -> None:
        check_count("A level of translation", level, 0)

    def usual_levels(self, shape: tuple[int, ...]) -> Sequence[float]:
        step = math.ceil(shape[-1] / 14)
        return range(step, shape[-1], step)

    def transform(self, images: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        return np.roll(images, -int(level), axis=-1)
