"""The data behind the figures that are drawn differently for classes and for numbers."""

from typing import Any, Protocol

import numpy as np
import pandas as pd

from dubito import metrics
from dubito.uncertainty.metrics.calibration import inside, ranks
from dubito.uncertainty.prediction import (
    ClassPrediction,
    Prediction,
    RegressionPrediction,
    distribution_of,
)

_FEWEST_IN_A_BIN = 10


class Figures(Protocol):
    """One task's. Every result is plain arrays or JSON."""

    def spread(self, p: Any) -> tuple[np.ndarray, float]:
        """Each row's uncertainty, and where a histogram of it ends."""

    def verdicts(self, p: Any, y: Any) -> tuple[list[str], np.ndarray]:
        """How sure each answer is, in words, and whether it is wrong. `y` may be None."""

    def calibration_detail(self, p: Any, y: Any, gated: bool, weight: Any) -> dict[str, Any]:
        """For a study's cell, in a form that can be pooled over seeds."""

    def calibration_curve(self, p: Any, y: Any, weight: Any) -> tuple[np.ndarray, np.ndarray]:
        """For one model: x and y, which honesty puts on the diagonal."""

    def surprise(self, p: Any, y: Any) -> np.ndarray:
        """Each target's probability, or that of one as far out: the lower, the stranger."""

    def surprises_by_chance(self, p: Any, limits: np.ndarray) -> np.ndarray:
        """How many rows the model itself expects at or under each of these."""

    def typical_error(self, mean_error: Any) -> Any:
        """A mean of `errors`, in the units that a figure shows."""


class _ForClasses:
    def spread(self, p: ClassPrediction) -> tuple[np.ndarray, float]:
        return p.total, np.log(len(p.classes))

    def verdicts(self, p: ClassPrediction, y: Any) -> tuple[list[str], np.ndarray]:
        sureness = [f"{confidence:.0%}" for confidence in p.confidence]
        return sureness, np.ones(len(p), bool) if y is None else p.point != y

    def calibration_detail(
        self, p: ClassPrediction, y: Any, gated: bool, weight: Any
    ) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if gated:
            labels = pd.Series(distribution_of(p).targets(y).numpy())
            shares = pd.DataFrame(p.weights.T).groupby(labels).mean()
            found["load"] = {
                "classes": [*map(as_text, p.classes[shares.index])],
                "shares": shares.T.to_numpy().tolist(),
            }
        confidence, accuracy, rows = metrics.reliability(p, y, bins=10, sample_weight=weight)
        sums = np.nan_to_num([rows, confidence * rows, accuracy * rows])
        return found | {"reliability": sums.tolist()}

    def calibration_curve(
        self, p: ClassPrediction, y: Any, weight: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        confidence, accuracy, rows = metrics.reliability(p, y, bins=10, sample_weight=weight)
        full = rows >= min(_FEWEST_IN_A_BIN, rows.max())
        return confidence[full], accuracy[full]

    def surprise(self, p: ClassPrediction, y: Any) -> np.ndarray:
        return np.exp(p.log_prob(y))

    def surprises_by_chance(self, p: ClassPrediction, limits: np.ndarray) -> np.ndarray:
        rising = np.sort(p.probs, None)
        return np.append(0, rising.cumsum())[rising.searchsorted(limits * (1 + 1e-9), "right")]

    def typical_error(self, mean_error: Any) -> Any:
        return mean_error


class _ForNumbers:
    def spread(self, p: RegressionPrediction) -> tuple[np.ndarray, float]:
        return p.std, np.quantile(p.std, 0.99)

    def verdicts(self, p: RegressionPrediction, y: Any) -> tuple[list[str], np.ndarray]:
        sureness = [
            " to ".join(map(str, map(as_text, ends))) for ends in zip(*p.interval(0.9), strict=True)
        ]
        return sureness, np.zeros(len(p), bool) if y is None else ~inside(p, y, 0.9)

    def calibration_detail(
        self, p: RegressionPrediction, y: Any, gated: bool, weight: Any
    ) -> dict[str, Any]:
        return {"quantiles": self.calibration_curve(p, y, weight)[1].tolist()}

    def calibration_curve(
        self, p: RegressionPrediction, y: Any, weight: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        return metrics.quantile_curve(p, y, sample_weight=weight)

    def surprise(self, p: RegressionPrediction, y: Any) -> np.ndarray:
        below, up_to = ranks(p, y)
        return 2 * np.minimum(up_to, 1 - below)

    def surprises_by_chance(self, p: RegressionPrediction, limits: np.ndarray) -> np.ndarray:
        return len(p) * limits

    def typical_error(self, mean_error: Any) -> Any:
        return mean_error**0.5


_FIGURES: dict[str, Figures] = {"classification": _ForClasses(), "regression": _ForNumbers()}


def figures_for(p: Prediction) -> Figures:
    """Those of a prediction's task."""
    return _FIGURES[distribution_of(p).task]


def as_text(value: Any) -> str | None:
    """A label or a number, as a report shows it."""
    if value is None:
        return None
    if not isinstance(value, float | np.floating):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(float(value)) < 1e12 else f"{value:.4g}"
