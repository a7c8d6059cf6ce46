"""Images in a folder for each class, and arrays in an .npz file."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dubito.errors import DubitoError, listed
from dubito.io import opening, sheets
from dubito.io.options import Say

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_LONGEST_SIDE = 64
_CHUNK_VALUES = 2**24


def is_pictures(path: str) -> bool:
    """Whether the path is a folder or a single image."""
    return Path(path).expanduser().is_dir() or Path(path).suffix.lower() in _SUFFIXES


def is_npz(path: str) -> bool:
    return path.lower().endswith(".npz")


def list_pictures(path: str) -> dict[str, Path]:
    """The images under a folder, in order of their paths within it."""
    root = Path(path).expanduser()
    if not root.exists():
        raise DubitoError(f"There is no file {path}. Check the path.")
    if not root.is_dir():
        return {root.name: root}
    # Two steps, so that a class's folder may be a link.
    files = [file for top in root.iterdir() for file in (top, *top.rglob("*"))]
    found = {
        file.relative_to(root).as_posix(): file
        for file in sorted(files)
        if file.suffix.lower() in _SUFFIXES and file.is_file()
        if not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(root).parts)
    }
    if not found:
        raise DubitoError(
            f"{path} is a folder with no images. Give a table's file, or a folder that holds a "
            "folder of images for each class."
        )
    return found


def folder_labels(path: str, names: list[str]) -> list[str]:
    """The class of each image, which is the folder that it is in."""
    if loose := [name for name in names if "/" not in name]:
        raise DubitoError(
            f"{path} has images with no class: {listed(loose, 3)}. Put each in a folder that is "
            "named after its class."
        )
    return [name.partition("/")[0] for name in names]


def usual_shape(files: list[Path], say: Say) -> tuple[int, int, int]:
    """(channels, height, width): the commonest size, made small enough to train on."""
    sizes, colour = Counter[tuple[int, int]](), False
    for file in files:
        with sheets.reading(str(file)), Image.open(file, formats=_FORMATS) as image:
            sizes[image.size] += 1
            colour = colour or Image.getmodebase(image.mode) != "L"
    size = sizes.most_common(1)[0][0]
    width, height = (max(round(side * min(_LONGEST_SIDE / max(size), 1)), 1) for side in size)
    if set(sizes) != {(width, height)}:
        say(f"Images are resized to {width}×{height}.")
    return 3 if colour else 1, height, width


def read_pictures(files: list[Path], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Chunks of uint8 (rows, channels, height, width)."""
    step = max(_CHUNK_VALUES // int(np.prod(shape)), 1)
    for start in range(0, len(files), step):
        yield np.stack([_picture(file, *shape) for file in files[start : start + step]])


def read_npz(path: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The array x, and y if there is one."""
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
        return x, None
    return x, (np.char.decode(y, errors="replace") if y.dtype.kind == "S" else y).reshape(-1)


def _picture(file: Path, channels: int, height: int, width: int) -> np.ndarray:
    with sheets.reading(str(file)), Image.open(file, formats=_FORMATS) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # Converting would clip 16 bits and not scale them.
            image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
        image = image.convert({1: "L", 4: "RGBA"}.get(channels, "RGB")).resize((width, height))
    return np.asarray(image).reshape(height, width, -1).transpose(2, 0, 1)
