"""Accuracy, proper scores and the members' diversity."""

from typing import Any

import numpy as np
from scipy.special import erf

from dubito.likelihoods.prediction import ClassPrediction, GaussianPrediction, Prediction
from dubito.metrics.checks import expect


def errors(p: Prediction, y: Any) -> np.ndarray:
    """(rows,): 1 for a wrong class and 0 for the right one, or the squared error of the mean."""
    if isinstance(p, GaussianPrediction):
        return (p.mean - p._targets(y)) ** 2
    p = expect(p, ClassPrediction)
    return (p.probs.argmax(-1) != p._targets(y)).astype(float)


def nll(p: Prediction, y: Any) -> float:
    """The mean negative log probability, or density, that the mixture gives the targets; nats."""
    return float(-expect(p, Prediction).log_prob(y).mean())


def accuracy(p: Prediction, y: Any) -> float:
    """The share of rows whose likeliest class is right."""
    return float((errors(expect(p, ClassPrediction), y) == 0).mean())


def brier(p: Prediction, y: Any) -> float:
    """The mean squared distance from the probabilities to the one-hot label; 0 to 2."""
    p = expect(p, ClassPrediction)
    gaps = p.probs.copy()
    gaps[np.arange(len(p)), p._targets(y)] -= 1
    return float((gaps**2).sum(-1).mean())


def disagreement(p: Prediction) -> float:
    """The share of rows on which two members pick different classes, averaged over pairs.

    Weights are ignored. One member gives 0.
    """
    p = expect(p, ClassPrediction)
    point_outputs = p.member_log_probs.argmax(-1)
    pairs = p.members * (p.members - 1) / 2
    differing = sum((point_outputs[:index] != own).sum() for index, own in enumerate(point_outputs))
    return float(differing / (pairs * len(p))) if pairs else 0.0


def oracle_accuracy(p: Prediction, y: Any) -> float:
    """The accuracy if each row went to the member with the lowest loss on it."""
    p = expect(p, ClassPrediction)
    chosen = p.member_log_probs[p.member_log_prob(y).argmax(0), np.arange(len(p))]
    return float((chosen.argmax(-1) == p._targets(y)).mean())


def rmse(p: Prediction, y: Any) -> float:
    """The root mean squared error of the mixture's mean."""
    return float(np.sqrt(errors(expect(p, GaussianPrediction), y).mean()))


def crps(p: Prediction, y: Any) -> float:
    """The continuous ranked probability score of the mixture, in the target's units.

    It is E|X − y| − ½·E|X − X′|, which has a closed form for a mixture of normals.
    """
    p = expect(p, GaussianPrediction)
    means, variances = p.member_means, p.member_variances
    score = (p.weights * _mean_absolute(means - p._targets(y), variances)).sum(0)
    for weight, mean, variance in zip(p.weights, means, variances, strict=True):
        spread = _mean_absolute(means - mean, variances + variance)
        score -= 0.5 * weight * (p.weights * spread).sum(0)
    return float(score.mean())


def _mean_absolute(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """E|X| for X ~ N(mean, variance)."""
    z = mean / np.sqrt(2 * variance)
    return mean * erf(z) + np.sqrt(2 * variance / np.pi) * np.exp(-(z**2))
