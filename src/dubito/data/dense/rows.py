"""Images and sentences as a dense model takes them, and their own sizes."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from dubito.data.embedding import Embedding, item_of, text_of
from dubito.data.image_files import size_of
from dubito.data.images import as_images
from dubito.data.items import are_items, is_blank, objects
from dubito.data.sources import InMemory
from dubito.errors import DubitoError
from dubito.uncertainty.maps import Size


def is_list(value: Any) -> bool:
    """Whether it is a list, or an array with an axis."""
    kinds = list | tuple | np.ndarray | pd.Series | Tensor
    return isinstance(value, kinds) and getattr(value, "ndim", 1) > 0


def first_row(values: Any) -> Any:
    """Of a list or the like, passing over empty sentences. None for anything else."""
    rows = values if is_list(values) else ()
    return next((row for row in rows if not (isinstance(row, list | tuple) and not row)), None)


def are_sentences(X: Any) -> bool:
    """Whether each row is a list of words."""
    return isinstance(first_row(first_row(X)), str)


def as_rows(X: Any, takes_words: bool) -> Any:
    """Sentences, and arrays of pixels that differ in size, as items. Anything else is left."""
    if isinstance(X, InMemory) or (isinstance(X, pd.DataFrame) and _is_embedded(X)):
        return X
    if takes_words:
        if not (is_list(X) and len(X) and all(map(is_list, X))):
            raise DubitoError(
                "The model answers for each word, so X must be a list of sentences, each a list of "
                "words. Split each text into words, as text.split() does."
            )
        return InMemory(objects(tuple(text_of(str(word)) for word in words) for words in X))
    if isinstance(X, list | tuple) and len({getattr(row, "shape", None) for row in X}) > 1:
        return InMemory(objects(map(_as_picture, X)))
    return X


def _as_picture(row: Any) -> Any:
    if not hasattr(row, "shape"):
        return row
    (pixels,) = as_images(row[None])
    if pixels.min() < 0 or pixels.max() > 1 or len(pixels) not in (1, 3, 4):
        raise DubitoError(
            "Images of unlike sizes must be files, or grey or colour arrays of uint8 or of floats "
            "from 0 to 1. Convert them, or resize them and their masks to one size."
        )
    values = (255 * pixels).round().astype(np.uint8).transpose(1, 2, 0)
    return Image.fromarray(values[:, :, 0] if len(pixels) == 1 else values)


def items_in(chunk: Any) -> Sequence[Any] | None:
    """The images or sentences of some rows, which a backbone may have read. Else None."""
    if isinstance(chunk, pd.DataFrame):
        chunk = chunk.iloc[:, 0].to_numpy(object) if chunk.shape[1] == 1 else None
    return [*map(item_of, chunk)] if are_items(chunk) else None


def sizes_of(chunk: Any, of_images: bool) -> list[Size | None]:
    """Each row's own, or None where only the network's outputs can tell."""
    if (items := items_in(chunk)) is not None:
        return [*map(_size_of_item, items)]
    is_images = of_images and chunk.ndim in (3, 4)
    return [as_images(chunk[:1]).shape[2:] if is_images else None] * len(chunk)


def _size_of_item(item: Any) -> Size:
    if isinstance(item, tuple):
        return (len(item),)
    if isinstance(item, np.ndarray):
        return item.shape[1:]
    if is_blank(item):
        raise DubitoError("A row has no image, and so no pixels to answer for. Leave it out.")
    return size_of(item)


def name_of(item: Any) -> str | None:
    """An image's path."""
    return os.fspath(item) if isinstance(item, str | os.PathLike) else None


def _is_embedded(table: pd.DataFrame) -> bool:
    return any(isinstance(cell, Embedding) for cell in table[:1].to_numpy().ravel())
