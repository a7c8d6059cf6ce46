"""Operations on a batch of images that several corruptions use."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F


def smooth(x: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur of each channel, with edges replicated."""
    return ndimage.gaussian_filter(x, sigma, mode="nearest", axes=(2, 3))


def convolve(x: np.ndarray, kernel: np.ndarray, mode: str = "mirror") -> np.ndarray:
    """Correlate each channel with a kernel."""
    return ndimage.correlate(x, kernel[None, None], mode=mode)


def truncated(x: np.ndarray) -> np.ndarray:
    """Clipped and cut down to whole bytes. The slack spares a value that already is one."""
    return np.floor(x.clip(0, 1) * 255 + 1e-3) / 255


def grey(x: np.ndarray) -> np.ndarray:
    """The luma of RGB images, as one channel."""
    return np.einsum("nchw,c->nhw", x, np.array([0.299, 0.587, 0.114], x.dtype))[:, None]


def look_up(x: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each image's pixels at (images, height, width) positions, with edges replicated."""
    count, channels, height, width = x.shape
    places = rows.clip(0, height - 1) * width + columns.clip(0, width - 1)
    flat = torch.from_numpy(np.ascontiguousarray(x)).flatten(2)
    index = torch.from_numpy(places.reshape(count, 1, -1)).expand(-1, channels, -1)
    return flat.gather(2, index).numpy().reshape(x.shape)


def streak(x: np.ndarray, degrees: np.ndarray, radius: int, sigma: float) -> np.ndarray:
    """A one-sided motion blur, at an angle for each image."""
    taps = np.arange(2 * radius + 1)
    weights = np.exp(-(taps**2) / (2 * sigma**2))
    angles, (rows, columns) = np.radians(degrees)[:, None, None], np.indices(x.shape[2:])
    total = np.zeros_like(x)
    for tap, weight in zip(taps, weights / weights.sum(), strict=True):
        down, across = (np.rint(tap * f(angles)).astype(int) for f in (np.sin, np.cos))
        total += float(weight) * look_up(x, rows + down, columns + across)
    return total


def enlarge(x: np.ndarray, factor: float) -> np.ndarray:
    """The centre of each image, enlarged bilinearly to the whole."""

    def centre(images: torch.Tensor, sides: list[int]) -> torch.Tensor:
        top, left = (
            (whole - side) // 2 for whole, side in zip(images.shape[2:], sides, strict=True)
        )
        return images[:, :, top : top + sides[0], left : left + sides[1]]

    part = centre(torch.from_numpy(x), [math.ceil(side / factor) for side in x.shape[2:]])
    size = [round(side * factor) for side in part.shape[2:]]
    return centre(
        F.interpolate(part, size, mode="bilinear", align_corners=True), [*x.shape[2:]]
    ).numpy()
