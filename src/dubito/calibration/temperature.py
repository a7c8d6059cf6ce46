"""Making a prediction surer or less sure, without changing its answer."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp

from dubito.likelihoods.prediction import ClassPrediction, GaussianPrediction, Prediction

P = TypeVar("P", bound=Prediction)

_LOG_RANGE = (-7.0, 14.0)


def tempered(p: P, temperature: float | np.ndarray) -> P:
    """The mixture's log probabilities divided by T, or its variance multiplied by T.

    T is one number or one for each row. The members follow, so the two kinds of uncertainty
    still add up.
    """
    t = np.broadcast_to(temperature, len(p))
    if isinstance(p, ClassPrediction):
        target = log_softmax(p._log_mix(p.member_log_probs) / t[:, None], -1)
        each = log_softmax(p.member_log_probs / t[:, None], -1)
        return tilted(replace(p, member_log_probs=each), target)  # type: ignore[return-value]
    assert isinstance(p, GaussianPrediction)
    return replace(
        p,
        member_means=p.mean + (p.member_means - p.mean) * np.sqrt(t),
        member_variances=p.member_variances * t,
        _doubts=None if p._doubts is None else p._doubts * t,
    )


def tilted(p: ClassPrediction, target: np.ndarray) -> ClassPrediction:
    """Reweight the classes within every member, so that the mixture has these log probabilities."""
    pooled = p._log_mix(p.member_log_probs)
    joint = p.member_log_probs + (target - np.where(np.isfinite(pooled), pooled, 0))
    gains = logsumexp(joint, -1)
    # A member without weight may gain any amount.
    weights = p.weights * np.exp(np.where(p.weights > 0, gains, 0))
    return replace(p, weights=weights, member_log_probs=joint - gains[..., None])


def best_temperature(p: Prediction, y: np.ndarray) -> float:
    """The T with the lowest negative log likelihood of these targets."""
    if isinstance(p, ClassPrediction):
        logs = np.maximum(p._log_mix(p.member_log_probs), -1e4)
        targets = np.eye(len(p.classes))[p._targets(y)]
        if (p.point == p.classes[p._targets(y)]).all():
            # Without a mistake T would fall to 0, so Platt's rule allows for one in n + 2 rows.
            targets += (1 - targets * len(p.classes)) / (len(p.classes) - 1) / (len(p) + 2)

        def loss(log_t: float) -> float:
            return -(targets * log_softmax(logs / np.exp(log_t), -1)).sum()
    else:

        def loss(log_t: float) -> float:
            return -tempered(p, np.exp(log_t)).log_prob(y).sum()

    # A mixture's loss may have several dips, so a coarse grid finds the deepest first.
    start = min(np.arange(*_LOG_RANGE), key=loss)
    found = minimize_scalar(loss, bounds=(start - 1, start + 1), options={"xatol": 1e-7})
    return float(np.exp(found.x))
