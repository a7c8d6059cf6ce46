"""Weighing models against each other."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize

from dubito.core.data import Data
from dubito.core.fitted import Fitted, Pool, WithDetails
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.errors import DubitoError
from dubito.likelihoods.prediction import Prediction


def per_member(plan: Plan, data: Data, who: str) -> Iterator[tuple[Plan, Data]]:
    """A plan of its own for each member, with that member's rows."""
    if plan.penalty:
        raise DubitoError(f"A diversity penalty cannot go round {who}. Put it inside.")
    data = replace(data, reserved=True)
    for index in range(len(plan.seeds)):
        alone = plan.only(torch.tensor([index]))
        if alone.samples is None:
            yield alone, data
        else:
            yield restricted(replace(alone, samples=None), data, alone.samples[0].sort().values)


def restricted(plan: Plan, data: Data, index: torch.Tensor) -> tuple[Plan, Data]:
    """The plan and the data with only the training rows at these ascending positions."""
    weights = None if plan.row_weights is None else plan.row_weights[:, index]
    return replace(plan, row_weights=weights), replace(data, train=data.train.take(index))


def each_row(
    score: Callable[[Prediction, np.ndarray], np.ndarray], fitted: Fitted, rows: Rows, plan: Plan
) -> np.ndarray:
    """(rows,): a score of the model's prediction for every row."""
    device, decode = plan.runtime.device, plan.likelihood.decode
    return np.concatenate(
        [score(fitted.predict(x.to(device)), decode(y)) for x, y in rows.chunks(2048)]
    )


def convex_weights(log_probs: np.ndarray) -> np.ndarray:
    """The mixture of models with the lowest loss, from their (models, rows) log probabilities."""
    likelihoods = _relative(log_probs)

    # Adding Σw to the loss makes its minimum over w ≥ 0 sum to one, so bounds are enough.
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = weights @ likelihoods + 1e-100
        return weights.sum() - np.log(mixed).mean(), 1 - (likelihoods / mixed).mean(1)

    count = len(likelihoods)
    found = minimize(
        loss, np.full(count, 1 / count), jac=True, bounds=[(1e-9, None)] * count, tol=1e-12
    )
    weights = np.where(found.x > 1e-6, found.x, 0)
    return weights / weights.sum()


def greedy_weights(log_probs: np.ndarray, picks: int) -> np.ndarray:
    """Add, with replacement, the model that most lowers the loss; keep the best bag on the way."""
    likelihoods = _relative(log_probs)
    counts, bags = np.zeros(len(likelihoods)), []
    for size in range(1, picks + 1):
        losses = -np.log((counts @ likelihoods + likelihoods) / size).mean(1)
        counts[losses.argmin()] += 1
        bags.append((losses.min(), counts / size))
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
