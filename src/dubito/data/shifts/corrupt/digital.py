"""Changes of colour and geometry, and compression."""

import io

import numpy as np
import torch
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from numpy.random import Generator
from PIL import Image
from scipy import ndimage
from torch.nn import functional as F

_SIDE = 32


def brightness(x: np.ndarray, rng: Generator, added: float) -> np.ndarray:
    return _edit_hsv(x, 2, 1, added)


def saturate(x: np.ndarray, rng: Generator, factor: float, added: float) -> np.ndarray:
    return _edit_hsv(x, 1, factor, added)


def _edit_hsv(x: np.ndarray, part: int, factor: float, added: float) -> np.ndarray:
    hsv = rgb_to_hsv(x.transpose(0, 2, 3, 1))
    hsv[..., part] = (factor * hsv[..., part] + added).clip(0, 1)
    return hsv_to_rgb(hsv).transpose(0, 3, 1, 2)


def contrast(x: np.ndarray, rng: Generator, factor: float) -> np.ndarray:
    means = x.mean((2, 3), keepdims=True)
    return means + factor * (x - means)


def elastic(x: np.ndarray, rng: Generator, alpha: float, sigma: float, jitter: float) -> np.ndarray:
    sides = np.array(x.shape[2:])
    scale, grid = sides / _SIDE, np.moveaxis(np.indices(x.shape[2:]), 0, -1)
    anchors = sides // 2 + sides.min() / 3.2 * np.array([[1, 1], [1, -1], [-1, -1]])
    moved = anchors + scale * rng.uniform(-jitter, jitter, (len(x), 3, 2))
    # The affine map from where each anchor lands back to where it came from.
    landed = np.pad(moved, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    back = np.linalg.solve(landed, anchors[None])  # NumPy 1 reads two axes as a stack of vectors.
    x = _sample(x, np.einsum("hwi,nij->nhwj", grid, back[:, :2]) + back[:, None, None, 2])
    draws = rng.uniform(-1, 1, (len(x), *grid.shape))
    field = ndimage.gaussian_filter(draws, sigma * scale, truncate=3, axes=(1, 2))
    return _sample(x, grid + alpha * scale * field)


def _sample(x: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Bilinear, with mirrored borders, at (images, height, width, 2) rows and columns."""
    unit = 2 * places / np.maximum(np.array(x.shape[2:]) - 1, 1) - 1
    grid = torch.from_numpy(unit).float().flip(-1)
    return F.grid_sample(torch.from_numpy(x), grid, "bilinear", "reflection", True).numpy()


def pixelate(x: np.ndarray, rng: Generator, side: int) -> np.ndarray:
    def there_and_back(length: int) -> np.ndarray:
        # Pillow's box filter is linear, so its effect on the identity is its matrix.
        small = max(round(length * side / _SIDE), 1)
        image = Image.fromarray(np.eye(length, dtype=np.float32))
        for rows in (small, length):
            image = image.resize((length, rows), Image.Resampling.BOX)
        return np.asarray(image)

    return there_and_back(x.shape[2]) @ x @ there_and_back(x.shape[3]).T


def jpeg(x: np.ndarray, rng: Generator, quality: int) -> np.ndarray:
    def compress(image: np.ndarray) -> np.ndarray:
        Image.fromarray(image).save(file := io.BytesIO(), "jpeg", quality=quality)
        return np.asarray(Image.open(file))

    images = (x * 255).round().astype(np.uint8).transpose(0, 2, 3, 1)
    return np.stack([*map(compress, images)]).transpose(0, 3, 1, 2) / 255
