"""Scores for a `Prediction`, whether dubito made it or another tool did.

With several targets, a score is their mean.

>>> from dubito import Prediction, metrics
>>> p = Prediction.from_probs([[0.1, 0.9], [0.1, 0.9]])
>>> round(metrics.nll(p, [1, 1]), 4)
0.1054
"""

from dubito.uncertainty.metrics.calibration import (
    coverage,
    ece,
    interval_width,
    quantile_curve,
    reliability,
)
from dubito.uncertainty.metrics.detection import aupr, aurc, auroc, fpr95, risk_coverage
from dubito.uncertainty.metrics.ranking import mean_rank
from dubito.uncertainty.metrics.scores import (
    accuracy,
    brier,
    crps,
    disagreement,
    nll,
    oracle_accuracy,
    rmse,
)

__all__ = [
    "accuracy",
    "aupr",
    "aurc",
    "auroc",
    "brier",
    "coverage",
    "crps",
    "disagreement",
    "ece",
    "fpr95",
    "interval_width",
    "mean_rank",
    "nll",
    "oracle_accuracy",
    "quantile_curve",
    "reliability",
    "risk_coverage",
    "rmse",
]
