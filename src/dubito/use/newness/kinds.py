"""The kinds of row that a model tells apart, and what it does for each."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import doubles
from dubito.core.recording import is_exporting
from dubito.storage.records import Record
from dubito.uncertainty.calibration.by_kind import ByKind
from dubito.uncertainty.calibration.conformal import Calibration, Conformal
from dubito.uncertainty.calibration.outcomes import Outcomes
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.metrics.table import held_out_scores
from dubito.uncertainty.scored import Scored
from dubito.use.newness.discounts import Answer, Discount, ToBaseRates
from dubito.use.newness.signs import FIRST_GAP, HORIZON, SUBJECT

SOME_GAPS, ALL_BLANK = -1, -2
"""What sets off the two kinds that have no sign of their own."""

NAMED = {SUBJECT: "new subjects", HORIZON: "later"}
"""The kinds whose scores a user is shown."""


@dataclass(frozen=True, eq=False, repr=False)
class Kind(Record, kind="row-kind", holds_rows=False):
    """Rows that are new in one way, and how the model did on held-out rows like them."""

    sign: int
    discount: Discount
    conformal: Calibration = field(default_factory=Conformal)
    outcomes: Outcomes | None = None
    scores: dict[str, float] = field(default_factory=dict)
    temperature: float = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class GapLosses(Record, kind="gap-losses", holds_rows=False):
    """What any set of gaps costs together, as a share of all that the inputs explain.

    Each gap moves a prediction, and the moves are taken to add up. So the cost is a quadratic form
    in the flags, of which `together` is a factor of low rank and `alone` the rest of the diagonal.
    """

    together: Tensor
    alone: Tensor
    noticeable: float
    """A smaller share is lost in the ordinary errors."""
    blanks: Tensor
    """1 for each gap that a row of nothing but blanks has. All 0 if training had such rows."""

    def __call__(self, flags: Tensor) -> Tensor:
        return (((flags @ self.together) ** 2).sum(1) + (flags * self.alone).sum(1)).clamp(max=1)

    def all_blank(self, flags: Tensor) -> Tensor:
        return ((flags * self.blanks).sum(1) >= self.blanks.sum().clamp(min=1)).double()


@dataclass(frozen=True, eq=False, repr=False)
class Newness(Record, kind="newness", holds_rows=False):
    """For one target. Every discount that applies to a row is taken, in the order of `kinds`.

    The row then counts as the kind among those on which the model did worst. Kinds are numbered
    from 1, and 0 is a row with nothing new about it.
    """

    base_rates: ToBaseRates
    kinds: tuple[Kind, ...] = ()
    gaps: GapLosses | None = None

    def __call__(self, predicted: Distribution, signs: Tensor) -> Distribution:
        if not (self.kinds and (is_exporting() or signs.any())):
            return predicted
        answer, numbers = self.discounted(predicted, signs), self._numbers(self._amounts(signs))
        predicted = predicted.doubted(answer.values, answer.variance)
        if any(kind.temperature != 1 for kind in self.kinds):
            temperatures = doubles([1, *(kind.temperature for kind in self.kinds)])
            predicted = predicted.tempered(temperatures.index_select(0, numbers))
        return predicted.of_kinds(numbers)

    def discounted(self, predicted: Distribution, signs: Tensor) -> Answer:
        answer = Answer.of(predicted)
        for kind, amount in zip(self.kinds, self._amounts(signs), strict=True):
            if is_exporting() or amount.any():
                answer = kind.discount(answer, amount)
        return answer

    def calibration(self, ordinary: Calibration) -> Calibration:
        return ByKind((ordinary, *(kind.conformal for kind in self.kinds)))

    def uncalibrated(self) -> Newness:
        bare = (replace(kind, conformal=Conformal(), outcomes=None) for kind in self.kinds)
        return replace(self, kinds=tuple(bare))

    def by_class(self) -> Newness:
        each = (replace(kind, conformal=kind.conformal.by_class()) for kind in self.kinds)
        return replace(self, kinds=tuple(each))

    def kind_of(self, sign: int) -> Kind | None:
        return next((kind for kind in self.kinds if kind.sign == sign), None)

    def with_kind(self, kind: Kind) -> Newness:
        """In place of any that has its sign, or else after the others."""
        if self.kind_of(kind.sign) is None:
            return replace(self, kinds=(*self.kinds, kind))
        return replace(self, kinds=tuple(kind if k.sign == kind.sign else k for k in self.kinds))

    def _amounts(self, signs: Tensor) -> list[Tensor]:
        """For each kind, how much of its discount each row gets."""
        found = {SUBJECT: signs[:, SUBJECT], HORIZON: signs[:, HORIZON]}
        if self.gaps:
            flags = signs[:, FIRST_GAP:]
            own = [kind.sign for kind in self.kinds if kind.sign >= FIRST_GAP]
            measured = doubles([FIRST_GAP + gap in own for gap in range(len(self.gaps.alone))])
            # A gap's own discount was measured with the other telling columns in place.
            informed = 1 - self.gaps.all_blank(flags)
            only = informed * ((flags * measured).sum(1) == 1)
            lost = informed * self.gaps(flags * (1 - only[:, None] * measured))
            found |= {sign: only * signs[:, sign] for sign in own}
            found |= {SOME_GAPS: lost, ALL_BLANK: 1 - informed}
            # The base rates already allow for how subjects differ.
            found[SUBJECT] = found[SUBJECT] * informed * (1 - lost)
        return [found[kind.sign] for kind in self.kinds]

    def _numbers(self, amounts: list[Tensor]) -> Tensor:
        numbers = torch.zeros_like(amounts[0]).long()
        ranked = sorted(enumerate(self.kinds), key=lambda pair: pair[1].scores.get("nll", 0))
        for place, kind in ranked:
            least = self.gaps.noticeable if self.gaps and kind.sign == SOME_GAPS else 0
            numbers = numbers.masked_fill(amounts[place] > least, place + 1)
        return numbers


def calibrated_kind(kind: Kind, scored: Scored, periods: np.ndarray | None = None) -> Kind:
    """With the calibration and the scores of these held-out rows, whose discounts are taken."""
    # The past shows how far the world drifts, but not which way it will go next.
    conformal = Conformal.of(scored, symmetric=periods is not None)
    outcomes, scores = Outcomes.of(scored, periods), held_out_scores(scored, conformal)
    return replace(kind, conformal=conformal, outcomes=outcomes, scores=scores)
