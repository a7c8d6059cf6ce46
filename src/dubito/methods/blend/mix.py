"""Mixing unlike models, and calibrating each, by the likelihood of rows they did not train on."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from torch import Tensor

from dubito.calibration.temperature import tilted
from dubito.likelihoods.prediction import (
    ClassPrediction,
    GaussianPrediction,
    Prediction,
    join_members,
)
from dubito.storage.records import Record

LEAST_SHARE = 0.2
"""Of the first model, the networks: the others stay as sure as ever far from the training rows."""

# A normal prior on each free number, centred on equal shares and no correction. With a few
# dozen rows it decides the mix, and with thousands it hardly counts.
_CLASS_PRECISION, _GAUSSIAN_PRECISION = 4.0, 1.0
_MOST_VALUES = 2**16
# Trees all agree on a near copy of a training row, and would put a spike there. So beside the
# networks, no model's variance is below this share of the best model's squared error.
_LEAST_VARIANCE = 1 / 9


@dataclass(frozen=True, eq=False)
class Mix(Record, ABC):
    """Makes one prediction from those of several models."""

    shares: tuple[float, ...]

    added_members = 0

    @abstractmethod
    def __call__(self, parts: Sequence[Prediction]) -> Prediction:
        """The mixture."""


@dataclass(frozen=True, eq=False)
class ClassMix(Mix, kind="class-mix"):
    """A temperature for each model, and one for their mixture. No class falls below `floor`."""

    temperatures: tuple[float, ...]
    temperature: float
    floor: float

    def __call__(self, parts: Sequence[Prediction]) -> Prediction:
        own = cast(list[ClassPrediction], parts)
        each = [
            replace(
                p, member_log_probs=log_softmax(p.member_log_probs / (t * self.temperature), -1)
            )
            for p, t in zip(own, self.temperatures, strict=True)
        ]
        return tilted(join_members(each, self.shares), self.log_probs(_logs(own)))

    def log_probs(self, logs: Tensor) -> np.ndarray:
        """The mixture's, (rows, classes), from each model's, (models, classes, rows)."""
        temperatures, shares = logs.new_tensor([self.temperatures, self.shares])[..., None, None]
        mixed = ((logs / temperatures).log_softmax(1) + shares.log()).logsumexp(0)
        probs = (mixed / self.temperature).softmax(0)
        return (self.floor + (1 - len(probs) * self.floor) * probs).log().T.numpy()


@dataclass(frozen=True, eq=False)
class GaussianMix(Mix, kind="gaussian-mix"):
    """Each model's variances become factor × variance + offset, and at least `floor`.

    One more member, for outliers, has the mixture's mean and `tail_factor` times its variance.
    """

    factors: tuple[float, ...]
    offsets: tuple[float, ...]
    floor: float
    tail_share: float
    tail_factor: float

    added_members = 1

    def __call__(self, parts: Sequence[Prediction]) -> Prediction:
        own = zip(cast(list[GaussianPrediction], parts), self.factors, self.offsets, strict=True)
        each = [
            replace(p, member_variances=(factor * p.member_variances + offset).clip(self.floor))
            for p, factor, offset in own
        ]
        body = join_members(each, self.shares)
        variance, doubt = self.tail_factor * body.total, self.tail_factor * body.epistemic
        weights = np.ones((1, len(body)))
        tail = GaussianPrediction(weights, body.mean[None], variance[None], doubt[None])
        return join_members([body, tail], [1 - self.tail_share, self.tail_share])


def fit_classes(parts: Sequence[Prediction], labels: np.ndarray, rows: int) -> Mix:
    """The best mix of these predictions for `labels`, which number the classes.

    A table of so many `rows` cannot show that mistakes are rarer than one in that many.
    """
    count, logs = len(parts), _logs(cast(list[ClassPrediction], parts))
    floor = 1 / (rows + 2) / logs.shape[1]
    most = max(_MOST_VALUES // logs.shape[1], 200)
    logs, labels = logs[..., :most].contiguous(), labels[:most]

    def mix(free: np.ndarray) -> ClassMix:
        *each, whole = np.exp(free[count:]).tolist()
        return ClassMix(_shares(free[:count]), tuple(each), whole, floor)

    def log_prob(free: np.ndarray) -> np.ndarray:
        return mix(free).log_probs(logs)[np.arange(len(labels)), labels]

    return mix(_best(log_prob, 2 * count + 1, _CLASS_PRECISION))


def fit_numbers(parts: Sequence[Prediction], y: np.ndarray, floor: float) -> Mix:
    """The best mix of these predictions for the numbers `y`, with no variance below `floor`."""
    count, own = len(parts), cast(list[GaussianPrediction], parts)
    error = max(min(float(np.mean((p.mean - y) ** 2)) for p in own), floor)
    claimed = np.array([p.member_variances.mean() for p in own])
    least = _LEAST_VARIANCE * (np.arange(count) > 0)

    def mix(free: np.ndarray) -> Mix:
        shares, factors, offsets = free[:-2].reshape(3, count)
        return GaussianMix(
            _shares(shares),
            tuple((error / claimed * np.exp(factors)).tolist()),
            tuple((error * (least + np.exp(offsets - 2))).tolist()),
            floor,
            float(expit(free[-2] - 3)),
            1 + math.exp(free[-1] + 1.5),
        )

    return mix(_best(lambda free: mix(free)(parts).log_prob(y), 3 * count + 2, _GAUSSIAN_PRECISION))


def variance_floor(y: np.ndarray) -> float:
    """step² / 2π, the step being the median distance from a target to the next other value.

    No density then passes 1 / step, so on a target of whole numbers a spike cannot claim more
    than certainty. For a target that varies smoothly it is close to 0.
    """
    values, places = np.unique(y, return_inverse=True)
    if len(values) == 1:
        return 0.0
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    return float(np.median(np.minimum(gaps[:-1], gaps[1:])[places])) ** 2 / math.tau


def _shares(free: np.ndarray) -> tuple[float, ...]:
    shares = (1 - LEAST_SHARE) * softmax(free)
    shares[0] += LEAST_SHARE
    return tuple(shares.tolist())


def _logs(parts: Sequence[ClassPrediction]) -> Tensor:
    # With classes on the middle axis, softmax is vectorised over rows however few they are.
    return torch.from_numpy(np.stack([p._log_mix(p.member_log_probs).T for p in parts]))


def _best(log_prob: Callable[[np.ndarray], np.ndarray], size: int, precision: float) -> np.ndarray:
    """The likeliest `size` free numbers, under the prior."""
    # Measured from the start, the loss and so the tolerance do not depend on the target's units.
    start = log_prob(np.zeros(size))

    def loss(free: np.ndarray) -> float:
        return (precision / 2 * free @ free - (log_prob(free) - start).sum()) / len(start)

    options = {"maxiter": 60, "ftol": 1e-6, "eps": 1e-6}
    return minimize(loss, np.zeros(size), bounds=[(-12, 12)] * size, options=options).x
