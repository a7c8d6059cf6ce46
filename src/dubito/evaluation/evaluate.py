"""Scoring fitted models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from dubito.arrays import to_targets
from dubito.data.embedding import remembering_features
from dubito.data.inputs import Unread
from dubito.data.sampling import weights_of
from dubito.data.sources import InMemory, in_memory
from dubito.errors import DubitoError
from dubito.evaluation.comparison.cell import Cell, Setting
from dubito.evaluation.comparison.trials import Subject, TestData
from dubito.evaluation.dense.assessing import assess_densely
from dubito.evaluation.one_model.assessing import assess
from dubito.evaluation.one_model.findings import Assessment
from dubito.evaluation.results import Results
from dubito.evaluation.subjects import subject_of
from dubito.model.base_estimator import Estimator, model_of
from dubito.model.model import Model
from dubito.report.text import aligned
from dubito.shifts import Shift, parse
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.likelihoods.several_mixtures import as_targets_of
from dubito.uncertainty.prediction import Prediction
from dubito.use.decide.rules import Policy
from dubito.use.predict.maps import targets_for


def evaluate(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    shifts: str | Shift | Sequence[str | Shift] | None = None,
    ood: Any = None,
    sample_weight: Any = None,
    by_class: bool | None = None,
    costs: Any = None,
    defer: float | None = None,
) -> Results:
    """Score a fitted estimator on test data, as it is and under `shifts`.

    Each of several targets is scored on its own, and is named where the method otherwise is.

    Parameters
    ----------
    model : Classifier, Regressor, Pipeline, Prediction or dict
        A fitted estimator, a Pipeline that ends in one, another library's classifier, or a
        Prediction. Or a dict of several by name, to compare them.
    X : array_like, DataFrame, dict, Dataset or path
        The test rows, in any form that `fit` takes. A Prediction needs none: `evaluate(p, y)`.
    y : array_like or None
        Their targets. None if X holds them.
    shifts : str, Shift, list or None
        The shifts to score under, such as "rotation(levels=[30, 60])".
    ood : as X, or None
        Inputs that have no right answer, such as images of other classes.
    sample_weight : array_like, str or None
        How many rows each counts for: a value for each row, or the name of a column of X.
    by_class : bool or None
        Whether to report on sets whose level holds within each class, as in `predict_set`. Like the
        next two, it is for one Classifier, with no `shifts` or `ood`.
    costs : array_like, DataFrame, dict or None
        What each mistake costs, as in `decide`. The report is then on those decisions.
    defer : float or None
        What deferring a row costs, as in `decide`.
    """
    if isinstance(model, Mapping):
        subjects = {str(name): subject_of(each) for name, each in model.items()}
    else:
        subjects = {(subject := subject_of(model)).model.method: subject}
    given = model.values() if isinstance(model, Mapping) else [model]
    if made := [each for each in given if isinstance(each, Prediction)]:
        if shifts or ood is not None:
            raise DubitoError("A Prediction is of one set of rows. Leave shifts and ood out.")
        if len(made) == len(given) and (X is None or y is None):
            X, y = np.zeros((len(made[0]), 1)), X if y is None else y
    if X is None:
        raise DubitoError("evaluate needs the test rows. Give X.")
    if len({subject.model.likelihood.task for subject in subjects.values()}) != 1:
        raise DubitoError("Give one or more models, all classifiers or all regressors.")
    dictionaries = any(each.model.inputs.takes_dictionaries for each in subjects.values())
    first = next(iter(subjects.values())).model
    if len({bool(each.model.dense) for each in subjects.values()}) > 1:
        raise DubitoError(
            "Only some of these models answer for each position. Evaluate them apart."
        )
    test = in_memory(first.as_rows(X), dictionaries)
    table = test.table
    is_calibrated = isinstance(model, Estimator) and not isinstance(model_of(model).inputs, Unread)
    alone = is_calibrated and ood is None and not shifts
    priced = costs is not None or defer is not None
    if (priced or by_class) and not alone:
        raise DubitoError(
            "by_class, costs and defer are for one Classifier, once calibrated, on the rows as "
            "they are. "
            "Leave the shifts, ood and other models out; of a Pipeline, give the last step."
        )
    if alone and model_of(model).inputs.backbones:
        test = cast(InMemory, model_of(model).embedded(test, verbose=model.verbose))
    if y is None and test.y is None:
        raise DubitoError("evaluate needs the true targets. Give y, or a dataset of (x, y) pairs.")
    y, models = test.y if y is None else y, [subject.model for subject in subjects.values()]
    targets: Any = targets_for(first, test, y) if first.dense else _targets(models, y)
    data = TestData(
        test.x,
        targets,
        parse(shifts or []),
        None if ood is None else in_memory(first.as_rows(ood), dictionaries).x,
        weight=weights_of(sample_weight, table, len(targets)),
    )
    with remembering_features():
        cells, setting = compare_each(subjects, data)
    if alone and first.dense:
        if priced:
            first.check_not_dense("A report on costs")
        found_densely = assess_densely(first.with_sets(by_class), test, targets, weight=data.weight)
        return _DenseResults.of(cells, setting, found_densely, first.dense)
    asked = priced or by_class
    if alone and (asked or getattr(test.x, "ndim", 0) == 2 or model_of(model).inputs.backbones):
        own = model_of(model).by_class if by_class else model_of(model)
        policy = Policy.of(own, costs, defer) if priced else None
        found = assess(own, test.x, targets, weight=data.weight, policy=policy)
        return _TableResults(cells, setting, found)
    return Results(cells, setting)


def _targets(models: Sequence[Model], y: Any) -> np.ndarray:
    names = {tuple(model.likelihood.each_target) for model in models}
    if len(names) > 1:
        raise DubitoError("These models have unlike targets. Evaluate each on its own.")
    soft = models[0].soft_labels(targets := to_targets(y), y)
    return soft.drawn() if soft else as_targets_of(names.pop(), targets, y)


def compare_each(
    subjects: Mapping[str, Subject], data: TestData
) -> tuple[tuple[Cell, ...], Setting]:
    """As `compare`, with each of several targets as a model of its own."""
    views = {name: subject.model.each_target() for name, subject in subjects.items()}
    if not (targets := next(iter(views.values()))):
        return compare(subjects, data)
    cells, settings = list[Cell](), []
    for place, target in enumerate(targets):
        own = {}
        for name, subject in subjects.items():
            view, label = views[name][target], f"{name}: {target}" if len(views) > 1 else target
            own[label] = subject._replace(model=view)
        found, setting = compare(own, replace(data, y=data.y[:, place]))
        cells += found
        settings.append(setting)
    merged: dict[str, Any] = {
        part: {name: each for s in settings for name, each in getattr(s, part).items()}
        for part in ("methods", "curves")
    }
    return tuple(cells), replace(settings[0], targets=len(targets), **merged)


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

    _assessments: list[Assessment]

    def _page(self) -> str:
        return page_on(self._assessments)

    def __repr__(self) -> str:
        warnings = dict.fromkeys(text for found in self._assessments for text in found.warnings)
        tables = [found.breakdown_text() for found in self._assessments]
        return "\n".join([*(f"Warning: {text}" for text in warnings), super().__repr__(), *tables])


@dataclass(frozen=True, repr=False)
class _DenseResults(Results):
    """One model on one set of masks or tags."""

    _found: Assessment
    _likelihood: Dense

    @classmethod
    def of(
        cls, cells: Sequence[Cell], setting: Setting, found: Assessment, likelihood: Dense
    ) -> Results:
        """The scores that were counted over every position take the place of the sample's."""
        counted = {name: value for name, value in found.scores.items() if name != "auroc"}
        return cls(
            (replace(cells[0], scores=cells[0].scores | counted),), setting, found, likelihood
        )

    def _page(self) -> str:
        return dense_page_on(self._found, self._likelihood)

    def __repr__(self) -> str:
        warnings = [f"Warning: {text}" for text in self._found.warnings]
        scores = aligned(self._found.against_baseline())
        return "\n".join([*warnings, scores, self._found.breakdown_text()])


def dense_page_on(found: Assessment, likelihood: Dense, source: str | None = None) -> str:
    from dubito.evaluation.dense.page import render  # matplotlib takes a while to import

    return render(found, likelihood, source)


def page_on(found: Sequence[Assessment], source: str | None = None) -> str:
    from dubito.evaluation.one_model.page import render  # matplotlib takes a while to import

    return render(found, source)
