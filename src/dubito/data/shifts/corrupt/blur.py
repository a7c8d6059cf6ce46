"""Blurs."""

import numpy as np
from numpy.random import Generator

from dubito.data.shifts.corrupt import pixels


def gaussian(x: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    return pixels.smooth(x, sigma)


def defocus(x: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    disc = (np.hypot(*np.mgrid[-2:3, -2:3]) <= radius).astype(float)
    bell = np.exp(-(np.hypot(*np.mgrid[-1:2, -1:2]) ** 2) / (2 * sigma**2))
    kernel = pixels.convolve(disc[None, None], bell, "constant")[0, 0]
    return pixels.convolve(x, kernel / kernel.sum())


def glass(x: np.ndarray, rng: Generator, sigma: float, passes: int) -> np.ndarray:
    x = pixels.truncated(pixels.smooth(x, sigma))
    rows, columns = np.indices(x.shape[2:])
    inner = (rows >= 2) & (columns >= 2)
    for _ in range(passes):
        # The original means to swap pixels but only copies them, so a pass is one look-up.
        up, left = rng.integers(2, size=(2, len(x), *rows.shape)) * inner
        x = pixels.look_up(x, rows - up, columns - left)
    return pixels.smooth(x, sigma)


def motion(x: np.ndarray, rng: Generator, radius: int, sigma: float) -> np.ndarray:
    return pixels.streak(x, rng.uniform(-45, 45, len(x)), radius, sigma)


def zoom(x: np.ndarray, rng: Generator, count: int) -> np.ndarray:
    return sum((pixels.enlarge(x, 1 + step / 100) for step in range(count)), x) / (count + 1)
