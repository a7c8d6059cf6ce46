"""The 19 corruptions of Hendrycks and Dietterich 2019, with their constants for 32×32 images.

Each is a function of float images (rows, channels, height, width), a generator and one severity's
constants. Blurs keep their size in pixels on other images; pixelate and elastic scale with them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dubito.data.shifts.corrupt import blur, digital, noise, weather


class Recipe(NamedTuple):
    """A function with its constants at each severity, and whether it works in RGB."""

    run: Callable[..., np.ndarray]
    constants: Sequence[Any]
    colour: bool = False


RECIPES = {
    "gaussian_noise": Recipe(noise.gaussian, [0.04, 0.06, 0.08, 0.09, 0.1]),
    "shot_noise": Recipe(noise.shot, [500, 250, 100, 75, 50]),
    "impulse_noise": Recipe(noise.impulse, [0.01, 0.02, 0.03, 0.05, 0.07]),
    "defocus_blur": Recipe(
        blur.defocus, [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)]
    ),
    "glass_blur": Recipe(blur.glass, [(0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)]),
    "motion_blur": Recipe(blur.motion, [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)]),
    "zoom_blur": Recipe(blur.zoom, [7, 12, 16, 21, 26]),
    "snow": Recipe(
        weather.snow,
        [
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ],
        colour=True,
    ),
    "frost": Recipe(
        weather.frost, [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)], colour=True
    ),
    "fog": Recipe(weather.fog, [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)]),
    "brightness": Recipe(digital.brightness, [0.05, 0.1, 0.15, 0.2, 0.3], colour=True),
    "contrast": Recipe(digital.contrast, [0.75, 0.5, 0.4, 0.3, 0.15]),
    "elastic_transform": Recipe(
        digital.elastic,
        [(0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)],
    ),
    "pixelate": Recipe(digital.pixelate, [30, 28, 27, 24, 20]),
    "jpeg_compression": Recipe(digital.jpeg, [80, 65, 58, 50, 40], colour=True),
    "speckle_noise": Recipe(noise.speckle, [0.06, 0.1, 0.12, 0.16, 0.2]),
    "gaussian_blur": Recipe(blur.gaussian, [0.4, 0.6, 0.7, 0.8, 1]),
    "spatter": Recipe(
        weather.spatter,
        [
            (0.62, 0.1, 0.7, 0.7, 0.5, "water"),
            (0.65, 0.1, 0.8, 0.7, 0.5, "water"),
            (0.65, 0.3, 1, 0.69, 0.5, "water"),
            (0.65, 0.1, 0.7, 0.69, 0.6, "mud"),
            (0.65, 0.1, 0.5, 0.68, 0.6, "mud"),
        ],
        colour=True,
    ),
    "saturate": Recipe(
        digital.saturate, [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)], colour=True
    ),
}
