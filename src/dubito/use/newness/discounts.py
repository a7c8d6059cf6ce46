"""How much less a prediction is worth for some kind of row, and how that is measured."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.process import one_blas_thread
from dubito.storage.records import Record
from dubito.uncertainty.calibration.counting import evidence
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.scored import Scored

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
    """A number's. Classes leave it as it is, and the next too."""
    epistemic: Tensor
    """The part of that which is the members' own doubt, and which no discount has counted yet."""

    @classmethod
    def of(cls, predicted: Distribution) -> Answer:
        answers, variance = predicted.best_guess()
        return cls(answers, variance, predicted.uncertainty()[1].minimum(variance))


class Cause(Enum):
    """What a discount is for, which settles what it may do besides adding doubt."""

    KNOWN_GAP = auto()
    GAP = auto()
    """It undoes whatever bias the answer has."""
    SUBJECT = auto()
    """It moves the answer towards the base rates."""
    HORIZON = auto()
    """It grows."""


@dataclass(frozen=True, eq=False)
class Size(Record, kind="discount-size", holds_rows=False):
    """How much doubt goes with an amount: one number, or three for a horizon.

    A step out of the period costs a constant, a random walk's variance grows with the horizon, and
    a trend's with its square.
    """

    terms: tuple[float, ...]
    measured_to: float = 1.0
    """Beyond this horizon, nothing shows that the doubt stops growing."""

    def share(self, amount: Tensor) -> Tensor:
        """From 0 to 1: how far the discount applies."""
        return amount if len(self.terms) == 1 else (amount > 0).double()

    def __call__(self, amount: Tensor) -> Tensor:
        if len(self.terms) == 1:
            return self.terms[0] * amount
        step, walk, trend = self.terms
        steps = self.share(amount).maximum(amount / self.measured_to)
        return step * steps + walk * amount + trend * amount**2


class Discount(Record, ABC):
    @abstractmethod
    def __call__(self, answer: Answer, amount: Tensor) -> Answer:
        """`amount` is (rows,): 0 where it does not apply, and else up to 1, or the horizon."""


@dataclass(frozen=True, eq=False)
class ToBaseRates(Discount, kind="to-base-rates", holds_rows=False):
    """The amount is the share of what the inputs explain that is no longer known."""

    values: Tensor
    variance: float | None
    """The target's, if it is a number."""

    @classmethod
    def of(cls, baseline: Distribution) -> ToBaseRates:
        values, variance, _ = Answer.of(baseline)
        return cls(values[0], float(variance[0]) if values.shape[1] == 1 else None)

    def __call__(self, answer: Answer, amount: Tensor) -> Answer:
        if self.variance is None:
            return answer._replace(values=_mixed(answer.values, self.values, amount))
        # The other columns still place the mean well, until little of them is left.
        means = answer.values + (amount**2)[:, None] * (self.values - answer.values)
        lacking = (self.variance - answer.variance).clamp(min=0)
        return Answer(means, answer.variance + amount * lacking, answer.epistemic)


@dataclass(frozen=True, eq=False)
class NumberDiscount(Discount, kind="number-discount", holds_rows=False):
    """The mean goes through a line, and the variance grows.

    It gains size × (constant + relative × mean² + noisy × the variance that the row had).
    """

    slope: float
    intercept: float
    low: float
    high: float
    """The line moves no mean out of this range, which keeps it within a likelihood's limits."""
    size: Size
    constant: float
    relative: float
    noisy: float
    counts_doubt: bool
    """Whether the members' own doubt counts towards the gain. A rehearsal's members may have had
    more of it than the model's do, or less, so theirs is not relied on.
    """

    @classmethod
    def measured(
        cls, answer: Answer, scored: Scored, amount: Tensor, cause: Cause, base: ToBaseRates
    ) -> NumberDiscount:
        """By the normal likelihood of the errors."""
        y, weights, centre = scored.targets, evidence(scored), float(base.values)
        means, rehearsed = answer.values[:, 0].numpy(), cause in (Cause.SUBJECT, Cause.HORIZON)
        slope, intercept = _line(means, y.numpy(), weights, centre, cause)
        low, high = float(min(means.min(), centre)), float(max(means.max(), centre))
        line = cls(slope, intercept, low, high, Size((0.0,)), 0.0, 0.0, 0.0, rehearsed)
        moved = line(answer, amount.clamp(max=1)).values[:, 0]
        squares, own = (y - moved) ** 2, answer.variance - rehearsed * answer.epistemic
        unit = float(squares.mean() or own.mean())
        scales = unit / np.array([1, float((moved**2).mean()) or 1, float(own.mean())])

        def discount(shape: np.ndarray, size: Size) -> NumberDiscount:
            constant, relative, noisy = (scipy.special.softmax([0, *shape]) * scales).tolist()
            return replace(line, size=size, constant=constant, relative=relative, noisy=noisy)

        def losses(shape: np.ndarray, size: Size) -> Tensor:
            variances = own + discount(shape, size).gain(moved, own, amount)
            return (variances / unit).log() + squares / variances

        return discount(*_likeliest(losses, 2, weights, amount, cause))

    def gain(self, means: Tensor, own: Tensor, amount: Tensor) -> Tensor:
        return self.size(amount) * (self.constant + self.relative * means**2 + self.noisy * own)

    def __call__(self, answer: Answer, amount: Tensor) -> Answer:
        means = answer.values[:, 0]
        moved = self.slope * means + self.intercept
        moved = moved.maximum(means.clamp(max=self.low)).minimum(means.clamp(min=self.high))
        means = means + self.size.share(amount) * (moved - means)
        own = answer.variance - float(self.counts_doubt) * answer.epistemic
        gain = self.gain(means, own, amount)
        counted = gain.minimum(answer.epistemic) * float(self.counts_doubt)
        return Answer(means[:, None], answer.variance + gain - counted, answer.epistemic - counted)


@dataclass(frozen=True, eq=False)
class ClassDiscount(Discount, kind="class-discount", holds_rows=False):
    """The log probabilities are offset, cooled by √(1 + size), and mixed with the base rates."""

    offsets: Tensor
    base_rates: Tensor
    size: Size
    pull: float
    """The base rates' share rises by this much for each unit of size, at first."""

    @classmethod
    def measured(
        cls, answer: Answer, scored: Scored, amount: Tensor, cause: Cause, base: ToBaseRates
    ) -> ClassDiscount:
        """By the likelihood of the true classes."""
        y, weights, offsets = scored.targets, evidence(scored), torch.zeros_like(base.values)
        if cause is Cause.GAP:
            # One more row of each class keeps a rare one from being ruled in or out.
            counts = torch.from_numpy(weights)
            expected = counts @ answer.values.exp() + 1
            offsets = ((y.bincount(counts, len(offsets)) + 1) / expected).log()

        def discount(shape: np.ndarray, size: Size) -> ClassDiscount:
            return cls(offsets, base.values, size, math.exp(shape[0]))

        def losses(shape: np.ndarray, size: Size) -> Tensor:
            return -discount(shape, size)(answer, amount).values.gather(1, y[:, None])[:, 0]

        return discount(*_likeliest(losses, 1, weights, amount, cause))

    def __call__(self, answer: Answer, amount: Tensor) -> Answer:
        size, offsets = self.size(amount), self.size.share(amount)[:, None] * self.offsets
        logits = (answer.values + offsets) / (1 + size).sqrt()[:, None]
        share = (1 - _LEAST_KEPT) * (1 - (-self.pull * size).exp())
        return answer._replace(values=_mixed(logits.log_softmax(1), self.base_rates, share))


def measured(
    answer: Answer, scored: Scored, amount: Tensor, cause: Cause, base: ToBaseRates
) -> Discount:
    """The discount that best suits the `answer` for these held-out rows."""
    kind = ClassDiscount if base.variance is None else NumberDiscount
    return kind.measured(answer, scored, amount, cause, base)


def _mixed(logs: Tensor, base_rates: Tensor, share: Tensor) -> Tensor:
    mixed = (1 - share[:, None]) * logs.exp() + share[:, None] * base_rates.exp()
    return mixed.log().where(share[:, None] > 0, logs)


def _line(
    means: np.ndarray, y: np.ndarray, weights: np.ndarray, centre: float, cause: Cause
) -> tuple[float, float]:
    """The slope and intercept of the targets on the means, by ridge regression."""
    if cause not in (Cause.SUBJECT, Cause.GAP):
        return 1.0, 0.0
    from_x = from_y = centre
    if cause is Cause.GAP:
        from_x, from_y = (float(np.average(each, weights=weights)) for each in (means, y))
    x, prior = means - from_x, _SLOPE_PRECISION * np.average((y - means) ** 2, weights=weights)
    slope = (weights @ (x * (y - from_y)) + prior) / (weights @ x**2 + prior or 1)
    slope = float(np.clip(slope, _LEAST_KEPT, _STEEPEST if cause is Cause.GAP else 1))
    return slope, from_y - slope * from_x


@one_blas_thread()
def _likeliest(
    losses: Callable[[np.ndarray, Size], Tensor],
    count: int,
    weights: np.ndarray,
    amount: Tensor,
    cause: Cause,
) -> tuple[np.ndarray, Size]:
    """So many free numbers for the shape of a discount, and its size."""
    terms = 3 if cause is Cause.HORIZON else 1

    def unpacked(free: np.ndarray) -> tuple[np.ndarray, Size]:
        return free[:count], Size(tuple(np.exp(free[count:]).tolist()), float(amount.max()))

    found = scipy.optimize.minimize(
        lambda free: np.average(losses(*unpacked(free)).numpy(), weights=weights),
        [-1.0] * (count + terms),
        bounds=[(-6, 6)] * count + [_LOG_SIZES] * terms,
        options={"maxiter": 40, "ftol": 1e-4, "eps": 1e-5},
    )
    return unpacked(found.x)
