"""From a model's predictions for labelled rows to an assessment."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dubito.data.sources import InMemory, sample_positions
from dubito.data.tables import cells
from dubito.data.tables.reading import NUMBERS, Cells
from dubito.errors import ColumnWarning
from dubito.evaluation.examples import notable
from dubito.evaluation.figures import figures_for
from dubito.evaluation.one_model.breakdown import breakdown, falls_short, means
from dubito.evaluation.one_model.findings import Assessment
from dubito.evaluation.one_model.insights import Insights
from dubito.model.model import Model
from dubito.process import ignoring_warnings
from dubito.uncertainty.calibration.conformal import Calibration
from dubito.uncertainty.metrics.checks import mean
from dubito.uncertainty.metrics.table import score
from dubito.uncertainty.prediction import prediction_of
from dubito.uncertainty.scored import Scored
from dubito.use.decide.deferral import deferral
from dubito.use.decide.rules import Policy

_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
_MOST_GROUPS, _BANDS = 30, 5
_FEWEST_IN_A_BIN, _MOST_POINTS, _WORST_POINTS = 20, 600, 10


def assess(
    model: Model,
    X: Any,
    y: np.ndarray,
    level: float = 0.9,
    by: pd.Series | None = None,
    weight: np.ndarray | None = None,
    policy: Policy | None = None,
    numbers: np.ndarray | None = None,
) -> list[Assessment]:
    """For each target: scores, conformal coverage and drift. `by` names each row's group.

    `numbers` are the rows' places in a file.
    """
    monitor = model.monitor_if_any()
    ratios = monitor.measure(X) if monitor else None
    unfamiliar = np.zeros(len(y), bool) if ratios is None else ratios > 1
    with ignoring_warnings(ColumnWarning):  # The monitor has them.
        predicted = model.distribution(X)
    whole, targets = Scored(predicted, model.likelihood.as_trained(y), weight), model.layout.targets
    facts = {"Target": ", ".join(targets)} if targets else {}
    facts |= model.facts() | {"Calibration rows": f"{model.conformal.rows:,}"}
    shared: dict[str, Any] = {"facts": facts}
    if monitor:
        shared |= {"drift": monitor.drift(), "notes": tuple(monitor.notes())}
    shifted, each = monitor.warning() if monitor else None, []
    numbers = np.arange(len(y)) if numbers is None else numbers
    insights = Insights(model, InMemory(X), numbers, unfamiliar)
    for (name, view), scored in zip(model.views().items(), whole.each_target(), strict=True):
        found = assess_predictions(
            view, scored, level, by, {"unfamiliar": unfamiliar} if monitor else {}
        )
        covered = pd.DataFrame(_coverage(view.calibration, scored, level))
        parts = breakdown(scored, covered, view.calibration, level)
        own: dict[str, Any] = {
            "target": name,
            "breakdown": parts,
            "importance": partial(insights.importance, name),
        }
        own["deferral"] = deferral(scored, unfamiliar, policy.rules[name] if policy else None)
        if (columns := list(model.inputs.backbones)) or model.inputs.spec.is_image:
            own["examples"] = partial(notable, X, columns, scored, ratios, numbers)
        else:
            own["worst"] = partial(insights.worst, name, scored)
        # Where all rows fall short, that is the news, and a cure for one part would mislead.
        texts = found.warnings or [
            parts.warning,
            view.conformal.caution(level, view.likelihood.labels),
        ]
        warnings = [f"For {name!r}: {text}" if name else text for text in filter(None, texts)]
        each.append(replace(found, warnings=(*filter(None, [shifted]), *warnings), **own, **shared))
    return each


def assess_predictions(
    model: Model,
    scored: Scored,
    level: float = 0.9,
    by: pd.Series | None = None,
    flags: Mapping[str, np.ndarray] | None = None,
) -> Assessment:
    """As `assess`, from one target's predictions. `flags` has more values of a row to average."""
    conformal = model.calibration
    scored = scored._replace(distribution=scored.distribution.calibrated_by(conformal))
    predicted, y = scored.distribution, scored.y
    names, baseline = predicted.main_scores, model.baseline(y, scored.weight)
    rows = pd.DataFrame(_coverage(conformal, scored, level) | dict(flags or {}))
    weights, groups = scored.weights, {}
    if by is not None:
        errors = pd.DataFrame({names[0]: scored.errors(), "nll": -scored.log_prob()})
        counting = weights > 0
        for name, group in errors.join(rows)[counting].groupby(
            _groups(by)[counting], observed=True
        ):
            found = means(group, weights)
            found[names[0]] = predicted.error_score(found[names[0]])
            groups[str(name)] = {"rows": len(group)} | found
    overall = means(rows, weights)
    cautions = [
        conformal.shortfall(level),
        _undercovered(overall["coverage"], weights, conformal, level),
    ]
    return Assessment(
        predicted.task,
        len(y),
        level,
        score(scored.prediction, y, names, scored.weight) | overall,
        score(prediction_of(baseline), y, names, scored.weight),
        _curves(conformal, scored),
        None if by is None else str(by.name),
        groups,
        warnings=tuple(filter(None, cautions)),
        baseline_rows="the training rows" if model.target_summary else "these rows",
    )


def _coverage(conformal: Calibration, scored: Scored, level: float) -> dict[str, np.ndarray]:
    covered = scored.distribution.coverage(conformal.threshold(level), scored.targets)
    return {name: values.numpy() for name, values in covered.items()}


def _undercovered(
    coverage: float, weights: np.ndarray, conformal: Calibration, level: float
) -> str | None:
    """A warning if chance, in these rows and in the calibration rows, cannot explain the misses."""
    short = falls_short(coverage, weights, level, conformal.evidence, 0.01)
    if not short or coverage > level - 0.02:
        return None
    return (
        f"Coverage is {coverage:.1%} where {100 * level:g}% was asked for. Calibrate the "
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


def _curves(conformal: Calibration, scored: Scored) -> dict[str, Any]:
    scored = scored if scored.weight is None else scored.take(scored.weight > 0)
    p, rows, weights = scored.prediction, len(scored.y), scored.weights
    levels = [level for level in _LEVELS if not conformal.shortfall(level)]
    covers = [
        [mean(values, scored.weight) for values in _coverage(conformal, scored, level).values()]
        for level in levels
    ]
    coverage, size = np.reshape(covers, (-1, 2)).T
    figures = figures_for(p)
    expected, actual, typical = scored.expected_errors(), scored.errors(), figures.typical_error
    order = expected.argsort(kind="stable")
    bins = np.array_split(order, min(max(rows // _FEWEST_IN_A_BIN, 1), 10))
    some = np.union1d(sample_positions(rows, _MOST_POINTS), actual.argsort()[-_WORST_POINTS:])
    return {
        "calibration": figures.calibration_curve(p, scored.y, scored.weight),
        "coverage": (levels, coverage),
        "size": (levels, size),
        "error": [
            [typical(mean(v[part], weights[part])) for part in bins] for v in (expected, actual)
        ],
        "actual": (p.point[some], scored.y[some]),
    }
