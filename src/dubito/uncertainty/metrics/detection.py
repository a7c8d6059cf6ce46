"""Whether uncertainty picks out unknown inputs, and the model's own mistakes."""

from typing import Any

import numpy as np
import scipy

from dubito.errors import check_choice
from dubito.lazy import sklearn
from dubito.uncertainty.dense_prediction import DensePrediction
from dubito.uncertainty.metrics.checks import expect, for_each_target, over_positions, weights_of
from dubito.uncertainty.metrics.scores import errors
from dubito.uncertainty.prediction import Prediction


def auroc(known: Prediction, unknown: Prediction, score: str = "total") -> float:
    """The chance that an unknown input is more uncertain than a known one.

    Parameters
    ----------
    known : Prediction
        For ordinary inputs.
    unknown : Prediction
        For out-of-distribution inputs.
    score : str
        The uncertainty to use: "total", "aleatoric" or "epistemic". That of several targets is
        added up.
    """
    return float(sklearn.metrics.roc_auc_score(*_labelled(known, unknown, score)))


def aupr(known: Prediction, unknown: Prediction, score: str = "total") -> float:
    """The average precision of flagging unknown inputs by their uncertainty.

    Parameters
    ----------
    known : Prediction
        For ordinary inputs.
    unknown : Prediction
        For out-of-distribution inputs.
    score : str
        The uncertainty to use: "total", "aleatoric" or "epistemic". That of several targets is
        added up.
    """
    return float(sklearn.metrics.average_precision_score(*_labelled(known, unknown, score)))


def fpr95(known: Prediction, unknown: Prediction, score: str = "total") -> float:
    """The share of known inputs flagged by the threshold that catches 95% of the unknown.

    Parameters
    ----------
    known : Prediction
        For ordinary inputs.
    unknown : Prediction
        For out-of-distribution inputs.
    score : str
        The uncertainty to use: "total", "aleatoric" or "epistemic". That of several targets is
        added up.
    """
    false, true, _ = sklearn.metrics.roc_curve(
        *_labelled(known, unknown, score), drop_intermediate=False
    )
    return float(false[np.argmax(true >= 0.95)])


@over_positions
def risk_coverage(
    p: Prediction, y: Any, score: str = "total", *, sample_weight: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """The share of rows answered, surest first, and the error rate or squared error among them.

    Rows of equal uncertainty share their errors, so the order of the rows does not matter.

    Parameters
    ----------
    p : Prediction
        A prediction of classes or numbers.
    y : array_like
        The true targets.
    score : str
        The uncertainty to use: "total", "aleatoric" or "epistemic".
    sample_weight : array_like or None
        How many rows each counts for.
    """
    weights, wrong = _surest_first(p, y, score, sample_weight)
    return weights.cumsum() / weights.sum(), (wrong * weights).cumsum() / weights.cumsum()


@for_each_target
def aurc(p: Prediction, y: Any, score: str = "total", *, sample_weight: Any = None) -> float:
    """The area under the risk-coverage curve: the mean risk over all coverages.

    Parameters
    ----------
    p : Prediction
        A prediction of classes or numbers.
    y : array_like
        The true targets.
    score : str
        The uncertainty to use: "total", "aleatoric" or "epistemic".
    sample_weight : array_like or None
        How many rows each counts for.
    """
    weights, wrong = _surest_first(p, y, score, sample_weight)
    answered = weights.cumsum()
    # A row stands for as many as its weight, and their risks add up to a harmonic sum.
    harmonic = scipy.special.digamma(answered + 1) - scipy.special.digamma(answered - weights + 1)
    excess = (wrong * weights).cumsum() - wrong * answered
    return float((wrong @ weights + excess @ harmonic) / answered[-1])


def _surest_first(
    p: Prediction, y: Any, score: str, sample_weight: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' weights and errors."""
    doubts, wrong = _uncertainty(p, score), errors(p, y)
    weights = weights_of(sample_weight, len(p))
    doubts, wrong, weights = (each[weights > 0] for each in (doubts, wrong, weights))
    place = np.unique(doubts, return_inverse=True)[1]
    order = place.argsort(kind="stable")
    shared = np.bincount(place, wrong * weights) / np.bincount(place, weights)
    return weights[order], shared[place[order]]


def _uncertainty(p: Prediction, score: str) -> np.ndarray:
    check_choice("score", score, ["total", "aleatoric", "epistemic"])
    doubts = getattr(expect(p, Prediction), score)
    if isinstance(p, DensePrediction):
        return np.array([own.sum() / max(own.size, 1) for own in doubts])
    return doubts if doubts.ndim == 1 else doubts.sum(1)


def _labelled(known: Prediction, unknown: Prediction, score: str) -> tuple[np.ndarray, np.ndarray]:
    scores = np.concatenate([_uncertainty(known, score), _uncertainty(unknown, score)])
    return np.arange(len(scores)) >= len(known), scores
