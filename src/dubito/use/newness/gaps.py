"""What it costs to lack a column's value, measured by taking it from held-out rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.core.rows import Rows
from dubito.core.seeds import generator
from dubito.data.tables.columns import Category
from dubito.data.tables.frame import Frame
from dubito.uncertainty.calibration.conformal import Conformal
from dubito.uncertainty.calibration.temperature import best_temperature
from dubito.uncertainty.distribution import Distribution, join_rows
from dubito.uncertainty.scored import Scored
from dubito.use.newness.discounts import Answer, Cause, measured
from dubito.use.newness.kinds import ALL_BLANK, SOME_GAPS, GapLosses, Kind, Newness, calibrated_kind
from dubito.use.newness.signs import FIRST_GAP, Gaps, SignReader, Subjects

# How many rows are predicted in all: to rank the gaps, and to measure the worst one by one. That
# keeps the work to a few per cent of a fit.
_RANKING_ROWS, _MEASURING_ROWS, _MOST_MEASURED = 1500, 4000, 12
_FEWEST_TO_RANK, _MOST_FOR_A_KIND, _RANK, _VALUES_AT_ONCE = 16, 800, 32, 2**22
# A gap is worth measuring if it moves the answers by this share of their variance.
_NOTICEABLE = 0.01
# From so many blanks, or this share of a small table's rows, a model learns what a blank means.
_LEARNED_FROM, _LEARNED_FROM_SHARE = 30, 0.1
# Rows that were blank in training get a kind only if chance explains their misses this seldom.
_CHANCE = 0.01


class Gap(NamedTuple):
    column: int
    level: float
    features: slice
    encoded: Tensor
    """What those features are in a row that has the gap."""
    seen: int
    """How many training rows had it, if their features show that."""


@dataclass(frozen=True, eq=False)
class TableGaps:
    """The gaps that a table's rows can have. The column of `subjects` has a kind of its own."""

    frame: Frame
    subjects: Subjects | None

    @cached_property
    def each(self) -> list[Gap]:
        found, start = [], 0
        for place, column in enumerate(self.frame.every_column):
            features, start = slice(start, start + column.width), start + column.width
            if self.subjects and place == self.subjects.column:
                continue
            found.append(Gap(place, math.nan, features, column.blank(), column.told_blanks))
            if isinstance(column, Category) and column.unseen >= len(column.levels):
                found.append(Gap(place, column.unseen, features, column.new_level(), 0))
        return found

    def record(self) -> Gaps:
        columns = torch.tensor([gap.column for gap in self.each], dtype=torch.int64)
        return Gaps(columns, torch.tensor([gap.level for gap in self.each], dtype=torch.float64))

    def opened(self, x: Tensor, flags: Tensor) -> Tensor:
        """Encoded rows with the gaps that `flags`, (rows, gaps), gives each."""
        x = x.clone()
        for place in flags.any(0).nonzero()[:, 0].tolist():
            x[flags[:, place], self.each[place].features] = self.each[place].encoded
        return x

    def flags_for(self, sign: int, rows: int) -> Tensor:
        """(rows, gaps): what makes rows of the kind that has this sign."""
        blanks = torch.tensor([math.isnan(gap.level) for gap in self.each])
        if sign == SOME_GAPS:
            rng = generator(0, "gaps")
            rates = torch.rand(rows, 1, generator=rng)
            return blanks & (torch.rand(rows, len(blanks), generator=rng) < rates)
        own = blanks if sign == ALL_BLANK else torch.arange(len(blanks)) == sign - FIRST_GAP
        return own.expand(rows, -1)


@dataclass(frozen=True, eq=False)
class GapTrial:
    """One target's held-out rows, which must be able to be predicted `again`."""

    gaps: TableGaps
    reader: SignReader
    held_out: Scored
    training_rows: int

    def added_to(self, newness: Newness) -> Newness:
        """With a kind for each gap that matters, one for several at once, and one for all."""
        moves = self._moves()
        # Against each row's own variance, since a few wide rows would hide what the rest lose.
        own = self._own_variance[: moves.shape[1]]
        harm = ((moves**2).sum(2) / (own + own.median())).mean(1)
        newness = replace(newness, gaps=self._losses(moves, newness))
        worst = harm.argsort(descending=True, stable=True)[:_MOST_MEASURED].tolist()
        worst = [gap for gap in worst if harm[gap] > _NOTICEABLE / 2 and len(harm) > 1]
        rows = min(_MEASURING_ROWS // (len(worst) + 1), _MOST_FOR_A_KIND)
        each = self._with([self.gaps.flags_for(FIRST_GAP + gap, rows) for gap in worst])
        for gap, scored in zip(worst, each, strict=True):
            # A few blanks may have meant something in training, which a correction would undo.
            cause = Cause.KNOWN_GAP if self.gaps.each[gap].seen else Cause.GAP
            newness = self._with_own_kind(newness, gap, scored, cause)
        for gap in filter(self._is_learned, range(len(harm))):
            if blank := self._poorly_covered(self.gaps.each[gap]):
                newness = self._with_own_kind(newness, gap, blank, Cause.KNOWN_GAP)
        for sign in (SOME_GAPS, ALL_BLANK) if len(harm) > 1 else (ALL_BLANK,):
            newness = self._with_shared_kind(newness, sign, rows)
        return newness

    def ordinary(self, newness: Newness) -> np.ndarray:
        """Flags the held-out rows that have no gap with a kind of its own."""
        own = [kind.sign - FIRST_GAP for kind in newness.kinds if kind.sign >= FIRST_GAP]
        found = np.ones(len(self._x), bool)
        for gap in filter(self._is_learned, own):
            found &= ~self._has(self.gaps.each[gap])
        return found if found.mean() > 0.5 else np.ones_like(found)

    @cached_property
    def _x(self) -> Tensor:
        return cast(Rows, self.held_out.rows).loaded().x

    @cached_property
    def _order(self) -> Tensor:
        return torch.randperm(len(self._x), generator=generator(0, "gaps"))

    @cached_property
    def _own_variance(self) -> Tensor:
        """In the units of the `expectations`, for the rows in their `_order`."""
        predicted = self.held_out.distribution[self._order]
        if (means := predicted.expectations()).shape[1] == 1:
            return predicted.total_uncertainty()
        return (means * (1 - means)).sum(1).clamp(min=1e-6)

    def _is_learned(self, gap: int) -> bool:
        enough = min(_LEARNED_FROM, _LEARNED_FROM_SHARE * self.training_rows)
        return self.gaps.each[gap].seen >= enough

    def _has(self, gap: Gap) -> np.ndarray:
        return (self._x[:, gap.features] == gap.encoded).all(1).numpy()

    def _predicted(self, rows: Tensor, flags: Tensor) -> Distribution:
        again = cast(Callable[[Tensor, Tensor], Distribution], self.held_out.again)
        step = max(_VALUES_AT_ONCE // self._x.shape[1], 1)
        pairs = zip(rows.split(step), flags.split(step), strict=True)
        return join_rows(again(some, self.gaps.opened(self._x[some], own)) for some, own in pairs)

    def _with(self, each: list[Tensor]) -> list[Scored]:
        """For each of some flags of one size: up to as many rows, predicted with those gaps."""
        if not each:
            return []
        rows = self._order[: len(each[0])]
        flags, some = (
            torch.cat([own[: len(rows)] for own in each]),
            self.held_out.take(rows.numpy()),
        )
        predicted = self._predicted(rows.repeat(len(each)), flags)
        parts = torch.arange(len(flags)).split(len(rows))
        return [some._replace(distribution=predicted[part]) for part in parts]

    def _moves(self) -> Tensor:
        """(gaps, rows, expectations): what each gap alone does to a few rows' answers."""
        count = len(self.gaps.each)
        rows = self._order[: max(_RANKING_ROWS // (count + 1), _FEWEST_TO_RANK)]
        flags = torch.eye(count + 1, dtype=torch.bool)[:, :count].repeat_interleave(len(rows), 0)
        each = self._predicted(rows.repeat(count + 1), flags).expectations()
        each = each.view(count + 1, len(rows), -1)
        unlearned = torch.tensor([not self._is_learned(gap) for gap in range(count)])
        return (each[:-1] - each[-1]) * unlearned[:, None, None]

    def _losses(self, moves: Tensor, newness: Newness) -> GapLosses:
        spread = self.held_out.distribution.expectations().var(0, correction=0).sum()
        noise = self._own_variance.median()
        explained = float(spread + _NOTICEABLE * noise)
        flat = moves.flatten(1) / math.sqrt(explained * moves.shape[1])
        axes, sizes, _ = torch.linalg.svd(flat, full_matrices=False)
        together = (axes * sizes)[:, :_RANK].contiguous()
        alone = ((flat**2).sum(1) - (together**2).sum(1)).clamp(min=0)
        blanks = self.gaps.flags_for(ALL_BLANK, 1)[0]
        is_new = not all(map(self._is_learned, blanks.nonzero()[:, 0].tolist()))
        noticeable = 10 * _NOTICEABLE * float(noise) / explained
        return GapLosses(together, alone, noticeable, blanks.double() * is_new)

    def _poorly_covered(self, gap: Gap) -> Scored | None:
        """The held-out rows that really have the gap, if their regions miss far too often."""
        if not (rows := self._has(gap)).any():
            return None
        scored, threshold = self.held_out.take(rows), Conformal.of(self.held_out).threshold(0.9)
        held = int(scored.distribution.coverage(threshold, scored.targets)["coverage"].sum())
        return scored if scipy.stats.binom.cdf(held, rows.sum(), 0.9) < _CHANCE else None

    def _with_own_kind(self, newness: Newness, gap: int, scored: Scored, cause: Cause) -> Newness:
        signs = self.reader.blank(len(scored.y))
        signs[:, FIRST_GAP + gap] = 1
        answer, amount = Answer.of(scored.distribution), signs[:, FIRST_GAP + gap]
        kind = Kind(FIRST_GAP + gap, measured(answer, scored, amount, cause, newness.base_rates))
        judged = newness.with_kind(kind)(scored.distribution, signs)
        return newness.with_kind(calibrated_kind(kind, scored._replace(distribution=judged)))

    def _with_shared_kind(self, newness: Newness, sign: int, rows: int) -> Newness:
        kind, flags = Kind(sign, newness.base_rates), self.gaps.flags_for(sign, rows)
        (scored,) = self._with([flags])
        signs = self.reader.blank(len(scored.y))
        signs[:, FIRST_GAP:] = flags[: len(signs)]
        # Until it has a score of its own, it takes every row that it applies to.
        first = newness.with_kind(replace(kind, scores={"nll": math.inf}))
        scored = scored._replace(distribution=first(scored.distribution, signs))
        own = scored.distribution.row_kinds.numpy() == len(newness.kinds) + 1
        scored = scored.take(own) if own.sum() >= _FEWEST_TO_RANK else scored
        if sign == ALL_BLANK and newness.base_rates.variance is not None:
            # The members may have had more doubt of such a row than the base rates leave.
            kind = replace(kind, temperature=min(best_temperature(scored), 1.0))
            scored = scored.tempered(kind.temperature)
        return newness.with_kind(calibrated_kind(kind, scored))
