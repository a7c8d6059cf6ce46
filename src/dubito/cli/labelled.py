"""A model with a file of rows and their targets, read whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dubito.arrays import to_weights
from dubito.cli.console import say
from dubito.cli.predicting import embedded, parts_of
from dubito.data.files import pictures
from dubito.data.files.new_rows import NewRows, Part
from dubito.data.files.options import Options
from dubito.data.files.targets import HOLDS, match_labels
from dubito.data.sources import InMemory
from dubito.errors import DubitoError, counted, listed
from dubito.model.model import Model
from dubito.uncertainty.likelihoods.several_mixtures import as_table


class _Rows(NamedTuple):
    x: Any
    y: np.ndarray
    by: pd.Series | None
    weight: np.ndarray | None
    numbers: np.ndarray
    """Each one's place among the file's rows."""
    known_share: float
    """Of the labelled rows' weight. The rest are of classes that the model lacks."""


@dataclass(frozen=True, eq=False)
class Labelled:
    model: Model
    path: str
    options: Options
    targets: Sequence[str]
    weight: str | None = None
    by: str | None = None
    by_flag: str = "--by"
    usual_by: str | None = None
    """The column that stands in for `by`, if the file has it."""
    masks: str | None = None

    def __post_init__(self) -> None:
        if self.masks and not self.model.dense:
            raise DubitoError("The model gives one answer for a row. Leave --masks out.")

    @property
    def name(self) -> str | None:
        """What a report calls the data. Its folder is nobody's business."""
        return None if self.path == "-" else Path(self.path).expanduser().resolve().name

    def read(self) -> _Rows:
        """The rows whose targets the model could give."""
        whole = self._whole(self._new_rows())
        assert whole.y is not None
        given = _given(whole.y)
        if given.empty:
            raise DubitoError(f"No row of {self.path} has a target. Give labelled rows.")
        if blank := len(whole.y) - len(given):
            say(f"Left out {counted(blank, 'row')} with no target.")
        known, y = _matched(self.model, given)
        used, weight = given.index.to_numpy()[known], None
        if whole.weight is not None:
            weight = to_weights(whole.weight.iloc[given.index], len(given))
        if not known.all():
            say(
                f"Warning: the model lacks the class of {counted((~known).sum(), 'row')}, and so "
                f"always gets them wrong: {listed(pd.unique(given[~known].to_numpy().ravel()))}."
            )
        return _Rows(
            embedded(self.model, InMemory(whole.x).take(used).x, self.options),
            y[known],
            next((column.iloc[used] for column in whole.kept.values()), None),
            None if weight is None else weight[known],
            used,
            float(np.average(known, weights=weight)),
        )

    def read_all(self, time: str | None) -> tuple[Any, np.ndarray | None, pd.Series | None]:
        """Every row, any targets with None where one is not known, and the times."""
        rows = replace(self._new_rows(), time=time, needs_targets=False)
        if pictures.is_pictures(self.path) and not self._has_class_folders():
            rows = replace(rows, holds=None)
        whole, y = self._whole(rows), None
        if whole.y is not None:
            y = np.full(whole.y.shape, None, object)
            for place, view in enumerate(self.model.views().values()):
                if not (given := _given(whole.y.iloc[:, [place]])).empty:
                    known, labels = _matched(view, given)
                    y[given.index, place] = np.where(known, labels.astype(object), given.iloc[:, 0])
        return embedded(self.model, whole.x, self.options), y, whole.time

    def _new_rows(self) -> NewRows:
        model = self.model
        return NewRows(
            model.inputs,
            model.layout,
            self.options,
            say,
            HOLDS[model.likelihood.task],
            self.targets,
            [self.by] if self.by else [],
            self.by_flag,
            self.weight,
            len(model.views()),
            keep_if_there=[self.usual_by] if self.usual_by and not self.by else [],
        )

    def _whole(self, rows: NewRows) -> Part:
        parts = []
        for part in parts_of(rows, self.path):
            # A copy, since a chunk's column is a view that keeps all of its cells alive.
            named = part.kept if self.by or self.usual_by in part.kept else {}
            kept = {name: pd.Series(np.array(cells), name=name) for name, cells in named.items()}
            parts.append(part._replace(kept=kept))
        if not any(len(part.x) for part in parts):
            raise DubitoError(f"{self.path} has no rows. Give a file that has some.")
        xs, ys, others, weights, times = zip(*parts, strict=True)
        kept = {name: pd.concat(each[name] for each in others) for name in others[0]}
        x = pd.concat(xs) if isinstance(xs[0], pd.DataFrame) else np.concatenate(xs)
        return Part(x, _joined(ys), kept, _joined(weights), _joined(times))

    def _has_class_folders(self) -> bool:
        folders = {each.name.lower() for each in Path(self.path).expanduser().glob("*/")}
        return bool(folders & {str(label).lower() for label in self.model.likelihood.labels})


def _matched(model: Model, given: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Flags for the rows whose classes the model knows, and targets that hold for those."""
    columns, known = [], np.ones(len(given), bool)
    for view, (_, column) in zip(model.views().values(), given.items(), strict=True):
        if len(classes := view.likelihood.labels):
            places = match_labels(column, classes, say)
            known &= places >= 0
        columns.append(classes[places] if len(classes) else column.to_numpy())
    y = as_table(columns) if model.likelihood.each_target else columns[0]
    return known, y


def _given(y: pd.DataFrame) -> pd.DataFrame:
    return y[(y.notna() & ~y.isin([np.inf, -np.inf])).all(axis=1)]


def _joined(parts: Sequence[Any]) -> Any:
    return None if parts[0] is None else pd.concat(parts, ignore_index=True)
