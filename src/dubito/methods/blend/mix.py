"""Mixing unlike models, and calibrating each, by the likelihood of rows they did not train on."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.arrays import doubles
from dubito.calibration.counting import evidence
from dubito.likelihoods.categorical import ClassMixture
from dubito.likelihoods.distribution import Distribution, join_members
from dubito.likelihoods.gaussian import NormalMixture
from dubito.likelihoods.scored import Scored
from dubito.process import one_blas_thread
from dubito.storage.records import Record

LEAST_SHARE = 0.2
"""Of the first model, the networks: the others stay as sure as ever far from the training rows."""

# A normal prior on each free number, centred on equal shares and no correction. With a few
# dozen rows it decides the mix, and with thousands it hardly counts.
_CLASS_PRECISION, _GAUSSIAN_PRECISION = 4.0, 1.0
_MOST_VALUES = 2**16
ITERATIONS = 60
# Trees all agree on a near copy of a training row, and would put a spike there. So beside the
# networks, no model's variance is below this share of the best model's squared error.
LEAST_VARIANCE = 1 / 9


@dataclass(frozen=True, eq=False)
class Mix(Record, ABC):
    """Makes one prediction from those of several models."""

    shares: tuple[float, ...]

    added_members = 0

    @abstractmethod
    def __call__(self, parts: Sequence[Any]) -> Distribution:
        """The mixture."""


@dataclass(frozen=True, eq=False)
class ClassMix(Mix, kind="class-mix"):
    """A temperature for each model, and one for their mixture. No class falls below `floor`."""

    temperatures: tuple[float, ...]
    temperature: float
    floor: float

    def __call__(self, parts: Sequence[ClassMixture]) -> Distribution:
        pairs = zip(parts, self.temperatures, strict=True)
        each = [part.with_members_tempered(t * self.temperature) for part, t in pairs]
        return join_members(each, self.shares).matched_to(self.log_probs(_logs(parts)))

    def log_probs(self, logs: Tensor) -> Tensor:
        """The mixture's, (rows, classes), from each model's, (models, classes, rows)."""
        temperatures, shares = (
            doubles(each)[:, None, None] for each in (self.temperatures, self.shares)
        )
        mixed = ((logs / temperatures).log_softmax(1) + shares.log()).logsumexp(0)
        probs = (mixed / self.temperature).softmax(0)
        return (self.floor + (1 - int(probs.shape[0]) * self.floor) * probs).log().T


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

    def __call__(self, parts: Sequence[NormalMixture]) -> Distribution:
        each = [
            replace(part, variances=(factor * part.variances + offset).clamp(min=self.floor))
            for part, factor, offset in zip(parts, self.factors, self.offsets, strict=True)
        ]
        body = join_members(each, self.shares)
        aleatoric, epistemic = (self.tail_factor * values[None] for values in body.uncertainty())
        tail = NormalMixture(torch.ones_like(aleatoric), body.mean[None], aleatoric).with_epistemic(
            epistemic
        )
        return join_members([body, tail], [1 - self.tail_share, self.tail_share])


def fit_classes(parts: Sequence[ClassMixture], tested: Scored, rows: int) -> Mix:
    """The best mix of these predictions for the `tested` rows.

    A table of so many `rows` cannot show that mistakes are rarer than one in that many.
    """
    count, logs = len(parts), _logs(parts)
    floor = 1 / (rows + 2) / logs.shape[1]
    most = max(_MOST_VALUES // logs.shape[1], 200)
    logs, labels = logs[..., :most].contiguous(), tested.targets[:most]

    def mix(free: np.ndarray) -> ClassMix:
        *each, whole = np.exp(free[count:]).tolist()
        return ClassMix(_shares(free[:count]), tuple(each), whole, floor)

    def log_prob(free: np.ndarray) -> np.ndarray:
        return mix(free).log_probs(logs).gather(1, labels[:, None])[:, 0].numpy()

    return mix(_best(log_prob, 2 * count + 1, _CLASS_PRECISION, evidence(tested)[:most]))


def fit_numbers(parts: Sequence[NormalMixture], tested: Scored, floor: float) -> Mix:
    """The best mix of these predictions for the `tested` rows, with no variance below `floor`."""
    count, y, weights = len(parts), tested.targets, evidence(tested)
    error = max(
        min(float(np.average(part.errors(y), weights=tested.weight)) for part in parts), floor
    )
    claimed = np.array([float(part.variances.mean()) for part in parts])
    least = LEAST_VARIANCE * (np.arange(count) > 0)

    def mix(free: np.ndarray) -> Mix:
        shares, factors, offsets = free[:-2].reshape(3, count)
        return GaussianMix(
            _shares(shares),
            tuple((error / claimed * np.exp(factors)).tolist()),
            tuple((error * (least + np.exp(offsets - 2))).tolist()),
            floor,
            float(scipy.special.expit(free[-2] - 3)),
            1 + math.exp(free[-1] + 1.5),
        )

    def log_prob(free: np.ndarray) -> np.ndarray:
        return mix(free)(parts).log_prob(y).numpy()

    return mix(_best(log_prob, 3 * count + 2, _GAUSSIAN_PRECISION, weights))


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
    shares = (1 - LEAST_SHARE) * scipy.special.softmax(free)
    shares[0] += LEAST_SHARE
    return tuple(shares.tolist())


def _logs(parts: Sequence[ClassMixture]) -> Tensor:
    # With classes on the middle axis, softmax is vectorised over rows however few they are.
    return torch.stack([part.log_probs.T for part in parts])


def _best(
    log_prob: Callable[[np.ndarray], np.ndarray], size: int, precision: float, weights: np.ndarray
) -> np.ndarray:
    """The likeliest `size` free numbers, under the prior."""
    # Measured from the start, the loss and so the tolerance do not depend on the target's units.
    start = log_prob(np.zeros(size))

    def loss(free: np.ndarray) -> float:
        return (
            precision / 2 * free @ free - ((log_prob(free) - start) * weights).sum()
        ) / weights.sum()

    options = {"maxiter": ITERATIONS, "ftol": 1e-6, "eps": 1e-6}
    with one_blas_thread():
        return scipy.optimize.minimize(
            loss, np.zeros(size), bounds=[(-12, 12)] * size, options=options
        ).x
