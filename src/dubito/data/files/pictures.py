"""Images in a folder for each class, and arrays in an .npz file."""

from pathlib import Path

import numpy as np

from dubito.data.files import opening, sheets
from dubito.data.files.options import Options, Say
from dubito.data.folders import folder_labels, list_images
from dubito.data.image_files import is_image
from dubito.errors import DubitoError, listed


def is_pictures(path: str) -> bool:
    """Whether the path is a folder of images or a single one."""
    if Path(path).expanduser().is_dir():
        return not opening.is_parquet_folder(path)
    return is_image(path)


def is_npz(path: str) -> bool:
    return path.lower().endswith(".npz")


def open_folder(path: str, options: Options, target: str | None, say: Say) -> dict[str, Path]:
    """The images by their paths within it."""
    options.warn_unused("images", ["skip_broken"], say, target)
    return list_images(path, say)


def classes_of(path: str, files: dict[str, Path], numbers: bool, say: Say) -> list[str]:
    """Each image's class. A folder cannot give `numbers`."""
    if numbers:
        raise DubitoError(
            "Folders are classes. For regression on images, give a table with their paths and "
            "the target, or an .npz file."
        )
    return folder_labels(path, list(files), say)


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
