"""Whether stated confidence matches how often the prediction is right."""

from typing import Any, NamedTuple

import numpy as np

from dubito.errors import check_choice, check_count, check_number
from dubito.likelihoods.categorical import ClassPrediction
from dubito.likelihoods.prediction import Prediction
from dubito.likelihoods.regression import RegressionPrediction
from dubito.metrics.checks import expect
from dubito.metrics.scores import errors


class Reliability(NamedTuple):
    """For each bin: mean confidence, accuracy and rows. An empty bin has NaN, NaN and 0."""

    confidence: np.ndarray
    accuracy: np.ndarray
    rows: np.ndarray


def reliability(p: Prediction, y: Any, bins: int = 20, binning: str = "width") -> Reliability:
    """Rows binned by the top class's probability, in bins of equal "width" or equal "count".

    Bins are (lower, upper]. Rows of equal confidence always share one.
    """
    p = expect(p, ClassPrediction)
    check_count("bins", bins)
    check_choice("binning", binning, ["width", "count"])
    confidence = p.confidence
    if binning == "width":
        uppers = np.arange(1, bins) / bins
    else:
        uppers = np.sort(confidence)[-(-np.arange(1, bins) * len(p) // bins) - 1]
    # The slack keeps a confidence on an edge from being rounded into the next bin.
    place = np.searchsorted(uppers + 1e-12, confidence)
    rows = np.bincount(place, minlength=bins)
    means = [
        np.divide(np.bincount(place, values, bins), rows, out=np.full(bins, np.nan), where=rows > 0)
        for values in (confidence, 1 - errors(p, y))
    ]
    return Reliability(means[0], means[1], rows)


def ece(p: Prediction, y: Any, bins: int = 20, binning: str = "width") -> float:
    """Expected calibration error: the gap between accuracy and confidence, averaged over bins."""
    confidence, accuracy, rows = reliability(p, y, bins, binning)
    return float(np.nansum(rows * abs(accuracy - confidence)) / rows.sum())


def coverage(p: Prediction, y: Any, level: float = 0.9) -> float:
    """The share of targets inside the mixture's central interval."""
    check_number("level", level, 0, 1, "()")
    return float((abs(expect(p, RegressionPrediction).cdf(y) - 0.5) <= level / 2).mean())


def interval_width(p: Prediction, level: float = 0.9) -> float:
    """The mean width of the mixture's central interval."""
    lower, upper = expect(p, RegressionPrediction).interval(level)
    return float((upper - lower).mean())


def quantile_curve(p: Prediction, y: Any, bins: int = 20) -> tuple[np.ndarray, np.ndarray]:
    """Quantile levels from 0 to 1, and the share of targets at or below each predicted quantile."""
    check_count("bins", bins)
    levels = np.linspace(0, 1, bins + 1)
    ranks = np.sort(expect(p, RegressionPrediction).cdf(y).clip(1e-300, 1))
    return levels, np.searchsorted(ranks, levels, side="right") / len(p)
