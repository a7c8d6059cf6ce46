"""Split conformal prediction (Vovk, Gammerman and Shafer 2005)."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.errors import DubitoError, check_number, listed
from dubito.storage.records import OPTIONAL, Record
from dubito.uncertainty.distribution import ROUNDING, Threshold, in_parts
from dubito.uncertainty.likelihoods.categorical import ClassMixture
from dubito.uncertainty.score_quantiles import ScoreQuantiles
from dubito.uncertainty.scored import Scored

_GOLDEN = (math.sqrt(5) - 1) / 2
# The central intervals at these levels are the knots of the quantile function.
_KNOT_LEVELS = np.array([*np.arange(1, 100) / 100, 0.995, 0.998, 0.999])
# With fewer rows, under two lie beyond each end of a 90% interval, so the tails are pooled.
_FEWEST_FOR_TWO_TAILS = 40


class Calibration(Record, ABC):
    """From a level to a threshold. The distribution says which set or interval that stands for."""

    @property
    @abstractmethod
    def rows(self) -> int:
        """How many it rests on."""

    @abstractmethod
    def threshold(self, level: float) -> Threshold:
        """Infinite if there is a `shortfall`."""

    def shortfall(self, level: float) -> str | None:
        """Why there are too few calibration rows for this level, if there are."""
        check_number("level", level, 0, 1, "()")
        if _needed(self._count + 1, level) <= self._count:
            return None
        return (
            f"A level of {level:g} needs at least {_fewest(level)} calibration rows, and this "
            f"model has {self.rows}. Calibrate it on more labelled rows that it did not train on"
            + (", or lower the level." if self.rows else ".")
        )

    def central(self, level: float) -> Threshold:
        """As `threshold`. Given a `shortfall`, the tails of any `quantiles` stand in."""
        if not (self.shortfall(level) and self.quantiles):
            return self.threshold(level)
        return tuple(self.quantiles[0].quantile(np.array([1 - level, 1 + level]) / 2).tolist())

    @cached_property
    def quantiles(self) -> tuple[ScoreQuantiles, ...]:
        """Of a number's scores, for each kind of row. Nothing, unless it has a whole `shape`."""
        levels = _KNOT_LEVELS[np.round((self._count + 1) * _KNOT_LEVELS, 9) <= self._count]
        if self._count < _fewest(0.9) or (ends := self.shape(levels)) is None:
            return ()
        return (ScoreQuantiles.through(levels, ends[0] - ROUNDING, ends[1] + ROUNDING),)

    def shape(self, levels: np.ndarray) -> np.ndarray | None:
        """(2, levels): the scores that leave equal shares of the targets below and above."""
        return None

    def of_classes(self) -> tuple[Calibration, ...]:
        """One for each class, if its level holds within each."""
        return ()

    def each_target(self) -> tuple[Calibration, ...]:
        """Itself, or one for each of several targets."""
        return (self,)

    def by_class(self) -> Calibration:
        """One whose level holds within each true class."""
        raise NotImplementedError

    def caution(self, level: float, classes: np.ndarray) -> str | None:
        """What a user should know of the regions at this level, short of a `shortfall`."""
        return None

    @property
    def evidence(self) -> int:
        """How many independent rows or groups it rests on."""
        return self.rows

    @property
    def _count(self) -> float:
        return self.rows


@dataclass(frozen=True, eq=False, repr=False)
class Conformal(Calibration, kind="conformal", holds_rows=False):
    """How surprising the targets of rows that were not trained on turned out, in rising order."""

    scores: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.float64))
    weights: Tensor | None = field(default=None, metadata=OPTIONAL)
    """How many rows each counts for."""
    groups: int | None = field(default=None, metadata=OPTIONAL)
    """How many the rows come from. A new group then weighs as much as one of them does (Lee,
    Barber and Willett 2023), so few groups widen the regions however many rows they have.
    """
    classes: tuple[Conformal, ...] | None = field(default=None, metadata=OPTIONAL)
    """The same for the rows of each class."""

    @staticmethod
    def of(held_out: Scored, symmetric: bool = False) -> Conformal:
        """With `symmetric`, a number's errors are taken to be as likely on either side."""
        predicted, group = held_out.distribution, held_out.group
        scores = in_parts(predicted, lambda part, y: part.conformal_score(y), held_out.y)
        empty = Conformal.suited_to(scores, symmetric)

        def of_rows(rows: np.ndarray | slice, weight: np.ndarray | None) -> Conformal:
            found = replace(empty, groups=None if group is None else len(np.unique(group[rows])))
            return found.holding(found.completed(scores[rows]), weight)

        def of_class(rows: np.ndarray) -> Conformal:
            # Weights that favour a rare class do not make its rows any more.
            own = None if held_out.weight is None or not rows.any() else held_out.weight[rows]
            return of_rows(rows, None if own is None else own / own.mean())

        classes = tuple(map(of_class, rows_of_each_class(held_out)))
        return replace(of_rows(slice(None), held_out.weight), classes=classes or None)

    @staticmethod
    def suited_to(scores: np.ndarray, symmetric: bool = False) -> Conformal:
        """An empty one, for a distribution's scores."""
        if scores.ndim == 1:
            return Conformal()
        return Predictive(symmetric=symmetric or len(scores) < _FEWEST_FOR_TWO_TAILS)

    def by_class(self) -> Calibration:
        return ByClass.of(self.classes) if self.rows else self

    def completed(self, scores: np.ndarray, start: int = 0) -> np.ndarray:
        """A distribution's scores as this holds them, for the rows after `start` others."""
        return scores

    def holding(self, scores: np.ndarray, weights: np.ndarray | None) -> Self:
        """With these `completed` scores instead."""
        order = (scores if scores.ndim == 1 else scores[:, -1]).argsort(kind="stable")
        counts = None if weights is None else torch.from_numpy(weights[order])
        return replace(self, scores=torch.from_numpy(scores[order]), weights=counts)

    @property
    def rows(self) -> int:
        return len(self.scores)

    @property
    def evidence(self) -> int:
        return self.groups or self.rows

    @property
    def counts(self) -> np.ndarray:
        return np.ones(self.rows) if self.weights is None else self.weights.numpy()

    @cached_property
    def _count(self) -> float:
        return round(float(self.counts.sum()), 6)

    def threshold(self, level: float) -> Threshold:
        if self.shortfall(level):
            return math.inf
        return self._threshold(float(level))

    @cached_property
    def _threshold(self) -> Callable[[float], Threshold]:
        # A server asks for the same level with every row.
        return lru_cache(8)(
            lambda level: self.as_threshold(*self.bounds(np.array([level]))[:, 0].tolist())
        )

    def as_threshold(self, lower: float, upper: float) -> Threshold:
        # Repeated rows tie, and rounding must not put all of them beyond the threshold at once.
        tied = self.counts[(self.scores - upper).abs().numpy() < ROUNDING / 100].sum() > 1
        return upper + ROUNDING if tied else upper

    def bounds(self, levels: np.ndarray) -> np.ndarray:
        """(2, levels): the least and greatest score to admit, as far as the scores reach.

        The greatest is the ⌈(n + 1)·level⌉-th smallest.
        """
        places = _reaching(self.counts, self._needed(levels))
        return np.stack([np.full(len(levels), -math.inf), self.scores.numpy()[places]])

    @staticmethod
    def admits(bounds: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """(rows, levels)."""
        return scores[:, None] <= bounds[1] + ROUNDING / 100

    def _needed(self, levels: np.ndarray) -> np.ndarray:
        """How much of the rows' weight must be covered."""
        new = self._count / self.groups if self.groups else 1
        return np.round((self._count + new) * levels, 9)


@dataclass(frozen=True, eq=False, repr=False)
class TwoTailed(Conformal, kind="two-tailed", holds_rows=False):
    """A threshold for each tail, so that as many targets fall below an interval as above it.

    A row has three scores: where the values below its target end, where those up to it do, and a
    point between those, spread evenly over rows. They differ where the target itself has
    probability, as a count does. The third, by which they are in order, shows the tails' shape.
    """

    def completed(self, scores: np.ndarray, start: int = 0) -> np.ndarray:
        below, up_to = scores.T
        # Equal rows take one turn, as a row of weight 2 does.
        turns = np.unique(scores.sum(1).round(9), return_inverse=True)[1] + start
        share = (0.5 + _GOLDEN * turns) % 1
        between = scipy.special.logit(
            (1 - share) * scipy.special.expit(below) + share * scipy.special.expit(up_to)
        ).clip(below, up_to)
        return np.stack([below, up_to, between], 1)

    def as_threshold(self, lower: float, upper: float) -> Threshold:
        return lower - ROUNDING, upper + ROUNDING

    def bounds(self, levels: np.ndarray) -> np.ndarray:
        (below, up_to, between), counts, total = self.scores.numpy().T, self.counts, self._count
        sums = np.append(0, counts.cumsum())
        # How much weight could be cut from each tail before the row would be lost.
        depths = np.minimum(
            sums[between.searchsorted(up_to, "right")], total - sums[between.searchsorted(below)]
        )
        order = (-depths).argsort(kind="stable")
        # The second threshold costs one more row.
        needed = self._needed(levels) + 1
        cuts = depths[order][_reaching(counts[order], needed)]
        # Where lumps cover more than is needed, still no tail may lose more than both should.
        cuts = np.minimum(cuts, np.maximum(total - needed + 1, 0))
        found = np.stack(
            [between[_reaching(counts, cuts)], between[::-1][_reaching(counts[::-1], cuts)]]
        )
        return np.where(needed > total, self.pooled_bounds(levels), np.sort(found, 0))

    def pooled_bounds(self, levels: np.ndarray) -> np.ndarray:
        """As `bounds`, with one threshold for both tails, which needs fewer rows."""
        below, up_to, _ = self.scores.numpy().T
        sizes = np.maximum(below, -up_to).clip(0)
        order = sizes.argsort(kind="stable")
        either = sizes[order][_reaching(self.counts[order], self._needed(levels))]
        return np.stack([-either, either])

    @staticmethod
    def admits(bounds: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return (scores[:, 1:2] >= bounds[0] - ROUNDING) & (scores[:, :1] <= bounds[1] + ROUNDING)


@dataclass(frozen=True, eq=False, repr=False)
class Predictive(TwoTailed, kind="predictive", holds_rows=False):
    """Scores that give a number's whole distribution, and not its intervals alone."""

    symmetric: bool = False
    """Whether the two tails are pooled."""

    @classmethod
    def with_both_tails(cls, old: Conformal) -> Predictive:
        """From any of a number's. Where its tails are pooled, each row counts half in each."""
        scores, counts = old.scores.numpy(), old.counts
        pooled = scores.ndim == 1 or (isinstance(old, Predictive) and old.symmetric)
        scores = scores[:, None].repeat(3, 1) if scores.ndim == 1 else scores
        if pooled:
            scores, counts = np.vstack([scores, -scores[:, [1, 0, 2]]]), np.tile(counts / 2, 2)
        return cls(groups=old.groups).holding(scores, counts)

    def bounds(self, levels: np.ndarray) -> np.ndarray:
        return self.pooled_bounds(levels) if self.symmetric else super().bounds(levels)

    def shape(self, levels: np.ndarray) -> np.ndarray:
        # An interval gives one tail the misses that a lump spares the other. Quantiles cannot.
        return replace(self, scores=self.scores[:, [2, 2, 2]]).bounds(levels)


@dataclass(frozen=True, eq=False, repr=False)
class ByClass(Calibration):
    """A threshold for each class (Vovk 2012). One with too few rows is in every set."""

    parts: tuple[Calibration, ...]

    @classmethod
    def of(cls, parts: tuple[Calibration, ...] | None) -> ByClass:
        if parts is None:
            raise DubitoError(
                "This model was saved without a threshold for each class. Calibrate it on "
                "labelled rows that it did not train on, or fit it again."
            )
        return cls(parts)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def evidence(self) -> int:
        return sum(part.evidence for part in self.parts)

    def of_classes(self) -> tuple[Calibration, ...]:
        return self.parts

    def threshold(self, level: float) -> Threshold:
        return torch.tensor([part.threshold(level) for part in self.parts], dtype=torch.float64)

    def shortfall(self, level: float) -> str | None:
        short = max(self.parts, key=lambda part: part.rows).shortfall(level)
        return short and short.replace(", and this model has", " of a class, and none has over")

    def caution(self, level: float, classes: np.ndarray) -> str | None:
        if not (rare := classes[[bool(part.shortfall(level)) for part in self.parts]]).size:
            return None
        return (
            f"Every set holds {listed(rare)}, since a level of {level:g} needs "
            f"{_fewest(level)} calibration rows of a class. Calibrate on more rows of those."
        )


@dataclass(frozen=True, eq=False, repr=False)
class EachCalibrated(Calibration, kind="each-calibrated", holds_rows=False):
    """One for each of several targets."""

    parts: tuple[Calibration, ...]

    @property
    def rows(self) -> int:
        return min(part.rows for part in self.parts)

    def each_target(self) -> tuple[Calibration, ...]:
        return self.parts

    def by_class(self) -> Calibration:
        return EachCalibrated(tuple(part.by_class() for part in self.parts))

    def threshold(self, level: float) -> Threshold:
        return tuple(part.threshold(level) for part in self.parts)

    def shortfall(self, level: float) -> str | None:
        return next(filter(None, (part.shortfall(level) for part in self.parts)), None)


def rows_of_each_class(scored: Scored) -> list[np.ndarray]:
    """Masks, in the order of the classes. A number has none."""
    if not isinstance(scored.distribution, ClassMixture):
        return []
    y = scored.targets.numpy()
    return [y == place for place in range(len(scored.distribution.classes))]


def _fewest(level: float) -> int:
    return max(math.ceil(round(level / (1 - level), 6)), 1)


def _needed(count: float, level: float) -> float:
    # Rounded, because a product such as 100 × 0.07 lands just above a whole number.
    return max(round(count * level, 9), 1e-9)


def _reaching(counts: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """The first place by which the counts add up to what is needed, or else the last."""
    return np.round(counts.cumsum(), 9).searchsorted(needed).clip(max=len(counts) - 1)


def calibration_of(held_out: Sequence[Scored], targets: int) -> Calibration:
    """From each target's held-out rows, if there are any. `targets` is 0 for a single one."""
    each = tuple(map(Conformal.of, held_out)) or (Conformal(),) * max(targets, 1)
    return each_calibrated(each, targets)


def each_calibrated(each: Sequence[Calibration], targets: int) -> Calibration:
    """A model's, from that of each of its targets."""
    return EachCalibrated(tuple(each)) if targets else each[0]
