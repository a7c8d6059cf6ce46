"""Adaptive conformal inference (Gibbs and Candès 2021).

Each miss raises the level that is asked of the scores by γ·level, and each hit lowers it by
γ·(1 − level). The level cannot run off, so in the long run misses come at the stated rate at most,
whatever the data do. Older scores also fade, so that the level seldom has far to move.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from dubito.errors import check_number
from dubito.storage.records import OPTIONAL
from dubito.uncertainty.calibration.conformal import (
    ByClass,
    Calibration,
    Conformal,
    Predictive,
    rows_of_each_class,
)
from dubito.uncertainty.distribution import Threshold, in_parts
from dubito.uncertainty.scored import Scored

# The level is chosen when predicting, so all of these are followed, and others lie between them.
_LEVELS = np.array([*np.arange(1, 16) / 20, *np.arange(80, 100) / 100, 0.995, 0.999])
_GAMMA = 0.002
# What the scores weigh together at most, and how many are stored.
_MEMORY, _MOST_ROWS = 200, 2000
# A jump away from the fit's rows comes once. So at first those fade faster, and misses are not made
# up for: that would leave the regions too wide for a thousand rows.
_SETTLING, _FIRST_MEMORY = 100, 110
# Rows that arrive together are judged by the regions that they were given, up to this many.
_BLOCK = 100
# The paper's regions are infinite above a level of 1. These grow by so many times the scores' range
# for each unit beyond it.
_GROWTH = 5
# A stored score is at most so many times the 95% threshold, so a mistyped label is only one miss.
_WILDEST = 5


@dataclass(frozen=True, eq=False, repr=False)
class Adaptive(Calibration, kind="adaptive", holds_rows=False):
    """Recent scores, and how far each level has had to move."""

    recent: Conformal
    offsets: Tensor
    seen: int
    """How many rows it has been updated with."""
    classes: tuple[Adaptive, ...] | None = field(default=None, metadata=OPTIONAL)
    """The same for the rows of each class."""

    @classmethod
    def starting_from(cls, start: Conformal) -> Adaptive:
        classes = tuple(map(cls.starting_from, start.classes or ())) or None
        offsets = torch.zeros(len(_LEVELS), dtype=torch.float64)
        return cls(replace(start, classes=None), offsets, 0, classes)

    def by_class(self) -> Calibration:
        return ByClass.of(self.classes)

    @property
    def rows(self) -> int:
        return self.recent.rows

    def threshold(self, level: float) -> Threshold:
        check_number("level", level, 0, 1, "()")
        if self.shortfall(level):
            return np.inf
        bounds = self._bounds(self._asked(np.array([level])))
        return self.recent.as_threshold(*bounds[:, 0].tolist())

    def shape(self, levels: np.ndarray) -> np.ndarray | None:
        ends = self.recent.shape(asked := self._asked(levels))
        return None if ends is None else self._grown(ends, asked)

    def _asked(self, levels: np.ndarray) -> np.ndarray:
        """What is asked of the scores, to cover at these levels."""
        return levels + np.interp(levels, _LEVELS, self._moved() - _LEVELS)

    def _moved(self) -> np.ndarray:
        """In order, so that a higher level never gives a smaller region."""
        return np.sort(_LEVELS + self.offsets.numpy())

    def _bounds(self, levels: np.ndarray) -> np.ndarray:
        return self._grown(self.recent.bounds(levels), levels)

    def _grown(self, bounds: np.ndarray, levels: np.ndarray) -> np.ndarray:
        scores = self.recent.scores.numpy()
        ordered = scores.reshape(len(scores), -1)[:, -1]
        growth = _GROWTH * (levels - 1).clip(0) * (np.ptp(ordered) or 1)
        if not isinstance(self.recent, Predictive):
            # Scores with no shape cannot move a region, so it keeps the middle of the mixture.
            bounds = np.stack([bounds[0].clip(max=0), bounds[1].clip(min=0)])
        return np.stack([bounds[0] - growth, bounds[1] + growth])

    def after(self, scores: np.ndarray) -> Adaptive:
        """With one block of a distribution's conformal scores."""
        recent, offsets = self.recent, self.offsets.numpy()
        scores = recent.completed(scores, self.seen)
        if recent.rows:
            covered = recent.admits(self._bounds(self._moved()), scores).mean(0)
            counted = np.clip(self.seen + len(scores) - _SETTLING, 0, len(scores))
            # A long run of hits is no reason to promise much less.
            offsets = np.maximum(
                offsets + _GAMMA * counted * (_LEVELS - covered), 2 * (_LEVELS - 1)
            )
            usual = np.abs(np.nan_to_num(recent.bounds(np.array([0.95])), neginf=0)).max()
            scores = scores.clip(-_WILDEST * max(usual, 1), _WILDEST * max(usual, 1))
        counts, memory = recent.counts, np.clip(self.seen + len(scores), _FIRST_MEMORY, _MEMORY)
        counts = counts * min(memory - len(scores), recent.rows, counts.sum()) / (counts.sum() or 1)
        # Equal weights are dropped at random, and not from one end of the scores.
        order = np.random.default_rng(0).permutation(recent.rows)
        kept = order[(-counts[order]).argsort(kind="stable")[:_MOST_ROWS]]
        old = recent.scores.numpy()[kept].reshape(-1, *scores.shape[1:])
        together = np.concatenate([old, scores]), np.append(counts[kept], np.ones(len(scores)))
        return Adaptive(
            recent.holding(*together), torch.from_numpy(offsets), self.seen + len(scores)
        )


def updated(calibration: Calibration, arrived: Scored) -> Calibration:
    """One target's calibration, after these rows in their order."""
    if not len(arrived.y):
        return calibration
    scores = in_parts(arrived.distribution, lambda part, y: part.conformal_score(y), arrived.y)
    masks = rows_of_each_class(arrived)
    if not isinstance(calibration, Adaptive):
        assert isinstance(calibration, Conformal)
        empty = Conformal(classes=(Conformal(),) * len(masks) or None)
        calibration = Adaptive.starting_from(calibration if calibration.rows else empty)
    if not masks:
        calibration = replace(calibration, recent=Predictive.with_both_tails(calibration.recent))
    pairs = zip(calibration.classes or (), masks, strict=False)
    classes = tuple(_after_all(own, scores[rows]) for own, rows in pairs)
    return replace(_after_all(calibration, scores), classes=classes or None)


def _after_all(calibration: Adaptive, scores: np.ndarray) -> Adaptive:
    for block in np.array_split(scores, -(-len(scores) // _BLOCK)) if len(scores) else ():
        calibration = calibration.after(block)
    return calibration
