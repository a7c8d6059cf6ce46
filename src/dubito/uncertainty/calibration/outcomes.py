"""What a model expected of its held-out rows, and what came of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.storage.records import FEWEST_ROWS, OPTIONAL, Record
from dubito.uncertainty.calibration.counting import effective_count
from dubito.uncertainty.distribution import Distribution, in_parts
from dubito.uncertainty.scored import Scored

_DIFFERENT = 0.2
_MOST_ROWS = 5000
# Older rows are forgotten once later ones err otherwise, by this many standard errors.
_CHANGED = 3.0
_FEWEST_SINCE, _FEWEST_IN_A_PERIOD = 10, 5


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes(Record, kind="outcomes", holds_rows=False):
    """For one target, with the rows in rising order of their expected error."""

    expected: Tensor
    """The mean over a run of a few rows, so that nobody can look one row's error up by it."""
    errors: Tensor
    """1 for a wrong class, or the squared error. For dense targets, a row's mean."""
    positive: Tensor
    """Whether it named the second of two classes."""
    weights: Tensor
    """They add up to as many independent rows as these are worth."""
    ages: Tensor | None = field(default=None, metadata=OPTIONAL)
    """After `update`: how many rows have arrived since each."""
    between_periods: float | None = field(default=None, metadata=OPTIONAL)
    """How far a period's errors lay from those expected, beyond chance: the standard deviation of
    the logarithm of the mean squared error, or of the log odds of a mistake.
    """

    @classmethod
    def of(cls, held_out: Scored, periods: np.ndarray | None = None) -> Outcomes:
        """`periods` has a number for each row's."""
        if held_out.origin is not None:
            return cls._in_order(_of_whole_rows(held_out, held_out.origin), None)
        groups = np.arange(len(held_out.y)) if held_out.group is None else held_out.group
        worth = effective_count(held_out.weights, np.unique(groups, return_inverse=True)[1])
        values = _values(held_out, worth)
        spread = None if periods is None else _between_periods(held_out, periods)
        return cls._in_order(values, spread)

    @classmethod
    def _in_order(cls, values: list[np.ndarray], between_periods: float | None) -> Outcomes:
        order = values[0].argsort(kind="stable")
        values = [each[order] for each in values]
        expected, errors, _, weights, *_ = values
        runs = _runs(expected)
        means = np.bincount(runs, weights * expected) / np.bincount(runs, weights)
        # Rounding must not part rows that tie.
        starts = np.flatnonzero(np.diff(runs, prepend=-1))
        values[0] = means.clip(expected[starts], np.maximum.reduceat(expected, starts))[runs]
        tensors: list[Any] = [torch.from_numpy(each[np.lexsort((errors, runs))]) for each in values]
        return replace(cls(*tensors), between_periods=between_periods)

    @classmethod
    def after(cls, known: Outcomes | None, arrived: Scored) -> Outcomes | None:
        """With rows that came later, in their order, and without any that those contradict.

        This is an adaptive window (Bifet and Gavaldà 2007).
        """
        if not (count := len(arrived.y)):
            return known
        values = [*_values(arrived, count), np.arange(count)[::-1]]
        if known is not None:
            # Those of a fit or a calibration are of one age.
            before = torch.zeros(len(known.errors)).long() if known.ages is None else known.ages
            old = known.expected, known.errors, known.positive, known.weights, before + count
            values = [np.append(new, each.numpy()) for new, each in zip(values, old, strict=True)]
        shuffled = np.random.default_rng(0).permutation(len(values[0]))
        newest = shuffled[values[-1][shuffled].argsort(kind="stable")][:_MOST_ROWS]
        expected, errors, _, weights, ages = (each[newest] for each in values)
        is_number = arrived.distribution.expectations().shape[1] == 1
        # In deviations, a number's errors have lighter tails than their squares.
        excess = np.sqrt(errors / expected) if is_number else errors - expected
        kept = newest[: _unchanged(excess, weights, ages)]
        return cls._in_order([v[kept] for v in values], known.between_periods if known else None)

    @property
    def worth(self) -> float:
        return round(float(self.weights.sum()), 6)

    @property
    def rests_on_weights(self) -> bool:
        """Whether the model did very differently with the rows' weights than without them."""
        weighted, plain = float(self.errors @ self.weights) / self.worth, float(self.errors.mean())
        if not self.positive.any():
            return abs(weighted - plain) > _DIFFERENT * max(weighted, plain)
        # Weights on a class change its precision, even where the accuracy stays.
        errors, weights = self.errors[self.positive], self.weights[self.positive]
        gaps = weighted - plain, float(errors @ weights / weights.sum() - errors.mean())
        return max(map(abs, gaps)) > _DIFFERENT / 2


def _values(scored: Scored, worth: float) -> list[np.ndarray]:
    """The first four fields of `Outcomes`, with the rows in their own order."""
    weights = scored.weights * (worth / scored.weights.sum())
    positive = in_parts(scored.distribution, names_positive)
    return [scored.expected_errors(), scored.errors(), positive, weights]


def _of_whole_rows(scored: Scored, origin: np.ndarray) -> list[np.ndarray]:
    """The same for a sample of pixels or words, with the means of each image or text."""
    rows, first = np.unique(origin, return_index=True)
    each = scored.expected_errors(), scored.errors()
    expected, errors = (scored.row_means(values)[rows] for values in each)
    groups, ones = first if scored.group is None else scored.group[first], np.ones(len(first))
    worth = effective_count(ones, np.unique(groups, return_inverse=True)[1])
    return [expected, errors, np.zeros(len(first), bool), ones * worth / len(first)]


def _runs(rising: np.ndarray) -> np.ndarray:
    """(rows,): a number for each of some sorted values, shared by at least `FEWEST_ROWS` in a row.

    Equal values are never parted.
    """
    ends = np.append(np.flatnonzero(np.diff(rising)) + 1, len(rising))
    starts, start = np.zeros(len(rising), int), 0
    for end in ends.tolist():
        if end - start >= FEWEST_ROWS and len(rising) - end >= FEWEST_ROWS:
            starts[start := end] = 1
    return starts.cumsum()


def _unchanged(excess: np.ndarray, weights: np.ndarray, ages: np.ndarray) -> int:
    """How many of the rows, the newest first, come after the clearest change in their mean."""
    cuts = np.flatnonzero(np.diff(ages)) + 1
    if not len(cuts := cuts[(cuts >= _FEWEST_SINCE) & (cuts <= len(ages) - _FEWEST_SINCE)]):
        return len(ages)
    centred = excess - np.average(excess, weights=weights)
    since, total = weights.cumsum()[cuts - 1], weights.sum()
    # A surer model errs less than it expects too seldom for its own scatter to be a measure.
    scatter = max(np.average(centred**2, weights=weights), 1 / _FEWEST_SINCE**2)
    sums = (weights * centred).cumsum()[cuts - 1]
    deviations = np.abs(sums) / np.sqrt(scatter * since * (1 - since / total))
    # Trying every cut finds larger differences by chance than trying one would.
    limit = _CHANGED + np.log(np.log(len(cuts) + 2)) / 2
    return int(cuts[deviations.argmax()]) if deviations.max() > limit else len(ages)


def _between_periods(scored: Scored, periods: np.ndarray) -> float:
    codes, weights = np.unique(periods, return_inverse=True)[1], scored.weights
    rows = np.bincount(codes)
    expected, errors = (
        np.bincount(codes, weights * each) / np.bincount(codes, weights)
        for each in (scored.expected_errors(), scored.errors())
    )
    expected = expected * (rows @ errors) / max(float(rows @ expected), 1e-300)
    if scored.distribution.expectations().shape[1] == 1:
        gaps, chance = np.log((errors + 1e-300) / (expected + 1e-300)), 2 / rows
    else:
        # Half a mistake more in each period keeps the log odds finite.
        actual, usual = ((rows * each.clip(0, 1) + 0.5) / (rows + 1) for each in (errors, expected))
        gaps = scipy.special.logit(actual) - scipy.special.logit(usual)
        chance = 1 / (rows * usual * (1 - usual) + 1)
    if not (full := rows >= _FEWEST_IN_A_PERIOD).any():
        return 0.0
    return float(np.sqrt(max(np.mean((gaps**2 - chance)[full]), 0)))


def names_positive(predicted: Distribution) -> Tensor:
    """(rows,): whether there are two classes, and the second is the likelier."""
    answers = predicted.answers()
    return (answers.argmax(1) == 1) & (answers.shape[1] == 2)
