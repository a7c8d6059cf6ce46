"""Images from files, as a viewer shows them."""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from dubito.errors import DubitoError
from dubito.process import ignoring_warnings

SUFFIXES = tuple(
    ".png .jpg .jpeg .jpe .jfif .bmp .gif .tif .tiff .webp .pbm .pgm .ppm .pnm".split()
)
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


class BrokenImage(DubitoError):
    """An image that cannot be read. A command may skip it."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"{self.cause} Replace it, or leave it out with --skip-broken "
            "(in Python, fit's skip_broken=True)."
        )


class DatasetImage:
    """An image that stays in a Hugging Face dataset until it is needed."""

    def __init__(self, undecoded: Any, column: str, row: int) -> None:
        self.undecoded, self.column, self.row = undecoded, column, row

    def __str__(self) -> str:
        return f"The {self.column} in row {self.row}"

    def file(self) -> Any:
        stored = self.undecoded[self.row][self.column] or {}
        return io.BytesIO(stored["bytes"]) if stored.get("bytes") else stored.get("path") or ""


class Survey(NamedTuple):
    """What some images' headers say."""

    size: tuple[int, int]
    """The commonest (width, height)."""
    alike: bool
    colour: bool

    def shape(self, longest: int) -> tuple[int, int, int]:
        """(channels, height, width), with no side over `longest`."""
        factor = min(longest / max(self.size), 1)
        width, height = (max(round(side * factor), 1) for side in self.size)
        return 3 if self.colour else 1, height, width


def is_image(cell: Any) -> bool:
    """Whether this is an image, or by its name the path of one."""
    if isinstance(cell, str | os.PathLike):
        return not isinstance(cell, str) or cell.strip().lower().endswith(SUFFIXES)
    return isinstance(cell, Image.Image | DatasetImage)


def survey(images: Iterable[Any]) -> Survey:
    """Of those that can be opened; if none can, an error."""
    sizes, colour, errors = Counter[tuple[int, int]](), False, []
    for each in images:
        try:
            with _opened(each) as image:
                turned = image.getexif().get(ExifTags.Base.Orientation, 1) in range(5, 9)
                sizes[(ImageOps.exif_transpose(image) if turned else image).size] += 1
                colour |= Image.getmodebase(image.mode) != "L"
        except BrokenImage as error:
            errors.append(error)
    if not sizes:
        raise DubitoError(f"No image can be read. {errors[0].cause} Check the files.")
    return Survey(sizes.most_common(1)[0][0], len(sizes) == 1, colour)


def as_shown(given: Any, keep_alpha: bool = False) -> Image.Image:
    """Decoded, upright, in eight bits and on a ground."""
    with _opened(given) as stored:
        if 0 in stored.size:
            raise ValueError("it has no pixels")
        image = ImageOps.exif_transpose(stored)
        if image.mode[0] in "IF":  # Converting would clip these and not scale them.
            return Image.fromarray(_eight_bits(np.asarray(image, float)))
        if keep_alpha or not (image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info):
            return image
        image = image.convert("RGBA")
        grey, alpha = np.asarray(image.convert("LA")).T
        # White ink alone would vanish on white.
        ground = "black" if (grey[alpha > 0] > 240).all() and alpha.any() else "white"
        return Image.alpha_composite(Image.new("RGBA", image.size, ground), image)


def pixels_of(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    """One image as uint8, resized to this (channels, height, width)."""
    channels, height, width = shape
    image = as_shown(given, keep_alpha=channels == 4)
    image = image.convert({1: "L", 4: "RGBA"}.get(channels, "RGB")).resize((width, height))
    return np.asarray(image).reshape(height, width, -1).transpose(2, 0, 1)


@contextmanager
def _opened(given: Any) -> Iterator[Image.Image]:
    name = given if not isinstance(given, Image.Image) else getattr(given, "filename", "")
    try:
        with ignoring_warnings():
            if isinstance(given, Image.Image):
                yield given
                return
            file = given.file() if isinstance(given, DatasetImage) else Path(given).expanduser()
            with Image.open(file, formats=_FORMATS) as image:
                yield image
    except (FileNotFoundError, NotADirectoryError):
        raise BrokenImage(f"There is no image {str(name)[:200]}.") from None
    except MemoryError:
        raise
    except Exception as error:  # Each format's decoder fails in its own way.
        cause = str(error).partition("\n")[0][:80] or type(error).__name__
        what = str(name)[:200] or "An image"
        raise BrokenImage(f"{what} is cut off, damaged or no image ({cause}).") from error


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Scaled from the least usual depth that holds the values, or else from their own range."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    low, high = min(values.min(), 0), values.max()
    # Floats from 0 to 1 often overshoot a little, which does not make them eight bits.
    depths = [2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if high < 2**bits]
    if depths and low == 0 and not (1 < high < 16 and (values % 1).any()):
        high = max(depths[0], high)
    return ((values - low) * 255 // (high - low or 1)).astype(np.uint8)
