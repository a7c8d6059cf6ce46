"""A folder of images with a folder of masks, whose files match by name."""

from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath
from string import digits

from dubito.data.files.options import Say
from dubito.data.folders import list_images
from dubito.errors import DubitoError, counted, listed


def paired(images: dict[str, Path], folder: str, say: Say) -> list[Path]:
    """Each image's mask. Its name may have another suffix, or an ending such as "_mask"."""
    masks = list_images(folder, say)
    by_stem, wanted = by_stems(masks, "masks"), by_stems(images, "images")
    if len(images) == len(masks) == 1:
        return list(masks.values())
    if not wanted.keys() & by_stem.keys():
        by_stem, wanted = _without_common_ends(by_stem), _without_common_ends(wanted)
    if lacking := [name for stem, name in wanted.items() if stem not in by_stem]:
        raise DubitoError(
            f"{folder} has no mask for {counted(len(lacking), 'image')}: {listed(lacking, 5)}. "
            "Give each mask its image's name, or remove those images."
        )
    if spare := [name for stem, name in by_stem.items() if stem not in wanted]:
        say(f"Skipped {counted(len(spare), 'mask')} with no image: {listed(spare, 3)}.")
    return [masks[by_stem[stem]] for stem in wanted]


def by_stems(names: Iterable[str], what: str) -> dict[str, str]:
    """Paths within a folder, by what they are without their suffix."""
    found: dict[str, str] = {}
    for name in names:
        if (other := found.setdefault(str(PurePosixPath(name).with_suffix("")), name)) != name:
            raise DubitoError(
                f"The {what} {other!r} and {name!r} differ only in their suffix. Rename one."
            )
    return found


def _without_common_ends(names: dict[str, str]) -> dict[str, str]:
    """Digits stay, since they number the files."""
    start = _common_start(names).rstrip(digits)
    end = _common_start(stem[::-1] for stem in names)[::-1].lstrip(digits)
    return {stem.removeprefix(start).removesuffix(end): name for stem, name in names.items()}


def _common_start(texts: Iterable[str]) -> str:
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in shared)
