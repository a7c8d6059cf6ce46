"""Scoring fitted models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from sklearn.pipeline import Pipeline

from dubito.api.estimators import Estimator, model_of
from dubito.arrays import to_column
from dubito.data.embedding import remembering_features
from dubito.data.sources import InMemory, open_source
from dubito.errors import DubitoError
from dubito.evaluation.assessment import assess
from dubito.evaluation.results import Results
from dubito.evaluation.trials import Subject, TestData
from dubito.report.assessment import Assessment
from dubito.report.cell import Cell, Setting
from dubito.shifts import Shift, parse
from dubito.storage.files import PathLike, write_atomically


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    shifts: str | Shift | Sequence[str | Shift] | None = None,
    ood: Any = None,
) -> Results:
    """Score a fitted estimator on test data, as it is and under `shifts`.

    `model` may be a Pipeline that ends in one, or a dict of several by name, to compare them.
    `ood` holds inputs that have no right answer, such as images of other classes.
    """
    given = dict(model) if isinstance(model, Mapping) else {_subject(model).model.method: model}
    subjects = {str(name): _subject(each) for name, each in given.items()}
    if len({subject.model.likelihood.task for subject in subjects.values()}) != 1:
        raise DubitoError("Give one or more models, all classifiers or all regressors.")
    test = _read(X)
    alone = isinstance(model, Estimator) and ood is None and not shifts
    if alone and model_of(model).inputs.backbones:
        test = cast(InMemory, model_of(model).embedded(test, verbose=model.verbose))
    if y is None and test.y is None:
        raise DubitoError("evaluate needs the true targets. Give y, or a dataset of (x, y) pairs.")
    data = TestData(
        test.x,
        to_column(test.y if y is None else y),
        parse(shifts or []),
        None if ood is None else _read(ood).x,
    )
    with remembering_features():
        cells, setting = compare(subjects, data)
    if alone and (getattr(test.x, "ndim", 0) == 2 or model_of(model).inputs.backbones):
        return _TableResults(
            cells, setting, assess(model_of(model), test.x, data.y, predict=model.predict_dist)
        )
    return Results(cells, setting)


def compare(subjects: Mapping[str, Subject], data: TestData) -> tuple[tuple[Cell, ...], Setting]:
    """The parts of the `Results` for some models of one task, by name."""
    trials, models = list(data.trials()), {name: each.model for name, each in subjects.items()}
    cells: list[Cell] = []
    for name, subject in subjects.items():
        score, state = data.scorer(subject), subject.random_state
        seed = state if isinstance(state, int) else 0
        cells += [Cell(name, seed, t.label, t.level, **score(t)) for t in trials]
    setting = Setting(
        "Evaluation",
        next(iter(models.values())).likelihood.task,
        data.units,
        {name: model.facts() for name, model in models.items()},
        {"Test rows": f"{len(data.y):,}"} | data.facts,
        curves={name: [model.mean_curves()] for name, model in models.items()},
    )
    return tuple(cells), setting


@dataclass(frozen=True, repr=False)
class _TableResults(Results):
    """One model on one set of rows, whose report is about coverage and drift."""

    _assessment: Assessment

    def to_html(self, path: PathLike) -> None:
        write_report(self._assessment, path)


def write_report(found: Assessment, path: PathLike) -> None:
    from dubito.report.table_page import render  # matplotlib takes a while to import

    write_atomically(path, render(found))


def _subject(model: Any) -> Subject:
    final = model[-1] if isinstance(model, Pipeline) else model
    if not isinstance(final, Estimator):
        raise DubitoError(
            f"evaluate takes a fitted Classifier or Regressor; got a {type(final).__name__}. For "
            "another tool's outputs, use Prediction.from_probs with dubito.metrics."
        )
    steps = model[:-1] if isinstance(model, Pipeline) and len(model) > 1 else None
    return Subject(model_of(final), final.predict_dist, final.random_state, steps)


def _read(X: Any) -> InMemory:
    """Shifts need all of the rows, so a Dataset is read into memory if its rows are alike."""
    source = open_source(X)
    if isinstance(source, InMemory):
        return source
    inputs, targets = zip(*source.chunks(), strict=True)
    alike = len({(x.shape[1:], x.dtype) for x in inputs}) == 1
    y = None if targets[0] is None else np.concatenate(targets)
    return InMemory(np.concatenate(inputs) if alike else X, y)
