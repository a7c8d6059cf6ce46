"""Mixing unlike models, and calibrating each, by the likelihood of rows they did not train on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import doubles
from dubito.methods.minimising import minimise
from dubito.process import one_blas_thread
from dubito.storage.records import Record
from dubito.uncertainty.calibration.counting import evidence
from dubito.uncertainty.distribution import Distribution, join_members
from dubito.uncertainty.likelihoods.categorical import ClassMixture
from dubito.uncertainty.likelihoods.normal_mixture import NormalMixture
from dubito.uncertainty.scored import Scored

M = TypeVar("M", bound="Mix")

LEAST_SHARE = 0.2
"""Of the first model, the networks: the others stay as sure as ever far from the training rows."""

# A normal prior on each free number, centred on equal shares and no correction. With a few
# dozen rows it decides the mix, and with thousands it hardly counts.
_CLASS_PRECISION = 4.0
_MOST_ROWS, _MOST_VALUES, _ITERATIONS = 3000, 2**16, 40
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
class ClassMix(Mix, kind="class-mix", holds_rows=False):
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
            torch.as_tensor(each, dtype=torch.float64)[:, None, None]
            for each in (self.temperatures, self.shares)
        )
        mixed = ((logs / temperatures).log_softmax(1) + shares.log()).logsumexp(0)
        probs = (mixed / self.temperature).softmax(0)
        return (self.floor + (1 - int(probs.shape[0]) * self.floor) * probs).log().T


@dataclass(frozen=True, eq=False)
class GaussianMix(Mix, kind="gaussian-mix", holds_rows=False):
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
    count, classes = len(parts), len(parts[0].classes)
    floor = 1 / (rows + 2) / classes

    def mix(free: Tensor) -> ClassMix:
        fields: Any = shares_from(free[:count]), free[count:-1].exp(), free[-1].exp(), floor
        return ClassMix(*fields)

    def log_prob(mix: ClassMix, parts: Sequence[ClassMixture], y: Tensor) -> Tensor:
        return mix.log_probs(_logs(parts)).gather(1, y[:, None])[:, 0]

    most = max(_MOST_VALUES // classes, 200)
    return likeliest(mix, 2 * count + 1, parts, tested, _CLASS_PRECISION, log_prob, most)


def fit_numbers(parts: Sequence[NormalMixture], tested: Scored, floor: float) -> Mix:
    """The best mix of these predictions for the `tested` rows, with no variance below `floor`."""
    count, y = len(parts), tested.targets
    error = max(
        min(float(np.average(part.errors(y), weights=tested.weight)) for part in parts), floor
    )
    claimed = [float(part.variances.mean()) for part in parts]

    def mix(free: Tensor) -> Mix:
        shares, factors, offsets = free[:-2].view(3, count)
        least = LEAST_VARIANCE * (torch.arange(count) > 0).double()
        fields: Any = (
            shares_from(shares),
            error / doubles(claimed) * factors.exp(),
            error * (least + (offsets - 2).exp()),
            floor,
            (free[-2] - 3).sigmoid(),
            1 + (free[-1] + 1.5).exp(),
        )
        return GaussianMix(*fields)

    return likeliest(mix, 3 * count + 2, parts, tested)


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


def shares_from(free: Tensor) -> Tensor:
    """They sum to one, and the first is at least `LEAST_SHARE`."""
    return (1 - LEAST_SHARE) * free.softmax(0) + LEAST_SHARE * (
        torch.arange(len(free)) == 0
    ).double()


def _logs(parts: Sequence[ClassMixture]) -> Tensor:
    # With classes on the middle axis, softmax is vectorised over rows however few they are.
    return torch.stack([part.log_probs.T for part in parts])


@torch.inference_mode(False)
def likeliest(
    mix: Callable[[Tensor], M],
    size: int,
    parts: Sequence[Any],
    tested: Scored,
    precision: float = 1.0,
    log_prob: Callable[[M, Any, Tensor], Tensor] = lambda mix, parts, y: mix(parts).log_prob(y),
    most: int = _MOST_ROWS,
) -> M:
    """The `mix` of so many free numbers that suits the first rows best, under a normal prior.

    While it is being fitted, a mix holds tensors in place of its numbers.
    """
    rows = slice(min(most, _MOST_ROWS))
    parts, y = [part[rows].map(torch.clone) for part in parts], tested.targets[rows].clone()
    weights = torch.tensor(evidence(tested)[rows])
    # Measured from the start, the loss and so the tolerance do not depend on the target's units.
    start = log_prob(mix(torch.zeros(size, dtype=torch.float64)), parts, y)

    def loss(free: Tensor) -> Tensor:
        gain = (log_prob(mix(free), parts, y) - start) @ weights
        return (precision / 2 * free @ free - gain) / weights.sum()

    with one_blas_thread():
        free = minimise(loss, np.zeros(size), [(-8, 8)] * size, maxiter=_ITERATIONS, ftol=1e-5)
    found = mix(torch.from_numpy(free))
    plain: dict[str, Any] = {
        name: tuple(value.tolist()) if value.ndim else float(value)
        for name, value in vars(found).items()
        if isinstance(value, Tensor)
    }
    return replace(found, **plain)
