"""How much less a prediction is worth for some kind of row, and how that is measured."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.calibration.counting import evidence
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.scored import Scored
from dubito.storage.records import Record

# Some of a prediction always stays, so that rows keep their order and sets do not all tie.
_LEAST_KEPT = 0.05
_STEEPEST = 3.0
# A guess: with no evidence, the slope of the truth on the prediction is 1 give or take a half.
_SLOPE_PRECISION = 4.0
# Sizes are searched for as logarithms, from next to nothing to far more than the errors show.
_LOG_SIZES = (-12.0, 6.0)


class Answer(NamedTuple):
    """All that a discount changes, for each row."""

    values: Tensor
    """(rows, classes) log probabilities, or (rows, 1) means."""
    variance: Tensor
    """A number's. Classes leave it as it is."""

    @classmethod
    def of(cls, predicted: Distribution) -> Answer:
        return cls(predicted.answers(), predicted.total_uncertainty())


class Change(Enum):
    """What a discount may do besides adding doubt."""

    NOTHING = auto()
    SHRINK = auto()
    """Move the answer towards the base rates."""
    CORRECT = auto()
    """Undo whatever bias the answer has."""
    GROW = auto()
    """Add more doubt the further the horizon."""


class Discount(Record, ABC):
    @abstractmethod
    def __call__(self, answer: Answer, amount: Tensor) -> Answer:
        """`amount` is (rows,): 0 where it does not apply, and else up to 1, or the horizon."""


@dataclass(frozen=True, eq=False)
class ToBaseRates(Discount, kind="to-base-rates"):
    """The amount is the share of what the inputs explain that is no longer known."""

    values: Tensor
    variance: float | None
    """The target's, if it is a number."""

    @classmethod
    def of(cls, baseline: Distribution) -> ToBaseRates:
        values, variance = Answer.of(baseline)
        return cls(values[0], float(variance[0]) if values.shape[1] == 1 else None)

    def __call__(self, answer: Answer, amount: Tensor) -> Answer:
        if self.variance is None:
            return answer._replace(values=_mixed(answer.values, self.values, amount))
        # The other columns still place the mean well, until little of them is left.
        means = answer.values + (amount**2)[:, None] * (self.values - answer.values)
        lacking = (self.variance - answer.variance).clamp(min=0)
        return Answer(means, answer.variance + amount * lacking)


@dataclass(frozen=True, eq=False)
class NumberDiscount(Discount, kind="number-discount"):
    """The mean goes through a line, and the variance gains size × (constant + relative × mean²)."""

    slope: float
    intercept: float
    low: float
    high: float
    """The line moves no mean out of this range, which keeps it within a likelihood's limits."""
    sizes: tuple[float, ...]
    constant: float
    relative: float

    @classmethod
    def measured(
        cls, scored: Scored, amount: Tensor, change: Change, base: ToBaseRates
    ) -> NumberDiscount:
        """By the normal likelihood of the errors."""
        answer, y, weights = Answer.of(scored.distribution), scored.targets, evidence(scored)
        means, centre = answer.values[:, 0].numpy(), float(base.values)
        slope, intercept = _line(means, y.numpy(), weights, centre, change)
        low, high = min(means.min(), centre), max(means.max(), centre)
        line = cls(slope, intercept, float(low), float(high), (0.0,), 0.0, 0.0)
        means, own = line(answer, amount).values[:, 0].numpy(), answer.variance.numpy()
        squares, powers = (y.numpy() - means) ** 2, _powers(amount, change is Change.GROW).numpy()
        unit, typical = squares.mean() or own.mean(), float(np.mean(means**2)) or 1.0

        def discount(free: np.ndarray) -> NumberDiscount:
            share = float(scipy.special.expit(free[0]))
            sizes = tuple((unit * np.exp(free[1:])).tolist())
            return replace(line, sizes=sizes, constant=1 - share, relative=share / typical)

        def losses(free: np.ndarray) -> np.ndarray:
            found = discount(free)
            added = (powers @ found.sizes) * (found.constant + found.relative * means**2)
            return np.log((own + added) / unit) + squares / (own + added)

        return discount(_likeliest(losses, weights, powers.shape[1]))

    def __call__(self, answer: Answer, amount: Tensor) -> Answer:
        means, powers = answer.values[:, 0], _powers(amount, len(self.sizes) > 1)
        moved = self.slope * means + self.intercept
        moved = moved.maximum(means.clamp(max=self.low)).minimum(means.clamp(min=self.high))
        means = means + powers[:, 0] * (moved - means)
        added = _size(powers, self.sizes) * (self.constant + self.relative * means**2)
        return Answer(means[:, None], answer.variance + added)


@dataclass(frozen=True, eq=False)
class ClassDiscount(Discount, kind="class-discount"):
    """The log probabilities are offset, cooled by √(1 + size), and mixed with the base rates."""

    offsets: Tensor
    base_rates: Tensor
    sizes: tuple[float, ...]
    pull: float
    """The base rates' share rises by this much for each unit of size, at first."""

    @classmethod
    def measured(
        cls, scored: Scored, amount: Tensor, change: Change, base: ToBaseRates
    ) -> ClassDiscount:
        """By the likelihood of the true classes."""
        answer, y, weights = Answer.of(scored.distribution), scored.targets, evidence(scored)
        offsets, count = torch.zeros_like(base.values), 3 if change is Change.GROW else 1
        if change is Change.CORRECT:
            # One more row of each class keeps a rare one from being ruled in or out.
            counts = torch.from_numpy(weights)
            expected = counts @ answer.values.exp() + 1
            offsets = ((y.bincount(counts, len(offsets)) + 1) / expected).log()

        def discount(free: np.ndarray) -> ClassDiscount:
            pull, *sizes = np.exp(free).tolist()
            return cls(offsets, base.values, tuple(sizes), pull)

        def losses(free: np.ndarray) -> np.ndarray:
            return -discount(free)(answer, amount).values.gather(1, y[:, None])[:, 0].numpy()

        return discount(_likeliest(losses, weights, count))

    def __call__(self, answer: Answer, amount: Tensor) -> Answer:
        powers = _powers(amount, len(self.sizes) > 1)
        size = _size(powers, self.sizes)
        logits = (answer.values + powers[:, :1] * self.offsets) / (1 + size).sqrt()[:, None]
        share = (1 - _LEAST_KEPT) * (1 - (-self.pull * size).exp())
        return answer._replace(values=_mixed(logits.log_softmax(1), self.base_rates, share))


def measured(scored: Scored, amount: Tensor, change: Change, base: ToBaseRates) -> Discount:
    """The discount that suits these held-out rows best."""
    kind = ClassDiscount if base.variance is None else NumberDiscount
    return kind.measured(scored, amount, change, base)


def _powers(amount: Tensor, grows: bool) -> Tensor:
    """(rows, sizes). A step out of the period costs a constant, a random walk's variance grows
    with the horizon, and a trend's with its square.
    """
    if not grows:
        return amount[:, None]
    return torch.stack([(amount > 0).double(), amount, amount**2], 1)


def _size(powers: Tensor, sizes: tuple[float, ...]) -> Tensor:
    return (powers * torch.tensor(sizes, dtype=torch.float64)).sum(1)


def _mixed(logs: Tensor, base_rates: Tensor, share: Tensor) -> Tensor:
    mixed = (1 - share[:, None]) * logs.exp() + share[:, None] * base_rates.exp()
    return mixed.log().where(share[:, None] > 0, logs)


def _line(
    means: np.ndarray, y: np.ndarray, weights: np.ndarray, centre: float, change: Change
) -> tuple[float, float]:
    """The slope and intercept of the targets on the means, by ridge regression."""
    if change not in (Change.SHRINK, Change.CORRECT):
        return 1.0, 0.0
    from_x = from_y = centre
    if change is Change.CORRECT:
        from_x, from_y = (float(np.average(each, weights=weights)) for each in (means, y))
    x, prior = means - from_x, _SLOPE_PRECISION * np.average((y - means) ** 2, weights=weights)
    slope = (weights @ (x * (y - from_y)) + prior) / (weights @ x**2 + prior or 1)
    slope = float(np.clip(slope, _LEAST_KEPT, _STEEPEST if change is Change.CORRECT else 1))
    return slope, from_y - slope * from_x


def _likeliest(
    losses: Callable[[np.ndarray], np.ndarray], weights: np.ndarray, sizes: int
) -> np.ndarray:
    """One free number for the shape of a discount, and then the logarithms of its sizes."""
    return scipy.optimize.minimize(
        lambda free: np.average(losses(free), weights=weights),
        [-1.0] * (1 + sizes),
        bounds=[(-6, 6), *[_LOG_SIZES] * sizes],
        options={"maxiter": 40, "ftol": 1e-5, "eps": 1e-5},
    ).x
