"""Rows that are single things, such as paths, PIL images or texts. They are held as a 1-D array."""

import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dubito.backbones.base import IMAGES, TEXTS
from dubito.data.image_files import BrokenImage, DatasetImage, as_shown, is_image, pixels_of, survey
from dubito.data.tables import cells
from dubito.errors import DubitoError, listed

LONGEST_SIDE = 224
"""For images from files whose size nothing else settles."""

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
    """IMAGES if most are images or named as images, and otherwise TEXTS."""
    some = probe(items)
    return IMAGES if 2 * sum(map(is_image, some)) > len(some) else TEXTS


def exists(item: Any) -> bool:
    """Whether an image is at hand."""
    return not isinstance(item, str | os.PathLike) or os.path.isfile(os.path.expanduser(item))


def are_alike(items: np.ndarray) -> bool:
    """Whether these are PIL images of one size and mode, which count as the array of them."""
    opened = all(isinstance(each, Image.Image) for each in items)
    return opened and len({(each.size, each.mode) for each in items}) == 1


def as_pixels(items: np.ndarray, shape: tuple[int, ...] = ()) -> np.ndarray:
    """Images as one array. Unless they are alike and of this shape, they are resized to it."""
    first = items[0]
    if are_alike(items) and (
        len(shape) != 3 or shape == (len(first.getbands()), first.height, first.width)
    ):
        return np.stack([np.asarray(each) for each in items])
    if kind_of(items) != IMAGES:
        raise DubitoError(
            f"X holds texts, such as {str(first)[:40]!r}, but the model takes numbers or images. "
            "Give rows like those that it was trained on."
        )
    shape = shape if len(shape) == 3 else survey(items).shape(LONGEST_SIDE)
    return np.stack([pixels_of(each, shape) for each in items])


def readable_pixels(
    items: Sequence[Any] | np.ndarray, shape: tuple[int, ...], skip_broken: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Images as uint8 of this shape, and a flag for each item that is among them."""
    found, kept = np.empty((len(items), *shape), np.uint8), np.ones(len(items), bool)
    for place, item in enumerate(items):
        try:
            found[place] = pixels_of(item, shape)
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


def is_hugging_face(X: Any) -> bool:
    """Whether this is a `datasets.Dataset`. That package is never imported for it."""
    datasets = sys.modules.get("datasets")
    if datasets and isinstance(X, datasets.DatasetDict):
        raise DubitoError(f"X has the splits {listed(X)}. Give one of them, as in X['train'].")
    return isinstance(X, getattr(datasets, "Dataset", ()))


def table_of(dataset: Any) -> pd.DataFrame | None:
    """A Hugging Face dataset's columns, with its images left in it. None if it holds tensors.

    Lists of strings, such as tags, are left out.
    """
    datasets, columns = sys.modules["datasets"], {}
    for name, feature in dataset.features.items():
        alone = dataset.with_format(None).select_columns(name)
        if isinstance(feature, datasets.Image):
            alone = alone.cast_column(name, datasets.Image(decode=False))
            columns[name] = objects(DatasetImage(alone, name, row) for row in range(len(alone)))
        elif isinstance(feature, datasets.Value | datasets.ClassLabel):
            columns[name] = values = alone.to_pandas()[name]
            if isinstance(feature, datasets.ClassLabel) and (values < 0).any():
                columns[name] = values.where(values >= 0)  # -1 marks a row with no label.
        elif "string" not in str(getattr(getattr(feature, "feature", None), "dtype", "")):
            return None
    return pd.DataFrame(columns)
