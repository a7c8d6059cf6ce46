"""Training data with a target for each pixel or word, brought to one size."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from dubito.arrays import TargetsOnDemand
from dubito.data.dense.embedded import position_column, takes_words
from dubito.data.dense.masks import MOST_CLASSES, resized, targets_of_rows
from dubito.data.dense.rows import (
    are_sentences,
    as_rows,
    first_row,
    is_list,
    items_in,
    name_of,
    sizes_of,
)
from dubito.data.image_files import BrokenImage
from dubito.data.items import objects
from dubito.data.sources import InMemory, Stream, open_source
from dubito.errors import DubitoError, counted
from dubito.methods.settings import likelihood_named
from dubito.model.training_set import TrainingSet
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.dense import Dense, is_ignored
from dubito.uncertainty.maps import Size, check_sizes

IGNORED_PIXEL, IGNORED_TOKEN = 255, -100

# A head learns from masks with up to so many pixels along each side of a patch.
_PIXELS_A_PATCH = 8
# Sentences are padded to one length, so the longest few are cut, though none below this.
_UNCUT_WORDS, _UNCUT_SHARE = 48, 0.99
_MOST_FOR_THE_SCALE = 10**6


def is_dense(X: Any, y: Any) -> bool:
    """Whether the targets look like masks or tags. A module may still show that they are."""
    if y is None and isinstance(X, Dataset | DataLoader):
        y = _first_targets(open_source(X, dictionaries=True))
    first = first_row(y)
    if isinstance(y, TargetsOnDemand) or isinstance(first, os.PathLike | Image.Image):
        return True
    if getattr(y, "ndim", 0) > 2 or is_list(first_row(first)):
        return True
    if not (is_list(first) and are_sentences(X)):
        return False
    # A table of texts with several labels has rows of one length too.
    lengths = [len(words) for words in X]
    return len(set(lengths)) > 1 or (isinstance(X, list) and lengths == [*map(len, y)])


def _first_targets(source: InMemory | Stream) -> np.ndarray | None:
    if isinstance(source, InMemory):
        return source.y
    source = replace(source, workers=0)
    return next(source.fetch([(0, [0])]) if source.indexed else source.chunks())[1]


class Labelled(NamedTuple):
    """Rows with their targets, each at its own size."""

    source: InMemory | Stream
    targets: Sequence[np.ndarray]
    sizes: list[Size]
    values: set[Any]
    """The different targets, or some of them if they are many."""

    @classmethod
    def of(cls, X: Any, y: Any, words: bool, classes: Sequence[Any], skip_broken: bool) -> Labelled:
        """It reads every mask once, so that a bad one is named before any training."""
        source = open_source(as_rows(X, words), dictionaries=True)
        targets, sizes, values = targets_of_rows(source, y, classes), [], set[Any]()
        for row, own in enumerate(targets):
            if isinstance(source, InMemory):
                _check_row(source, row, own.shape, skip_broken)
            sizes.append(own.shape)
            if len(values) <= MOST_CLASSES**2:
                values.update(pd.unique(own[~is_ignored(own, None)]).tolist())
        if len({len(size) for size in sizes}) > 1:
            raise DubitoError("Some rows of y are masks, and some are not. Give one kind.")
        return cls(source, targets, sizes, values)

    def cut_to(self, length: int) -> Labelled:
        """Sentences with no more than so many words."""
        assert isinstance(self.source, InMemory)
        source = InMemory(objects(words[:length] for words in self.source.x))
        return self._replace(source=source, sizes=[(min(n, length),) for (n,) in self.sizes])

    def stacked(self, rows: np.ndarray, size: Size) -> np.ndarray:
        """Those rows' targets at one size. Masks are resized, and tags are cut or padded."""
        if len(size) == 2:
            return np.stack([resized(self.targets[row], size) for row in rows])
        if set(self.sizes) == {size} == {self.targets[row].shape for row in rows}:
            return np.stack([self.targets[row] for row in rows])
        found = np.full((len(rows), *size), None, object)
        for padded, row in zip(found, rows, strict=True):
            own = self.targets[row][: size[0]]
            padded[: len(own)] = own
        return found


def _check_row(source: InMemory, row: int, shape: Size, skip_broken: bool) -> None:
    chunk = source.x[row : row + 1]
    try:
        (size,) = sizes_of(chunk, len(shape) == 2)
    except BrokenImage:
        if skip_broken:
            return
        raise
    if size is not None:
        check_sizes(row, size, shape, name_of((items_in(chunk) or [None])[0]))


@dataclass(frozen=True, eq=False)
class DenseTrainingSet(TrainingSet):
    """`y` is (rows, height, width) or (rows, words)."""

    ignore: Any = None

    def usable(self, kind: type[Likelihood], stray_only: bool = True) -> np.ndarray:
        has_targets = ~is_ignored(self.y, self.ignore).reshape(len(self.y), -1).all(1)
        if not has_targets.any():
            raise DubitoError(
                f"Every target is missing or {self.ignore!r}, which is ignored. Set ignore."
            )
        return self.weighty & has_targets

    def likelihood(
        self, kind: type[Likelihood], name: str | None, usable: np.ndarray, as_checkpointed: bool
    ) -> tuple[Likelihood, str | None]:
        if self.classes is not None:
            return Dense(Categorical.of(self.classes), self.y.shape[1:], self.ignore), None
        values = self.y[~is_ignored(self.y, self.ignore)]
        values = values[:: 1 + len(values) // _MOST_FOR_THE_SCALE].astype(float)
        base = likelihood_named("gaussian" if name in (None, "auto") else name)(values, None)
        return Dense(base, self.y.shape[1:], self.ignore), None


ReadRows = Callable[[Any, np.ndarray, Any, np.ndarray | None], TrainingSet]
"""From X and y, and any X_val and y_val."""


def read_dense(
    read: ReadRows,
    training: tuple[Any, Any],
    validation: tuple[Any, Any],
    kind: type[Likelihood],
    ignore: Any,
    before: tuple[Any, Dense] | None,
    skip_broken: bool,
) -> DenseTrainingSet:
    """The rows are read as any are, with their own numbers for targets.

    `before` has the inputs and the likelihood of a model to go on from.
    """
    words = takes_words(before[0]) if before else are_sentences(training[0])
    known = before[1].labels.tolist() if before else []
    rows, notes = Labelled.of(*training, words, known, skip_broken), []
    given = None if validation[0] is None else Labelled.of(*validation, words, known, False)
    if words:
        lengths = np.array(rows.sizes)[:, 0]
        length = max(math.ceil(np.quantile(lengths, _UNCUT_SHARE)), _UNCUT_WORDS)
        length = before[1].size[0] if before else min(length, int(lengths.max()))
        if cut := int((lengths > length).sum()):
            notes.append(
                f"Training uses only the first {length} words of {counted(cut, 'sentence')}."
            )
        rows, given = rows.cut_to(length), given and given.cut_to(length)
    numbers = np.arange(len(given.sizes)) if given else validation[1]
    # A loader's sampler is read from the loader.
    X = training[0] if isinstance(training[0], DataLoader) else rows.source
    found = read(X, np.arange(len(rows.sizes)), given and given.source, numbers)
    size, values = _size(found, rows), rows.values | (given.values if given else set())
    if before:
        ignore = before[1].ignore
    elif isinstance(ignore, str) and ignore == "auto":
        ignore = usual_ignored(values, len(size)) if kind.task == Categorical.task else None
    held = found.given and given and found.given._replace(y=given.stacked(found.given.y, size))
    changes: dict[str, Any] = {
        "y": rows.stacked(found.y, size),
        "notes": found.notes + notes,
        "given": held,
    }
    if kind.task == Categorical.task and not before:
        changes["classes"] = _classes(values - {ignore}, changes["y"])
    return DenseTrainingSet(**vars(found) | changes, ignore=ignore)


def usual_ignored(values: set[Any], axes: int) -> int | None:
    """In masks of 0 and 255 alone, 255 is the class that matters."""
    if axes == 1:
        return IGNORED_TOKEN
    return None if values == {0, IGNORED_PIXEL} else IGNORED_PIXEL


def _size(found: TrainingSet, rows: Labelled) -> Size:
    """At which the targets are learned."""
    usual, column = Counter(rows.sizes).most_common(1)[0][0], position_column(found.inputs)
    if len(usual) == 1:
        return (column.positions,) if column else max(rows.sizes)
    if column:
        longest = _PIXELS_A_PATCH * max(getattr(column.backbone, "grid", ()))
        return tuple(max(round(side * min(longest / max(usual), 1)), 1) for side in usual)
    are_files = isinstance(rows.source, Stream) or items_in(rows.source.x) is not None
    return found.inputs.shape[1:] if are_files and len(found.inputs.shape) == 3 else usual


def _classes(values: set[Any], masks: np.ndarray) -> np.ndarray:
    if len(values) > MOST_CLASSES**2 or (masks.dtype == np.uint8 and _look_smoothed(values, masks)):
        raise DubitoError(
            f"The masks hold {len(values):,} or more different values. If they were smoothed, save "
            "them again with one value a class. For a number at each pixel, use Regressor or "
            "--task regression."
        )
    if masks.dtype.kind in "biu":
        return np.array(list(values), bool if masks.dtype == bool else np.int64)
    return objects(values) if {str} & {*map(type, values)} else np.array(list(values))


def _look_smoothed(values: set[Any], masks: np.ndarray) -> bool:
    """As 0 and 255 are, with blends of the two along each edge."""
    return len(values) > 32 and max(values) >= 250 and np.isin(masks, (0, 255)).mean() > 0.8
