"""The one decoder of images: from any form of one to what a viewer shows."""

from __future__ import annotations

import io
import math
import mimetypes
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from dubito.data import greys
from dubito.data.greys import GreyRange
from dubito.errors import DubitoError
from dubito.process import ignoring_warnings

# Above the 200 megapixels of the largest phone cameras.
MOST_PIXELS = 250_000_000
# A far larger image is shrunk as it is read, but no side falls below this. Backbones see less.
_ENOUGH = 1024
# Pillow's others are rare, and some of them start other programs. HEIF needs a plug-in.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "HEIF")


class BrokenImage(DubitoError):
    """An image that cannot be read. A command may skip it."""

    def __init__(self, cause: str, cure: str = "Replace it") -> None:
        super().__init__(cause, cure)
        self.cause, self.cure = cause, cure

    def __str__(self) -> str:
        return (
            f"{self.cause} {self.cure}, or leave it out with --skip-broken "
            "(in Python, fit's skip_broken=True)."
        )


class EncodedImage:
    """The bytes of an image's file, with what messages call it."""

    def __init__(self, content: bytes, name: str) -> None:
        self.content, self.name = content, name

    def __str__(self) -> str:
        return self.name

    def file(self) -> Any:
        return io.BytesIO(self.content)


class DatasetImage(EncodedImage):
    """An image that stays in a Hugging Face dataset until it is needed."""

    def __init__(self, undecoded: Any, column: str, row: int) -> None:
        super().__init__(b"", f"The {column} in row {row}")
        self.undecoded, self.column, self.row = undecoded, column, row

    def file(self) -> Any:
        stored = self.undecoded[self.row][self.column] or {}
        return io.BytesIO(stored["bytes"]) if stored.get("bytes") else stored.get("path") or ""


class Survey(NamedTuple):
    """What some images' headers say."""

    size: tuple[int, int]
    """The commonest (width, height)."""
    alike: bool
    colour: bool

    def shape(self, longest: float) -> tuple[int, int, int]:
        """(channels, height, width), with no side over `longest`."""
        factor = min(longest / max(self.size), 1)
        width, height = (max(round(side * factor), 1) for side in self.size)
        return 3 if self.colour else 1, height, width


def is_image(cell: Any) -> bool:
    """Whether this is an image or the path of one, be that readable or not."""
    if not isinstance(cell, str):
        return isinstance(cell, Image.Image | EncodedImage | os.PathLike)
    if len(cell) > 4096:
        return False
    kind = mimetypes.types_map.get(_suffix(cell), "")
    return kind.startswith("image/") or is_in_a_known_format(cell.strip())


def is_in_a_known_format(path: str | Path) -> bool:
    """By its suffix, or else by its first bytes."""
    if Image.registered_extensions().get(_suffix(str(path))) in (*_FORMATS, "MPO"):
        return True
    if os.path.isfile(os.path.expanduser(path)):
        with suppress(BrokenImage), _opened(path):
            return True
    return False


def survey(images: Iterable[Any]) -> Survey:
    """Of those that can be opened; if none can, an error."""
    sizes, colour, errors = Counter[tuple[int, int]](), False, []
    for each in images:
        try:
            with _opened(each) as image:
                sizes[_upright_size(image)] += 1
                colour |= Image.getmodebase(image.mode) != "L"
        except BrokenImage as error:
            errors.append(error)
    if not sizes:
        raise DubitoError(f"No image can be read. {errors[0].cause} {errors[0].cure}.")
    return Survey(sizes.most_common(1)[0][0], len(sizes) == 1, colour)


def size_of(image: Any) -> tuple[int, int]:
    """(height, width) when upright, from its header."""
    with _opened(image) as opened:
        return _upright_size(opened)[::-1]


def as_stored(given: Any) -> tuple[Image.Image, str | None]:
    """Upright, and else with its own size, mode and values, as a mask needs. And its format."""
    with _opened(given) as stored:
        return _decoded(stored, math.inf), stored.format


def grey_range_of(images: Iterable[Any]) -> GreyRange:
    """The one that suits all of these training images."""
    extremes, only_deep = [], True
    for each in filter(is_image, images):
        with suppress(BrokenImage), _opened(each) as image:
            only_deep &= greys.is_deep(image)
            if greys.is_deep(image):
                extremes.append(greys.extremes_of(_decoded(image, _ENOUGH)))
    return greys.range_for(np.array(extremes), only_deep) if extremes else ()


def as_shown(
    given: Any, grey_range: GreyRange | None = None, keep_alpha: bool = False, side: int = 0
) -> Image.Image:
    """Decoded, upright, in eight bits and on a ground. It is not shrunk below that `side`."""
    with _opened(given) as stored:
        image = _decoded(stored, max(side, _ENOUGH))
        if greys.is_deep(image):  # Converting would clip these and not scale them.
            return greys.in_eight_bits(image, grey_range)
        if keep_alpha or not (image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info):
            return image
        image = image.convert("RGBA")
        grey, alpha = np.asarray(image.convert("LA")).T
        # White ink alone would vanish on white.
        ground = "black" if (grey[alpha > 0] > 240).all() and alpha.any() else "white"
        return Image.alpha_composite(Image.new("RGBA", image.size, ground), image)


def pixels_of(given: Any, shape: tuple[int, ...], grey_range: GreyRange | None) -> np.ndarray:
    """One image as uint8, resized to this (channels, height, width)."""
    channels, height, width = shape
    image = as_shown(given, grey_range, channels == 4, max(height, width))
    image = image.convert({1: "L", 4: "RGBA"}.get(channels, "RGB")).resize((width, height))
    return np.asarray(image).reshape(height, width, -1).transpose(2, 0, 1)


def numbers_of(given: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """The same in its own values, if it has over eight bits."""
    with _opened(given) as stored:
        if not greys.is_deep(stored):
            return None
        image = Image.fromarray(np.asarray(_decoded(stored, math.inf), np.float32))
    return np.broadcast_to(np.asarray(image.resize((shape[2], shape[1]))), shape)


def _decoded(image: Image.Image, side: float) -> Image.Image:
    """Upright, and shrunk by as large a whole factor as leaves both sides that long."""
    if 0 in image.size:
        raise ValueError("it has no pixels")
    if (factor := int(min(image.size) // side)) > 1:
        size = image.width // factor, image.height // factor
        image.draft(None, size)  # A JPEG file is then decoded at a fraction of its size.
        nearest = image.mode.startswith("I;")  # Not every Pillow can average these.
        image = image.resize(size, Image.Resampling.NEAREST if nearest else Image.Resampling.BOX)
    return ImageOps.exif_transpose(image)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    if image.getexif().get(ExifTags.Base.Orientation, 1) not in range(5, 9):
        return image.size
    # Pillow turns a TIFF itself, at a moment that differs between its versions.
    return ImageOps.exif_transpose(image).size if image.format == "TIFF" else image.size[::-1]


@contextmanager
def _opened(given: Any) -> Iterator[Image.Image]:
    name = given if not isinstance(given, Image.Image) else getattr(given, "filename", "")
    what = str(name)[:200] or "An image"
    try:
        with ignoring_warnings(), _limited():
            if (file := _file_of(given)) is None:
                yield given
                return
            Image.init()
            with Image.open(file, formats=[*filter(Image.OPEN.get, _FORMATS)]) as image:
                yield image
    except (FileNotFoundError, NotADirectoryError):
        raise BrokenImage(f"There is no image {what}.", "Check the path") from None
    except Image.DecompressionBombError:
        limit = f"{MOST_PIXELS // 10**6} megapixels"
        raise BrokenImage(f"{what} is too large: the limit is {limit}.", "Shrink it") from None
    except MemoryError:
        raise
    except Exception as error:  # Each format's decoder fails in its own way.
        if isinstance(error, Image.UnidentifiedImageError):
            cause = f"{what} is damaged, or no image in a format that is read."
            raise BrokenImage(cause, "Save it as PNG or JPEG") from error
        cause = str(error).partition("\n")[0][:80] or type(error).__name__
        raise BrokenImage(f"{what} is cut off, damaged or no image ({cause}).") from error


def _file_of(given: Any) -> Any:
    """None for an image whose pixels are in memory.

    One that is only opened is read from its file, as its path would be. Else its pixels would stay
    in the caller's object, and a list of photographs would fill the memory.
    """
    if not isinstance(given, Image.Image):
        return given.file() if isinstance(given, EncodedImage) else Path(given).expanduser()
    unread = getattr(given, "tile", None) and given.format in (*_FORMATS, "MPO")
    if not unread or given.tell() or getattr(given, "decoderconfig", None):
        return None
    file, path = (getattr(given, name, None) for name in ("fp", "filename"))
    return file if file and not getattr(file, "closed", False) else path or None


@contextmanager
def _limited() -> Iterator[None]:
    """Pillow refuses twice its own limit, which is one for the whole process."""
    usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS // 2
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = usual


def _suffix(path: str) -> str:
    return os.path.splitext(path.strip())[1].lower()
