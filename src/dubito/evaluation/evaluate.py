"""Scoring fitted models."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from dubito.api.estimators import Estimator
from dubito.arrays import to_column
from dubito.data.sources import InMemory, open_source
from dubito.data.tables.frame import ColumnWarning
from dubito.drift.monitor import DriftMonitor
from dubito.errors import DubitoError
from dubito.evaluation.assessment import assess
from dubito.evaluation.results import Results
from dubito.evaluation.trials import TestData
from dubito.likelihoods.prediction import Prediction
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
    models = dict(model) if isinstance(model, Mapping) else {_final(model).method_: model}
    if len({is_classifier(_final(each)) for each in models.values()}) != 1:
        raise DubitoError("Give one or more models, all classifiers or all regressors.")
    test = _read(X)
    if y is None and test.y is None:
        raise DubitoError("evaluate needs the true targets. Give y, or a dataset of (x, y) pairs.")
    data = TestData(
        test.x,
        to_column(test.y if y is None else y),
        parse(shifts or []),
        None if ood is None else _read(ood).x,
    )
    trials = list(data.trials())
    cells: list[Cell] = []
    for name, each in models.items():
        state = _final(each).random_state
        score = data.scorer(partial(_predict, each), _final(each)._fitted().fitted.gated, each)
        seed = state if isinstance(state, int) else 0
        cells += [Cell(str(name), seed, t.label, t.level, **score(t)) for t in trials]
    setting = Setting(
        "Evaluation",
        "classification" if is_classifier(next(iter(models.values()))) else "regression",
        data.units,
        {str(name): describe(_final(each)) for name, each in models.items()},
        {"Test rows": f"{len(data.y):,}"} | data.facts,
        curves={str(name): [mean_curves(_final(each))] for name, each in models.items()},
    )
    table = getattr(test.x, "ndim", 0) == 2
    if isinstance(model, Estimator) and table and ood is None and not data.shifts:
        return _TableResults(tuple(cells), setting, assessment(model, test.x, data.y))
    return Results(tuple(cells), setting)


@dataclass(frozen=True, repr=False)
class _TableResults(Results):
    """One model on one table, whose report is about coverage and drift."""

    _assessment: Assessment

    def to_html(self, path: PathLike) -> None:
        write_report(self._assessment, path)


def assessment(
    estimator: Estimator[Any], X: Any, y: np.ndarray, level: float = 0.9, by: Any = None
) -> Assessment:
    """Scores, conformal coverage and drift. `by` is a Series that names each row's group."""
    model, watched = estimator._fitted(), None
    if model.reference:
        monitor = DriftMonitor(model.inputs, model.reference)
        watched = monitor, monitor.add(X)
    with warnings.catch_warnings(action="ignore", category=ColumnWarning):  # The watch has them.
        p = estimator.predict_dist(X)
    facts = describe(estimator) | {"Calibration rows": f"{len(model.conformal.scores):,}"}
    facts = ({"Target": model.layout.target} if model.layout.target else {}) | facts
    return assess(model.conformal, p, y, level, watched, by, facts)


def write_report(found: Assessment, path: PathLike) -> None:
    from dubito.report.table_page import render  # matplotlib takes a while to import

    write_atomically(path, render(found))


def describe(estimator: Estimator[Any]) -> dict[str, str]:
    """How a model was trained."""
    return {"Method": estimator.method_, "Execution": estimator.execution_}


def mean_curves(estimator: Estimator[Any]) -> dict[str, list[float]]:
    """The training curves, averaged over the members that were still training."""
    return {name: np.nanmean(curve, 0).tolist() for name, curve in estimator.history_.items()}


def _final(model: Any) -> Estimator[Any]:
    final = model[-1] if isinstance(model, Pipeline) else model
    if not isinstance(final, Estimator):
        raise DubitoError(
            f"evaluate takes a fitted Classifier or Regressor; got a {type(final).__name__}. For "
            "another tool's outputs, use Prediction.from_probs with dubito.metrics."
        )
    return final


def _predict(model: Any, X: Any) -> Prediction:
    if isinstance(model, Pipeline) and len(model) > 1:
        X = model[:-1].transform(X)
    return _final(model).predict_dist(X)


def _read(X: Any) -> InMemory:
    """Shifts need all of the rows, so a Dataset is read into memory if its rows are alike."""
    source = open_source(X)
    if isinstance(source, InMemory):
        return source
    inputs, targets = zip(*source.chunks(), strict=True)
    alike = len({(x.shape[1:], x.dtype) for x in inputs}) == 1
    y = None if targets[0] is None else np.concatenate(targets)
    return InMemory(np.concatenate(inputs) if alike else X, y)
