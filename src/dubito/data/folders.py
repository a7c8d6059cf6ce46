"""A folder of images, with a folder for each class."""

import re
from collections.abc import Callable
from pathlib import Path

from dubito.data.image_files import is_in_a_known_format
from dubito.errors import DubitoError, counted, listed

_SPLIT = re.compile(r"(?i)(?:\w+_)?(?:train(?:ing)?|test(?:ing)?|val(?:id|idation)?|dev)(?:_?set)?")


def list_images(path: str, say: Callable[[str], None]) -> dict[str, Path]:
    """The images under a folder, in order of their paths within it; or else one image."""
    root = Path(path).expanduser()
    if not root.exists():
        raise DubitoError(f"There is no file {path}. Check the path.")
    if not root.is_dir():
        return {root.name: root}
    # Two steps, so that a class's folder may be a link.
    files = [file for top in root.iterdir() for file in (top, *top.rglob("*"))]
    shown = {
        file.relative_to(root).as_posix(): file
        for file in sorted(files)
        if not file.is_dir()
        if not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(root).parts)
    }
    found = {name: file for name, file in shown.items() if is_in_a_known_format(file)}
    if not found:
        raise DubitoError(
            f"{path} is a folder with no images in a format that is read, such as PNG or JPEG. "
            "Give a table's file, or a folder that holds a folder of images for each class."
        )
    if others := [name for name in shown if name not in found]:
        say(f"Skipped {counted(len(others), 'file')} of other formats: {listed(others, 3)}.")
    return found


def folder_labels(path: str, names: list[str], say: Callable[[str], None]) -> list[str]:
    """Each image's class, which is the folder that it is in."""
    if loose := [name for name in names if "/" not in name]:
        raise DubitoError(
            f"{path} has images with no class: {listed(loose, 3)}. Put each in a folder that is "
            "named after its class."
        )
    labels = [name.partition("/")[0] for name in names]
    parts = sorted(filter(_SPLIT.fullmatch, {*labels}), reverse=True)
    # One of them alone may be a class, as "train" is among vehicles.
    if len(parts) > 1:
        raise DubitoError(
            f"{path} holds {listed(parts)}, which are parts of a data set and no classes. "
            f"Give one part, such as {Path(path, parts[0])}, or rename the folders."
        )
    if deep := next((name for name in names if name.count("/") > 1), None):
        say(f"The top folders are the classes, so {deep!r} is a {deep.partition('/')[0]!r}.")
    return labels
