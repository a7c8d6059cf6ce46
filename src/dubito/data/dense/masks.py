"""Masks in files: of class numbers, of palette entries, of colours, or of measurements."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from dubito.arrays import TargetsOnDemand, each_row_of
from dubito.data.dense.rows import first_row
from dubito.data.image_files import as_stored
from dubito.data.sources import InMemory, Stream
from dubito.errors import DubitoError

MOST_CLASSES = 256
_NUMBERS, _GREYS, _COLOURS = "numbers", "greys", "colours"
# JPEG blurs the edges of a mask of 0 and 255, and leaves the rest this near to one of the two.
_JPEG_NOISE, _JPEG_CLEAN_SHARE = 32, 0.9


@dataclass(frozen=True, eq=False)
class MaskFiles(TargetsOnDemand):
    """All are read in one way, which suits them all."""

    files: Sequence[Any]
    reading: str

    @classmethod
    def of(cls, files: Sequence[Any], classes: Sequence[Any] = ()) -> MaskFiles:
        """A palette's entries are the classes, unless files differ in what an entry shows.

        Masks in colour have classes such as "#ff0000", as all must if a model's `classes` are so.
        """
        if any(str(label).startswith("#") for label in classes):
            return cls(files, _COLOURS)
        entries: set[tuple[int, int]] = set()
        colours, has_rgb = set(), False
        for file in files:
            if (image := _opened(file)).mode in ("P", "RGB"):
                packed = _packed(image)
                values = packed if image.mode == "RGB" else np.asarray(image)
                own, first = np.unique(values, return_index=True)
                shown = packed.ravel()[first][: MOST_CLASSES + 1].tolist()
                colours |= set(shown)
                has_rgb |= image.mode == "RGB"
                entries |= (
                    set() if image.mode == "RGB" else set(zip(own.tolist(), shown, strict=True))
                )
        if all(colour % 0x010101 == 0 for colour in colours):
            return cls(files, _GREYS)
        is_one_palette = len(entries) == len(dict(entries)) == len(colours)
        return cls(files, _NUMBERS if is_one_palette and not has_rgb else _COLOURS)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: Any) -> Any:
        image = _opened(self.files[row])
        if self.reading == _COLOURS:
            colours, places = np.unique(packed := _packed(image), return_inverse=True)
            if len(colours) > MOST_CLASSES:
                raise DubitoError(
                    f"The mask {_name(self.files[row])} has {len(colours):,} colours, as a "
                    "photograph or a smoothed drawing does. Give masks with one colour a class."
                )
            names = np.array([f"#{colour:06x}" for colour in colours], object)
            return names[places].reshape(packed.shape)
        if self.reading == _GREYS and image.mode in ("P", "RGB"):
            image = image.convert("RGB").getchannel(0)
        return np.asarray(image)


def dense_targets(y: Any, classes: Sequence[Any] = ()) -> Sequence[np.ndarray]:
    """An array for each row, from masks or tags in any form."""
    if isinstance(first_row(y), os.PathLike | Image.Image):
        return MaskFiles.of(list(y), classes)
    return each_row_of(y)


def targets_of_rows(
    source: InMemory | Stream, y: Any, classes: Sequence[Any]
) -> Sequence[np.ndarray]:
    """The same, one for each of these rows. With no y, they are those that the rows came with."""
    if y is None:
        y = [own for _, targets in source.chunks() if targets is not None for own in targets]
        if not y:
            raise DubitoError("The targets are missing. Give y, or a dataset of (x, y) pairs.")
    targets = dense_targets(y, classes)
    if source.rows not in (None, len(targets)):
        raise DubitoError(
            f"X has {source.rows} rows but y has {len(targets)}. Give as many of each."
        )
    return targets


def resized(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Each new pixel takes the target at its centre, so no classes are blended."""
    down, across = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for new, old in zip(size, mask.shape, strict=True)
    )
    return mask if mask.shape == tuple(size) else mask[down[:, None], across]


def _opened(file: Any) -> Image.Image:
    """With one channel, a palette or plain colours."""
    image, kind = as_stored(file)
    if kind == "JPEG":
        return _two_valued(image, file)
    if image.mode in ("RGBA", "LA", "PA"):  # What is see-through is the background.
        rgba = image.convert("RGBA")
        ground = Image.new("RGBA", image.size, "black")
        is_ink = np.asarray(rgba.convert("RGB")).any()
        return Image.alpha_composite(ground, rgba).convert("RGB") if is_ink else _drawn(rgba)
    return image.convert("L") if image.mode == "1" else image


def _drawn(rgba: Image.Image) -> Image.Image:
    """A mask that is all black has its shape in its opacity, unless that is full everywhere."""
    alpha = rgba.getchannel("A")
    return rgba.getchannel(0) if alpha.getextrema() == (255, 255) else alpha


def _two_valued(image: Image.Image, file: Any) -> Image.Image:
    values = np.asarray(image.convert("L"))
    if np.mean((values < _JPEG_NOISE) | (values > 255 - _JPEG_NOISE)) < _JPEG_CLEAN_SHARE:
        raise DubitoError(
            f"The mask {_name(file)} is a JPEG, which blurs classes into each other. Save masks "
            "as PNG."
        )
    return Image.fromarray(np.where(values > 127, np.uint8(255), np.uint8(0)))


def _packed(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("RGB"), np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def _name(file: Any) -> str:
    return os.fspath(file) if isinstance(file, str | os.PathLike) else "that was given"
