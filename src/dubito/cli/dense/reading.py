"""Images with a folder of masks, or a CoNLL file, as the commands read them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dubito.cli.console import say
from dubito.data.dense.embedded import takes_words
from dubito.data.dense.masks import MOST_CLASSES, MaskFiles
from dubito.data.files import pictures
from dubito.data.files.conll import read_conll
from dubito.data.files.masks import paired
from dubito.data.files.options import Options
from dubito.data.files.targets import CLASSIFICATION, REGRESSION
from dubito.data.files.training import Roles, Training
from dubito.data.items import is_readable, objects
from dubito.data.sources import InMemory
from dubito.errors import DubitoError
from dubito.model.model import Model
from dubito.storage.files import using_temporary_folder

_LOOKED_AT = 20


class DenseRows(NamedTuple):
    x: InMemory
    targets: Sequence[Any] | None
    names: list[str]
    """Each image's path within its folder."""


def training_data(
    path: str, masks: str | None, roles: Roles, options: Options
) -> tuple[Training, Any]:
    """And what `ignore` should be."""
    if roles.target or roles.category or roles.number or roles.sampling or len(roles.ignore) > 1:
        raise DubitoError(
            f"{path} has no columns, so leave out the flags that name one. --ignore may name one "
            "target that stands for none, such as 0."
        )
    ignore: Any = next(iter(roles.ignore), "auto")
    if masks is None:
        words, tags = _sentences(path, options, labelled=True)
        if roles.task == REGRESSION:
            raise DubitoError("A CoNLL file's tags are classes. Leave --task and --likelihood out.")
        return Training(words, tags, CLASSIFICATION, ""), ignore
    images = _images(path, options)
    targets = MaskFiles.of(paired(images, masks, say))
    task, reason = (roles.task, "") if roles.task else _task_of(targets)
    ignore = int(ignore) if ignore.lstrip("-").isdigit() else None if ignore == "none" else ignore
    return Training(objects(images.values()), targets, task, reason), ignore


def new_rows(
    model: Model, path: str, masks: str | None, options: Options, labelled: bool
) -> DenseRows:
    """With any targets that there are. If `labelled`, there must be some."""
    if takes_words(model.inputs):
        if masks or pictures.is_pictures(path):
            raise DubitoError("The model tags words. Give a CoNLL file, and no images or masks.")
        words, tags = _sentences(path, options, labelled)
        return DenseRows(model.as_rows(words), tags, [])
    if labelled and masks is None:
        raise DubitoError("The model answers for each pixel. Give the true masks with --masks.")
    images = _images(path, options)
    classes = model.likelihood.labels.tolist()
    targets = MaskFiles.of(paired(images, masks, say), classes) if masks else None
    return DenseRows(InMemory(objects(images.values())), targets, list(images))


def _sentences(path: str, options: Options, labelled: bool) -> tuple[Any, Any]:
    options.warn_unused("a CoNLL file", ["encoding"], say)
    with using_temporary_folder():
        return read_conll(path, options, labelled)


def _images(path: str, options: Options) -> dict[str, Path]:
    if not pictures.is_pictures(path):
        raise DubitoError(f"Masks are for images, and {path} is no folder of those. Give one.")
    files = pictures.open_folder(path, options, None, say)
    if options.skip_broken:
        files = {name: file for name, file in files.items() if is_readable(file, True)}
    if not files:
        raise DubitoError(f"No image in {path} can be read. Save them again.")
    return files


def _task_of(masks: MaskFiles) -> tuple[str, str]:
    """And the reason, if it may be wrong."""
    some = [masks[row] for row in range(0, len(masks), 1 + len(masks) // _LOOKED_AT)]
    if some[0].dtype.kind not in "iuf":
        return CLASSIFICATION, ""
    values = np.unique(np.concatenate([np.unique(mask[np.isfinite(mask)]) for mask in some]))
    if (values % 1).any() or len(values) > MOST_CLASSES:
        return REGRESSION, f"the masks hold {len(values):,} different values"
    return CLASSIFICATION, f"the masks hold {len(values)} whole numbers" * (len(values) > 30)
