"""Weighing models against each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from dubito.core.fitted import Fitted, Pool, WithDetails


def convex_weights(log_probs: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """The mixture of models with the lowest loss, from their (models, rows) log probabilities.

    `counts` are the rows' own weights.
    """
    likelihoods = _relative(log_probs)

    # Adding Σw to the loss makes its minimum over w ≥ 0 sum to one, so bounds are enough.
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = weights @ likelihoods + 1e-100
        value = weights.sum() - np.average(np.log(mixed), weights=counts)
        return value, 1 - np.average(likelihoods / mixed, 1, counts)

    count = len(likelihoods)
    found = scipy.optimize.minimize(
        loss, np.full(count, 1 / count), jac=True, bounds=[(1e-9, None)] * count, tol=1e-12
    )
    weights = np.where(found.x > 1e-6, found.x, 0)
    return weights / weights.sum()


def greedy_weights(
    log_probs: np.ndarray, picks: int, counts: np.ndarray | None = None
) -> np.ndarray:
    """Add, with replacement, the model that most lowers the loss; keep the best bag on the way."""
    likelihoods = _relative(log_probs)
    picked, bags = np.zeros(len(likelihoods)), []
    for size in range(1, picks + 1):
        losses = -np.average(np.log((picked @ likelihoods + likelihoods) / size), 1, counts)
        picked[losses.argmin()] += 1
        bags.append((losses.min(), picked / size))
    return min(bags, key=lambda bag: bag[0])[1]


def weighted_pool(
    models: Sequence[Fitted | None], weights: Any, notes: dict[str, Any] | None = None
) -> Fitted:
    """The mixture of the models that have weight. Its details give every model's weight."""
    shares = np.asarray(weights, dtype=float) / np.sum(weights)
    kept = [(m, float(share)) for m, share in zip(models, shares, strict=True) if m and share]
    return WithDetails(Pool(*zip(*kept, strict=True)), {**(notes or {}), "weights": shares})


def _relative(log_probs: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(log_probs - log_probs.max(0), -200))
