"""The layouts that images come in."""

from typing import Any

import numpy as np

from dubito.arrays import to_floats, to_numpy
from dubito.data.items import are_items, as_pixels
from dubito.errors import DubitoError

_CHANNELS = (1, 3, 4)


def as_images(images: Any) -> np.ndarray:
    """Float32 (rows, channels, height, width), with bytes scaled to [0, 1]."""
    array = as_pixels(images) if are_items(images) else to_numpy(images, "X")
    if array.ndim not in (3, 4):
        raise DubitoError(
            f"Images must be (rows, channels, height, width); got shape {array.shape}. "
            "Reshape them first."
        )
    if array.ndim == 3:
        array = array[:, None]
    elif array.shape[3] in _CHANNELS and array.shape[1] not in _CHANNELS:
        array = array.transpose(0, 3, 1, 2)
    if array.dtype == np.uint8:
        return np.divide(array, 255, dtype=np.float32, order="C")
    array = array if array.dtype.kind in "fiub" else to_floats(array, "X")
    return np.require(array, np.float32, ["C", "W"])


def laid_out_as(like: np.ndarray, images: np.ndarray) -> np.ndarray:
    """The reverse of `as_images`, for images that were given as those are."""
    if like.shape[1:] != images.shape[1:]:
        images = images[:, 0] if like.ndim == 3 else images.transpose(0, 2, 3, 1)
    return ((255 * images).round() if like.dtype == np.uint8 else images).astype(like.dtype)
