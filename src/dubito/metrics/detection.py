"""Whether uncertainty picks out unknown inputs, and the model's own mistakes."""

from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from dubito.errors import check_choice
from dubito.likelihoods.prediction import Prediction
from dubito.metrics.checks import expect
from dubito.metrics.scores import errors


def auroc(known: Prediction, unknown: Prediction, score: str = "total") -> float:
    """The chance that an unknown input is more uncertain than a known one.

    `score` is the uncertainty to use: "total", "aleatoric" or "epistemic".
    """
    return float(roc_auc_score(*_labelled(known, unknown, score)))


def aupr(known: Prediction, unknown: Prediction, score: str = "total") -> float:
    """The average precision of flagging unknown inputs by their uncertainty."""
    return float(average_precision_score(*_labelled(known, unknown, score)))


def fpr95(known: Prediction, unknown: Prediction, score: str = "total") -> float:
    """The share of known inputs flagged by the threshold that catches 95% of the unknown."""
    false, true, _ = roc_curve(*_labelled(known, unknown, score), drop_intermediate=False)
    return float(false[np.argmax(true >= 0.95)])


def risk_coverage(p: Prediction, y: Any, score: str = "total") -> tuple[np.ndarray, np.ndarray]:
    """The share of rows answered, surest first, and the error rate or squared error among them.

    Rows of equal uncertainty share their errors, so the order of the rows does not matter.
    """
    _, place, counts = np.unique(_uncertainty(p, score), return_inverse=True, return_counts=True)
    ordered = np.repeat(np.bincount(place, errors(p, y)) / counts, counts)
    answered = np.arange(1, len(p) + 1)
    return answered / len(p), ordered.cumsum() / answered


def aurc(p: Prediction, y: Any, score: str = "total") -> float:
    """The area under the risk-coverage curve: the mean risk over all coverages."""
    return float(risk_coverage(p, y, score)[1].mean())


def _uncertainty(p: Prediction, score: str) -> np.ndarray:
    check_choice("score", score, ["total", "aleatoric", "epistemic"])
    return getattr(expect(p, Prediction), score)


def _labelled(known: Prediction, unknown: Prediction, score: str) -> tuple[np.ndarray, np.ndarray]:
    scores = np.concatenate([_uncertainty(known, score), _uncertainty(unknown, score)])
    return np.arange(len(scores)) >= len(known), scores
