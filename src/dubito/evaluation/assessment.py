"""From a model's predictions for labelled rows to an assessment."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from dubito import metrics
from dubito.calibration.conformal import Conformal
from dubito.data.tables import cells
from dubito.data.tables.reading import NUMBERS, Cells
from dubito.drift.monitor import DriftMonitor
from dubito.errors import DubitoError, check_number
from dubito.likelihoods.prediction import ClassPrediction, GaussianPrediction, Prediction
from dubito.metrics.scores import errors
from dubito.report.assessment import Assessment, Scores

_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
_MOST_GROUPS, _BANDS = 30, 5
_FEWEST_IN_A_BIN = 10


def shortfall(conformal: Conformal, level: float) -> str | None:
    """Why there are too few calibration rows for this level, if there are."""
    check_number("level", level, 0, 1, "()")
    try:
        conformal.threshold(level)
    except DubitoError as error:
        return str(error)
    return None


def sets(conformal: Conformal, p: ClassPrediction, level: float) -> np.ndarray:
    """Conformal sets. With too few calibration rows, only a set of every class is sure to hold."""
    return np.ones(p.probs.shape, bool) if shortfall(conformal, level) else conformal.sets(p, level)


def interval(conformal: Conformal, p: GaussianPrediction, level: float) -> tuple[Any, Any]:
    """Conformal intervals, which are unbounded if there are too few calibration rows."""
    if shortfall(conformal, level):
        return np.full(len(p), -np.inf), np.full(len(p), np.inf)
    return conformal.interval(p, level)


def assess(
    conformal: Conformal,
    p: Prediction,
    y: np.ndarray,
    level: float = 0.9,
    watched: tuple[DriftMonitor, np.ndarray] | None = None,
    by: pd.Series | None = None,
    facts: dict[str, str] | None = None,
) -> Assessment:
    """`watched` has seen these rows, and comes with its flags. `by` names each row's group."""
    classifies = isinstance(p, ClassPrediction)
    rows = _by_row(conformal, p, y, level)
    warnings = [shortfall(conformal, level), _undercovered(rows["coverage"], conformal, level)]
    if watched:
        rows["unfamiliar"] = watched[1]
        warnings.insert(0, watched[0].warning())
    groups = () if by is None else rows.groupby(_groups(by), observed=True)
    return Assessment(
        "classification" if classifies else "regression",
        len(y),
        level,
        _overall(p, y) | _means(rows),
        _overall(_constant(p, y), y),
        _curves(conformal, p, y),
        None if by is None else str(by.name),
        {str(name): {"rows": len(own)} | _means(own) for name, own in groups},
        watched[0].drift() if watched else None,
        tuple(filter(None, warnings)),
        tuple(watched[0].notes()) if watched else (),
        facts or {},
    )


def _overall(p: Prediction, y: np.ndarray) -> Scores:
    if isinstance(p, ClassPrediction):
        return {f.__name__: f(p, y) for f in (metrics.accuracy, metrics.nll, metrics.ece)}
    return {f.__name__: f(p, y) for f in (metrics.rmse, metrics.nll, metrics.crps)}


def _constant(p: Prediction, y: np.ndarray) -> Prediction:
    """The best prediction that is the same for every row."""
    if isinstance(p, ClassPrediction):
        shares = np.bincount(p._targets(y), minlength=len(p.classes)) / len(y)
        return Prediction.from_probs(np.tile(shares, (len(y), 1)), classes=p.classes)
    y = np.asarray(y, float)
    return Prediction.from_gaussians(
        np.full((1, len(y)), y.mean()), np.full((1, len(y)), y.var() or 1)
    )


def _by_row(conformal: Conformal, p: Prediction, y: np.ndarray, level: float) -> pd.DataFrame:
    error = (
        {"accuracy": 1 - errors(p, y)} if isinstance(p, ClassPrediction) else {"rmse": errors(p, y)}
    )
    return pd.DataFrame(error | {"nll": -p.log_prob(y)} | _cover(conformal, p, y, level))


def _cover(conformal: Conformal, p: Prediction, y: np.ndarray, level: float) -> dict[str, Any]:
    if isinstance(p, ClassPrediction):
        inside = sets(conformal, p, level)
        return {"coverage": inside[np.arange(len(y)), p._targets(y)], "set_size": inside.sum(1)}
    assert isinstance(p, GaussianPrediction)
    (lower, upper), y = interval(conformal, p, level), p._targets(y)
    return {"coverage": (lower <= y) & (y <= upper), "width": upper - lower}


def _means(rows: pd.DataFrame) -> Scores:
    means = {name: float(column.mean()) for name, column in rows.items()}
    return means | ({"rmse": means["rmse"] ** 0.5} if "rmse" in means else {})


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


def _curves(conformal: Conformal, p: Prediction, y: np.ndarray) -> dict[str, Any]:
    levels = [level for level in _LEVELS if not shortfall(conformal, level)]
    covers = [[each.mean() for each in _cover(conformal, p, y, level).values()] for level in levels]
    coverage, size = np.reshape(covers, (-1, 2)).T
    wrong = errors(p, y)
    if isinstance(p, ClassPrediction):
        confidence, accuracy, rows = metrics.reliability(p, y, bins=10)
        full = rows >= min(_FEWEST_IN_A_BIN, rows.max())
        calibration, expected, power = (confidence[full], accuracy[full]), 1 - p.confidence, 1.0
    else:
        calibration, expected, power = metrics.quantile_curve(p, y), p.total, 0.5
    order = expected.argsort(kind="stable")
    bins = np.array_split(order, min(max(len(y) // (2 * _FEWEST_IN_A_BIN), 1), 10))
    answered = np.unique(np.linspace(max(len(y) // 20, 1), len(y), 40).astype(int))
    return {
        "calibration": calibration,
        "coverage": (levels, coverage),
        "size": (levels, size),
        "error": [[each[own].mean() ** power for own in bins] for each in (expected, wrong)],
        "risk": (answered / len(y), (wrong[order].cumsum()[answered - 1] / answered) ** power),
    }
