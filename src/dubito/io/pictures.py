"""Images in a folder for each class, and arrays in an .npz file."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from dubito.errors import DubitoError, counted, listed
from dubito.io import opening, sheets
from dubito.io.options import Options, Say

T = TypeVar("T")

_SUFFIXES = {*".png .jpg .jpeg .jpe .jfif .bmp .gif .tif .tiff .webp .pbm .pgm .ppm .pnm".split()}
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SPLIT = re.compile(r"(?i)(?:\w+_)?(?:train(?:ing)?|test(?:ing)?|val(?:id|idation)?|dev)(?:_?set)?")
_LONGEST_SIDE = 64
_CHUNK_VALUES = 2**24


def is_pictures(path: str) -> bool:
    """Whether the path is a folder of images or a single one."""
    if Path(path).expanduser().is_dir():
        return not opening.is_parquet_folder(path)
    return Path(path).suffix.lower() in _SUFFIXES


def is_npz(path: str) -> bool:
    return path.lower().endswith(".npz")


@dataclass(frozen=True, eq=False)
class Folder:
    """The images under a folder, in order of their paths within it."""

    path: str
    files: dict[str, Path]
    skip_broken: bool
    say: Say

    @classmethod
    def of(cls, path: str, options: Options, target: str | None, say: Say) -> Self:
        root = Path(path).expanduser()
        if not root.exists():
            raise DubitoError(f"There is no file {path}. Check the path.")
        options.warn_unused("images", ["skip_broken"], say, target)
        if not root.is_dir():
            return cls(path, {root.name: root}, bool(options.skip_broken), say)
        # Two steps, so that a class's folder may be a link.
        files = [file for top in root.iterdir() for file in (top, *top.rglob("*"))]
        shown = {
            file.relative_to(root).as_posix(): file
            for file in sorted(files)
            if not file.is_dir()
            if not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(root).parts)
        }
        found = {name: file for name, file in shown.items() if file.suffix.lower() in _SUFFIXES}
        if not found:
            raise DubitoError(
                f"{path} is a folder with no images in a format that is read, such as PNG or JPEG. "
                "Give a table's file, or a folder that holds a folder of images for each class."
            )
        if others := [name for name in shown if name not in found]:
            say(f"Skipped {counted(len(others), 'file')} of other formats: {listed(others, 3)}.")
        return cls(path, found, bool(options.skip_broken), say)

    def labels(self, numbers: bool) -> dict[str, str]:
        """Each image's class, which is the folder that it is in. `numbers` cannot be had."""
        if numbers:
            raise DubitoError("Folders are classes. For regression on images, give an .npz file.")
        if loose := [name for name in self.files if "/" not in name]:
            raise DubitoError(
                f"{self.path} has images with no class: {listed(loose, 3)}. Put each in a folder "
                "that is named after its class."
            )
        labels = {name: name.partition("/")[0] for name in self.files}
        parts = sorted(filter(_SPLIT.fullmatch, {*labels.values()}), reverse=True)
        # One of them alone may be a class, as "train" is among vehicles.
        if len(parts) > 1:
            raise DubitoError(
                f"{self.path} holds {listed(parts)}, which are parts of a data set and no classes. "
                f"Give one part, such as {Path(self.path, parts[0])}, or rename the folders."
            )
        if deep := next((name for name in labels if name.count("/") > 1), None):
            self.say(f"The top folders are the classes, so {deep!r} is a {labels[deep]!r}.")
        return labels

    def usual_shape(self) -> tuple[int, int, int]:
        """(channels, height, width): the commonest size, made small enough to train on."""
        found = [each for _, each in self._each(_size_and_colour)]
        sizes = Counter(size for size, _ in found)
        size = sizes.most_common(1)[0][0]
        width, height = (max(round(side * min(_LONGEST_SIDE / max(size), 1)), 1) for side in size)
        if set(sizes) != {(width, height)}:
            self.say(f"Images are resized to {width}×{height}.")
        return 3 if any(colour for _, colour in found) else 1, height, width

    def chunks(self, shape: tuple[int, ...]) -> Iterator[tuple[list[str], np.ndarray]]:
        """Names, and their images as uint8 (rows, channels, height, width)."""
        images = self._each(partial(_pixels, shape))
        while chunk := dict(islice(images, max(_CHUNK_VALUES // int(np.prod(shape)), 1))):
            yield list(chunk), np.stack(list(chunk.values()))

    def _each(self, read: Callable[[Image.Image], T]) -> Iterator[tuple[str, T]]:
        for name, file in list(self.files.items()):
            try:
                with sheets.reading(str(file)), Image.open(file, formats=_FORMATS) as image:
                    found = read(image)
            except DubitoError as error:
                if not self.skip_broken:
                    raise DubitoError(f"{error} Or give --skip-broken.") from error
                self.say(f"Warning: skipped {file}, which is cut off or damaged.")
                del self.files[name]
            else:
                yield name, found
        if not self.files:
            raise DubitoError(f"No image in {self.path} can be read. Save them again.")


def read_npz(path: str, labelled: bool) -> tuple[np.ndarray, np.ndarray]:
    """The arrays x and y. Unless `labelled`, y may be absent, and is then empty."""
    with opening.opened(path) as file:
        sheets.check_zip(path, file)
        file.seek(0)
        with sheets.reading(path), np.load(file, allow_pickle=False) as arrays:
            keys = {key.lower(): key for key in arrays}
            x_key = next((keys[key] for key in ("x", "images", "arr_0") if key in keys), None)
            y_key = next((keys[key] for key in ("y", "labels", "arr_1") if key in keys), None)
            if x_key is None:
                raise DubitoError(
                    f"{path} holds {listed(arrays)}, but no x. Save it with "
                    "numpy.savez(path, x=images, y=labels)."
                )
            x, y = arrays[x_key], arrays[y_key] if y_key else None
    if x.ndim < 2 or not len(x) or (y is not None and y.shape not in ((len(x),), (len(x), 1))):
        shapes = f"x of shape {x.shape}" + ("" if y is None else f" and y of shape {y.shape}")
        raise DubitoError(f"{path} holds {shapes}. Give x some rows, and y one target for each.")
    if y is None:
        if labelled:
            raise DubitoError(f"{path} has no array y. Save the targets in it under that name.")
        return x, np.empty(0)
    return x, (np.char.decode(y, errors="replace") if y.dtype.kind == "S" else y).reshape(-1)


def _size_and_colour(image: Image.Image) -> tuple[tuple[int, int], bool]:
    turned = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
    size = (ImageOps.exif_transpose(image) if turned else image).size
    return size, Image.getmodebase(image.mode) != "L"


def _pixels(shape: tuple[int, ...], stored: Image.Image) -> np.ndarray:
    """The image as a viewer shows it."""
    channels, height, width = shape
    image = ImageOps.exif_transpose(stored)
    if image.mode[0] in "IF":  # Converting would clip these and not scale them.
        image = Image.fromarray(_eight_bits(np.asarray(image, float)))
    elif channels != 4 and (image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info):
        image = image.convert("RGBA")
        grey, alpha = np.asarray(image.convert("LA")).T
        # White ink alone would vanish on white.
        ground = "black" if (grey[alpha > 0] > 240).all() and alpha.any() else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image)
    image = image.convert({1: "L", 4: "RGBA"}.get(channels, "RGB")).resize((width, height))
    return np.asarray(image).reshape(height, width, -1).transpose(2, 0, 1)


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Scaled from the least usual depth that holds the values, or else from their own range."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    low, high = min(values.min(), 0), values.max()
    # Floats from 0 to 1 often overshoot a little, which does not make them eight bits.
    depths = [2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if high < 2**bits]
    if depths and low == 0 and not (1 < high < 16 and (values % 1).any()):
        high = max(depths[0], high)
    return ((values - low) * 255 // (high - low or 1)).astype(np.uint8)
