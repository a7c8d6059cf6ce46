"""Scores within each true class, or each range of predictions, where a mean can hide a failure."""

import numpy as np
import pandas as pd
import scipy

from dubito.errors import listed
from dubito.evaluation.one_model.findings import Breakdown, Scores
from dubito.lazy import sklearn
from dubito.report.text import show_score
from dubito.uncertainty.calibration.conformal import Calibration
from dubito.uncertainty.likelihoods.categorical import ClassMixture
from dubito.uncertainty.metrics.checks import mean
from dubito.uncertainty.scored import Scored

_RANGES, _FEWEST_IN_A_RANGE, _MOST_NAMED = 5, 20, 3
# A part is badly covered if it falls this far short, and chance at this level cannot explain that.
_SHORT, _ALPHA = 0.1, 0.01


def breakdown(
    scored: Scored, covered: pd.DataFrame, conformal: Calibration, level: float
) -> Breakdown:
    """`covered` has each row's coverage, and the size of its region."""
    counting = scored.weights > 0
    scored, covered = scored.take(counting), covered[counting].reset_index(drop=True)
    if isinstance(scored.distribution, ClassMixture):
        return _of_classes(scored, scored.distribution, covered, conformal, level)
    return _of_ranges(scored, covered, level)


def means(rows: pd.DataFrame, weights: np.ndarray) -> Scores:
    """Of each column, where the index gives each row's place among the weights."""
    return {name: mean(column.to_numpy(), weights[rows.index]) for name, column in rows.items()}


def falls_short(
    coverage: float, weights: np.ndarray, level: float, evidence: float, alpha: float
) -> bool:
    """Whether chance, in these rows and in so many calibration rows, cannot explain the misses."""
    count, rows = evidence + 1, round(weights.sum() ** 2 / (weights**2).sum())
    held = round(coverage * rows)
    return bool(scipy.stats.betabinom.cdf(held, rows, level * count, (1 - level) * count) <= alpha)


def _of_classes(
    scored: Scored,
    predicted: ClassMixture,
    covered: pd.DataFrame,
    conformal: Calibration,
    level: float,
) -> Breakdown:
    probs, y, weights = predicted.probs.numpy(), scored.targets.numpy(), scored.weights
    names, by_class = [*map(str, predicted.classes)], conformal.of_classes()
    confusion = np.zeros((len(names), len(names)))
    np.add.at(confusion, (y, probs.argmax(1)), weights)
    parts, short = {}, []
    for place in np.unique(y):
        own, hits, named = y == place, confusion[place, place], confusion[:, place].sum()
        found = parts[names[place]] = {"rows": int(own.sum())} | means(covered[own], weights)
        found["precision"] = hits / named if named else np.nan
        found["recall"] = hits / confusion[place].sum()
        found["auc"] = (
            np.nan
            if own.all()
            else sklearn.metrics.roc_auc_score(own, probs[:, place], sample_weight=weights)
        )
        known = by_class[place] if by_class else conformal
        if _is_bad(found, weights[own], level, known.evidence, len(names)):
            short.append(names[place])
    aucs = [found["auc"] for found in parts.values()]
    cure = (
        "Calibrate the model on labelled rows like these."
        if by_class
        else "The level is promised only over all rows together. For sets that hold it within each "
        "class, use --by-class, or by_class=True."
    )
    worst = sorted(short, key=lambda name: parts[name]["coverage"])
    said = [f"{listed([name])} in only {parts[name]['coverage']:.0%} of its rows" for name in worst]
    warning = f"The {100 * level:g}% sets hold the class {_some(said)}. {cure}" if short else None
    table = pd.DataFrame(confusion, names, names)
    return Breakdown("true class", parts, warning, table, float(np.mean(aucs)))


def _of_ranges(scored: Scored, covered: pd.DataFrame, level: float) -> Breakdown:
    points, weights = pd.Series(scored.distribution.point()), scored.weights
    count = min(max(len(points) // _FEWEST_IN_A_RANGE, 1), _RANGES)
    # Equal predictions share a range.
    bands = (points.rank(method="min") - 1) * count // len(points)
    parts, short = dict[str, Scores](), []
    for _, rows in covered.assign(rmse=scored.errors()).groupby(bands):
        name = " to ".join(
            show_score("rmse", end) for end in points[rows.index].agg(["min", "max"])
        )
        name += " " * sum(other.rstrip() == name for other in parts)  # They may round alike.
        found = parts[name] = {"rows": len(rows)} | means(rows, weights)
        found["rmse"] **= 0.5
        if count > 1 and _is_bad(found, weights[rows.index], level, 1e6, count):
            short.append(f"only {found['coverage']:.0%} of the rows predicted at {name.rstrip()}")
    warning = (
        f"The {100 * level:g}% intervals hold {_some(short)}. The level is promised only over all "
        "rows together, so allow more room there, or calibrate on rows like those."
    )
    return Breakdown("prediction", parts, warning if short else None)


def _is_bad(found: Scores, weights: np.ndarray, level: float, evidence: float, parts: int) -> bool:
    coverage = found["coverage"]
    return coverage < level - _SHORT and falls_short(
        coverage, weights, level, evidence, _ALPHA / parts
    )


def _some(phrases: list[str]) -> str:
    more = len(phrases) - _MOST_NAMED
    return ", and ".join(phrases[:_MOST_NAMED]) + f"; {more} more fall short too" * (more > 0)
