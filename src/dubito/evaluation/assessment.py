"""From a model's predictions for labelled rows to an assessment."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from dubito.api.model import Model
from dubito.calibration.conformal import Conformal
from dubito.data.tables import cells
from dubito.data.tables.reading import NUMBERS, Cells
from dubito.errors import ColumnWarning
from dubito.evaluation.examples import notable
from dubito.evaluation.figures import figures_for
from dubito.likelihoods.prediction import Prediction, distribution_of
from dubito.likelihoods.scored import Scored
from dubito.metrics.table import score
from dubito.process import ignoring_warnings
from dubito.report.assessment import Assessment, Scores

_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
_MOST_GROUPS, _BANDS = 30, 5
_FEWEST_IN_A_BIN = 20


def assess(
    model: Model,
    X: Any,
    y: np.ndarray,
    level: float = 0.9,
    by: pd.Series | None = None,
    predict: Callable[[Any], Prediction] | None = None,
) -> Assessment:
    """Scores, conformal coverage and drift. `by` names each row's group.

    `predict` takes the place of the model's own.
    """
    monitor = model.monitor() if model.reference else None
    ratios = monitor.measure(X) if monitor else None
    flags = {} if ratios is None else {"unfamiliar": ratios > 1}
    with ignoring_warnings(ColumnWarning):  # The monitor has them.
        predicted = distribution_of((predict or model.predict)(X))
    scored = Scored(predicted, model.likelihood.as_trained(y))
    found = assess_predictions(model, scored, level, by, flags)
    if columns := list(model.inputs.backbones):
        found = replace(found, examples=partial(notable, X, columns, scored, ratios))
    facts = {"Target": model.layout.target} if model.layout.target else {}
    facts |= model.facts() | {"Calibration rows": f"{len(model.conformal.scores):,}"}
    if not monitor:
        return replace(found, facts=facts)
    cautions = tuple(filter(None, [monitor.warning(), *found.warnings]))
    notes = tuple(monitor.notes())
    return replace(found, facts=facts, drift=monitor.drift(), warnings=cautions, notes=notes)


def assess_predictions(
    model: Model,
    scored: Scored,
    level: float = 0.9,
    by: pd.Series | None = None,
    flags: Mapping[str, np.ndarray] | None = None,
) -> Assessment:
    """As `assess`, from predictions alone. `flags` has more values of each row to average."""
    (predicted, y), conformal = scored, model.conformal
    names, baseline = predicted.main_scores, model.baseline(y)
    rows = pd.DataFrame(_coverage(conformal, scored, level) | dict(flags or {}))
    groups = {}
    if by is not None:
        errors = pd.DataFrame({names[0]: scored.errors(), "nll": -scored.log_prob()})
        for name, group in errors.join(rows).groupby(_groups(by), observed=True):
            means = _means(group)
            means[names[0]] = predicted.error_score(means[names[0]])
            groups[str(name)] = {"rows": len(group)} | means
    cautions = [conformal.shortfall(level), _undercovered(rows["coverage"], conformal, level)]
    return Assessment(
        predicted.task,
        len(y),
        level,
        score(scored.prediction, y, names) | _means(rows),
        score(baseline.to_prediction(), y, names),
        _curves(conformal, scored),
        None if by is None else str(by.name),
        groups,
        warnings=tuple(filter(None, cautions)),
        baseline_rows="the training rows" if model.target_summary else "these rows",
    )


def _coverage(conformal: Conformal, scored: Scored, level: float) -> dict[str, np.ndarray]:
    covered = scored.distribution.coverage(conformal.threshold(level), scored.targets)
    return {name: values.numpy() for name, values in covered.items()}


def _means(rows: pd.DataFrame) -> Scores:
    return {name: float(column.mean()) for name, column in rows.items()}


def _undercovered(covered: pd.Series, conformal: Conformal, level: float) -> str | None:
    """A warning if chance, in these rows and in the calibration rows, cannot explain the misses."""
    count = len(conformal.scores) + 1
    chance = stats.betabinom.cdf(covered.sum(), len(covered), level * count, (1 - level) * count)
    if chance > 0.01 or covered.mean() > level - 0.02:
        return None
    return (
        f"Coverage is {covered.mean():.1%} where {100 * level:g}% was asked for. Calibrate the "
        "model on labelled rows like these."
    )


def _groups(by: pd.Series) -> pd.Categorical:
    """Each row's group, in a natural order. Many different numbers are put in bands."""
    codes, names = cells.distinct(by, cells.NO_LABEL)
    given = Cells("", pd.Series(names, dtype=object))
    numbers = cells.to_numbers(names, (*given.forms(NUMBERS), ".")[0])
    if len(names) > _MOST_GROUPS and np.isfinite(numbers).all():
        values = pd.Series(np.append(numbers, np.nan)[codes])
        bands = pd.qcut(values, _BANDS, labels=False, duplicates="drop")
        ends = values.groupby(bands).agg(["min", "max"])
        names = [f"{low:.10g} to {high:.10g}" for low, high in ends.to_numpy()]
        codes, numbers = ends.index.get_indexer(bands), ends["min"].to_numpy()
    order = [names[place] for place in np.lexsort((np.array(names, str), numbers))]
    labels = np.array([*names, "(missing)"], object)[codes]
    return pd.Categorical(labels, list(dict.fromkeys([*order, "(missing)"])))


def _curves(conformal: Conformal, scored: Scored) -> dict[str, Any]:
    p, rows = scored.prediction, len(scored.y)
    levels = [level for level in _LEVELS if not conformal.shortfall(level)]
    covers = [[v.mean() for v in _coverage(conformal, scored, level).values()] for level in levels]
    coverage, size = np.reshape(covers, (-1, 2)).T
    figures = figures_for(p)
    expected, actual, typical = figures.expected_errors(p), scored.errors(), figures.typical_error
    order = expected.argsort(kind="stable")
    bins = np.array_split(order, min(max(rows // _FEWEST_IN_A_BIN, 1), 10))
    answered = np.unique(np.linspace(max(rows // 20, 1), rows, 40).astype(int))
    return {
        "calibration": figures.calibration_curve(p, scored.y),
        "coverage": (levels, coverage),
        "size": (levels, size),
        "error": [[typical(each[part].mean()) for part in bins] for each in (expected, actual)],
        "risk": (answered / rows, typical(actual[order].cumsum()[answered - 1] / answered)),
    }
