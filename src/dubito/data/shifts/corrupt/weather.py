"""Snow, frost, fog and spatter."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from dubito.data.shifts.corrupt import pixels

_MUD, _WATER, _ICE = (
    np.array([[63, 42, 20], [175, 238, 238], [215, 238, 255]])[..., None, None] / 255
)
_BOX = np.full((3, 3), 1 / 9)


def snow(
    x: np.ndarray,
    rng: Generator,
    mean: float,
    spread: float,
    zoom: float,
    threshold: float,
    radius: int,
    sigma: float,
    kept: float,
) -> np.ndarray:
    field = pixels.enlarge(rng.normal(mean, spread, x[:, :1].shape), zoom)
    field = pixels.truncated(np.where(field < threshold, 0, field))
    field = pixels.streak(field, rng.uniform(-135, -45, len(x)), radius, sigma)
    base = kept * x + (1 - kept) * np.maximum(x, 1.5 * pixels.grey(x) + 0.5)
    return base + field + field[:, :, ::-1, ::-1]


def frost(x: np.ndarray, rng: Generator, kept: float, added: float) -> np.ndarray:
    """Needles of ice over uneven haze stand in for the original's photographs of frost."""
    shape = x[:, :1].shape
    haze = _fractal(rng, shape, 1.4)
    needles = sum(
        pixels.streak(1.0 * (rng.random(shape) < 0.025), rng.uniform(0, 360, len(x)), 3, 3)
        for _ in range(4)
    )
    texture = rng.uniform(0.2, 0.5, (len(x), 1, 1, 1)) + 0.4 * haze + 1.6 * needles
    return kept * x + added * texture.clip(0, 1) * _ICE


def fog(x: np.ndarray, rng: Generator, added: float, decay: float) -> np.ndarray:
    peak = x.max((1, 2, 3), keepdims=True)
    return (x + added * _fractal(rng, x.shape, decay)) * peak / (peak + added)


def _fractal(rng: Generator, shape: tuple[int, ...], decay: float) -> np.ndarray:
    """Diamond-square on a torus, from 0 to 1: (images, 1, height, width)."""
    field, amplitude = np.zeros((shape[0], 1, 1)), 1.0

    def pair(values: np.ndarray, step: int, axis: int) -> np.ndarray:
        return values + np.roll(values, step, axis)

    while field.shape[1] < max(*shape[2:], 2):
        draws = rng.uniform(-amplitude, amplitude, (3, *field.shape))
        centres = pair(pair(field, -1, 1), -1, 2) / 4 + draws[0]
        finer = np.empty((len(field), 2 * field.shape[1], 2 * field.shape[1]))
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = field, centres
        finer[:, ::2, 1::2] = (pair(field, -1, 2) + pair(centres, 1, 1)) / 4 + draws[1]
        finer[:, 1::2, ::2] = (pair(field, -1, 1) + pair(centres, 1, 2)) / 4 + draws[2]
        field, amplitude = finer, amplitude / decay**2
    field = field[:, None] - field.min((1, 2))[:, None, None, None]
    return _up_to_one(field)[:, :, : shape[2], : shape[3]]


def spatter(
    x: np.ndarray,
    rng: Generator,
    mean: float,
    spread: float,
    sigma: float,
    threshold: float,
    strength: float,
    kind: str,
) -> np.ndarray:
    liquid = pixels.smooth(rng.normal(mean, spread, x[:, :1].shape), sigma)
    liquid = np.where(liquid < threshold, 0, liquid)
    if kind == "mud":
        mask = pixels.smooth(1.0 * (liquid > 0), strength)
        mask = np.where(mask < 0.8, 0, mask)
        return x + mask * (_MUD - x)
    level = (255 * pixels.truncated(liquid)).round()
    edges = _canny(level, 50, 150)
    # Images lie so far apart along the first axis that none sees another's edges.
    distance = ndimage.distance_transform_edt(~edges, (99, 1, 1, 1)) if edges.any() else 20 + level
    relief = _equalise(pixels.convolve(np.minimum(distance, 20), _BOX).astype(int))
    relief = pixels.convolve(relief, np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])).clip(0, 255)
    return x + strength * _up_to_one(level * pixels.convolve(relief, _BOX)) * _WATER


def _up_to_one(field: np.ndarray) -> np.ndarray:
    return field / np.maximum(field.max((1, 2, 3), keepdims=True), 1e-12)


def _canny(level: np.ndarray, low: float, high: float) -> np.ndarray:
    """Edges: ridges of the Sobel gradient that are above `low` and touch one above `high`."""
    sobel = np.outer([1, 2, 1], [-1, 0, 1])
    across, down = (pixels.convolve(level, kernel, "nearest") for kernel in (sobel, sobel.T))
    size = abs(across) + abs(down)
    direction = np.rint(np.arctan2(down, across)[:, 0] / (np.pi / 4)).astype(int) % 4
    step_down, step_across = np.array([[0, 1, 1, 1], [1, 1, 0, -1]])[:, direction]
    rows, columns = np.indices(level.shape[2:])
    behind = pixels.look_up(size, rows - step_down, columns - step_across)
    ahead = pixels.look_up(size, rows + step_down, columns + step_across)
    weak = (size > behind) & (size >= ahead) & (size > low)
    return ndimage.binary_propagation(weak & (size > high), np.ones((1, 1, 3, 3)), weak)


def _equalise(values: np.ndarray) -> np.ndarray:
    """Histogram equalisation of each image of small whole numbers, to 0…255."""
    flat = values.reshape(len(values), -1)
    below = (flat[:, None] <= np.arange(flat.max() + 1)[:, None]).sum(-1)
    ranks = np.take_along_axis(below, flat, 1)
    return 255 * _up_to_one((ranks - ranks.min(1, keepdims=True)).reshape(values.shape))
