"""Rows that are single things, such as paths, PIL images or texts. They are held as a 1-D array."""

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dubito.data.greys import GreyRange
from dubito.data.image_files import BrokenImage, as_shown, is_image, numbers_of, pixels_of, survey
from dubito.data.tables import cells
from dubito.errors import DubitoError
from dubito.nets.backbones.base import IMAGES, TEXTS, WORDS

# For a user's module, where nothing else settles the size.
_LONGEST_SIDE = 224
_PROBE = 200


def objects(values: Iterable[Any]) -> np.ndarray:
    """A 1-D array that holds the values as they are, even if they are arrays or images."""
    return np.fromiter(values, object)


def as_items(X: Any) -> np.ndarray | None:
    """The items of a sequence of images or texts, or None for anything else."""
    if isinstance(X, Image.Image):
        return objects([X])
    sequence = isinstance(X, Sequence) or getattr(X, "ndim", len(getattr(X, "shape", ()))) == 1
    if isinstance(X, str | bytes) or not (sequence or hasattr(X, "to_pylist")):
        return None
    values = X.to_pylist() if hasattr(X, "to_pylist") else X
    first = next((each for each in values if each is not None and pd.isna(each) is not True), None)
    blank = first is None and len(values) > 0
    return objects(values) if blank or isinstance(first, str) or is_image(first) else None


def are_items(chunk: Any) -> bool:
    return isinstance(chunk, np.ndarray) and chunk.ndim == 1 and chunk.dtype == object


def is_blank(item: Any) -> bool:
    if isinstance(item, str):
        return item.strip().lower() in cells.MISSING
    return item is None or ((np.isscalar(item) or item is pd.NA) and bool(pd.isna(item)))


def probe(items: Sequence[Any] | np.ndarray) -> list[Any]:
    """Some that are not blank, from all over."""
    present = [item for item in items if not is_blank(item)]
    return present[:: 1 + len(present) // _PROBE]


def kind_of(items: Sequence[Any] | np.ndarray) -> str:
    """IMAGES if most are images or named as images, and otherwise TEXTS, or WORDS."""
    some = probe(items)
    if some and isinstance(some[0], tuple):
        return WORDS
    return IMAGES if 2 * sum(map(is_image, some)) > len(some) else TEXTS


def exists(item: Any) -> bool:
    """Whether an image is at hand."""
    return not isinstance(item, str | os.PathLike) or os.path.isfile(os.path.expanduser(item))


def shape_for_module(images: np.ndarray) -> tuple[int, int, int]:
    """Images that a user has opened and brought to one size keep it."""
    found = survey(images)
    sized = found.alike and all(isinstance(each, Image.Image) for each in images)
    return found.shape(math.inf if sized else _LONGEST_SIDE)


def as_pixels(
    items: np.ndarray,
    shape: tuple[int, ...] = (),
    grey_range: GreyRange | None = None,
    numbers_below: float = 0,
) -> np.ndarray:
    """Images as one array of rows of that shape, or else of their usual one.

    A model with no `grey_range` may have learned from arrays. It gets an image of over eight bits
    as the numbers that it holds, if those are below that limit.
    """
    if kind_of(items) != IMAGES:
        raise DubitoError(
            f"X holds texts, such as {str(items[0])[:40]!r}, but the model takes numbers or "
            "images. Give rows like those that it was trained on."
        )
    if len(shape) == 2:
        return as_pixels(items, (1, *shape), grey_range, numbers_below)[:, 0]
    shape = shape if len(shape) == 3 else shape_for_module(items)

    def read(item: Any) -> np.ndarray:
        numbers = numbers_of(item, shape) if numbers_below and grey_range is None else None
        if numbers is not None and numbers.max() < numbers_below:
            return numbers
        return pixels_of(item, shape, grey_range)

    each = [*map(read, items)]
    if any(image.dtype != np.uint8 for image in each):
        each = [image / np.float32(255) if image.dtype == np.uint8 else image for image in each]
    return np.stack(each)


def readable_pixels(
    items: np.ndarray, shape: tuple[int, ...], grey_range: GreyRange | None, skip_broken: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Images as uint8 of this shape, and a flag for each item that is among them."""
    found, kept = np.empty((len(items), *shape), np.uint8), np.ones(len(items), bool)
    for place, item in enumerate(items):
        try:
            found[place] = pixels_of(item, shape, grey_range)
        except BrokenImage as error:
            skip(error, skip_broken)
            kept[place] = False
    return found if kept.all() else found[kept], kept


def is_readable(image: Any, skip_broken: bool) -> bool:
    """Whether it can be decoded. If not, that is an error unless it may be skipped."""
    try:
        return isinstance(image, np.ndarray) or bool(as_shown(image))
    except BrokenImage as error:
        skip(error, skip_broken)
        return False


def skip(error: BrokenImage, allowed: bool) -> None:
    """Name an image that is passed over, or else raise its error."""
    if not allowed:
        raise error
    warnings.warn(f"{error.cause} It is skipped.", stacklevel=2)
