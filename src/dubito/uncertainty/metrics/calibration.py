"""Whether stated confidence matches how often the prediction is right."""

from typing import Any, NamedTuple

import numpy as np

from dubito.errors import check_choice, check_count
from dubito.uncertainty.distribution import in_parts
from dubito.uncertainty.metrics.checks import (
    expect,
    for_each_target,
    mean,
    over_positions,
    weights_of,
)
from dubito.uncertainty.metrics.scores import errors
from dubito.uncertainty.prediction import (
    ClassPrediction,
    Prediction,
    RegressionPrediction,
    SeveralPredictions,
    distribution_of,
)


class Reliability(NamedTuple):
    """For each bin: mean confidence, accuracy and rows. An empty bin has NaN, NaN and 0."""

    confidence: np.ndarray
    accuracy: np.ndarray
    rows: np.ndarray


@over_positions
def reliability(
    p: Prediction, y: Any, bins: int = 20, binning: str = "width", *, sample_weight: Any = None
) -> Reliability:
    """Rows binned by the top class's probability, in bins of equal "width" or equal "count".

    Bins are (lower, upper]. Rows of equal confidence always share one.

    Parameters
    ----------
    p : Prediction
        A prediction of classes.
    y : array_like
        The true targets.
    bins : int
        How many bins of confidence there are.
    binning : str
        "width" for bins of equal width, or "count" for equal numbers of rows.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    p = expect(p, ClassPrediction)
    check_count("bins", bins)
    check_choice("binning", binning, ["width", "count"])
    confidence, weights = p.confidence, weights_of(sample_weight, len(p))
    if binning == "width":
        uppers = np.arange(1, bins) / bins
    else:
        order = confidence.argsort()
        sums = weights[order].cumsum()
        uppers = confidence[order[sums.searchsorted(np.arange(1, bins) * sums[-1] / bins)]]
    # The slack keeps a confidence on an edge from being rounded into the next bin.
    place = np.searchsorted(uppers + 1e-12, confidence)
    rows = np.bincount(place, None if sample_weight is None else weights, bins)
    means = [
        np.divide(
            np.bincount(place, values * weights, bins),
            rows,
            out=np.full(bins, np.nan),
            where=rows > 0,
        )
        for values in (confidence, 1 - errors(p, y))
    ]
    return Reliability(means[0], means[1], rows)


@for_each_target
def ece(
    p: Prediction, y: Any, bins: int = 20, binning: str = "width", *, sample_weight: Any = None
) -> float:
    """Expected calibration error: the gap between accuracy and confidence, averaged over bins.

    Parameters
    ----------
    p : Prediction
        A prediction of classes.
    y : array_like
        The true targets.
    bins : int
        How many bins of confidence there are.
    binning : str
        "width" for bins of equal width, or "count" for equal numbers of rows.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    confidence, accuracy, rows = reliability(p, y, bins, binning, sample_weight=sample_weight)
    return float(np.nansum(rows * abs(accuracy - confidence)) / rows.sum())


@for_each_target
def coverage(p: Prediction, y: Any, level: float = 0.9, *, sample_weight: Any = None) -> float:
    """The share of targets inside the central interval.

    Parameters
    ----------
    p : Prediction
        A prediction of numbers.
    y : array_like
        The true targets.
    level : float
        The probability that the interval holds, between 0 and 1.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    return mean(inside(p, y, level), sample_weight)


def inside(p: Prediction, y: Any, level: float) -> np.ndarray:
    """(rows,): whether the central interval holds each target."""
    lower, upper = expect(p, RegressionPrediction).interval(level)
    targets = distribution_of(p).targets(y).numpy()
    return (lower <= targets) & (targets <= upper)


def interval_width(p: Prediction, level: float = 0.9, *, sample_weight: Any = None) -> float:
    """The mean width of the central interval.

    Parameters
    ----------
    p : Prediction
        A prediction of numbers.
    level : float
        The probability that the interval holds, between 0 and 1.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    numbers = p if isinstance(p, SeveralPredictions) else expect(p, RegressionPrediction)
    lower, upper = numbers.interval(level)
    return mean(upper - lower, sample_weight)


@over_positions
def quantile_curve(
    p: Prediction, y: Any, bins: int = 20, *, sample_weight: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Quantile levels from 0 to 1, and the share of targets at or below each predicted quantile.

    A target that has a probability of its own, as a count does, is spread evenly over the levels
    that it takes up (Czado, Gneiting and Held 2009), so an honest model is on the diagonal.

    Parameters
    ----------
    p : Prediction
        A prediction of numbers.
    y : array_like
        The true targets.
    bins : int
        How many even steps the levels take, so that there are `bins` + 1 of them.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    check_count("bins", bins)
    levels = np.linspace(0, 1, bins + 1)
    below, up_to = ranks(p, y).clip(1e-300, 1)

    def share(level: float) -> float:
        part = ((level - below) / (up_to - below).clip(1e-300)).clip(0, 1)
        return mean(np.where(up_to <= level, 1, part), sample_weight)

    return levels, np.array([*map(share, levels)])


def ranks(p: Prediction, y: Any) -> np.ndarray:
    """(2, rows): the probability of a value below each target, and of one up to it."""
    p = expect(p, RegressionPrediction)
    below = in_parts(distribution_of(p), lambda part, y: part.predictive.cdf_below(y), y)
    return np.stack([below, p.cdf(y)])
