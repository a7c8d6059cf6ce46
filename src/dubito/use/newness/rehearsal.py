"""Trials in which whole subjects, or all later rows, are held out, and the kinds that they give."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.core.rows import RowInfo, TensorRows, shuffles
from dubito.core.seeds import derive
from dubito.core.splits import Splitter, after, folds_of, joined_groups
from dubito.core.trial import Trial
from dubito.data.inputs import Inputs
from dubito.data.tables.columns import Date
from dubito.data.tables.frame import Frame
from dubito.data.tables.levels import Levels
from dubito.errors import DubitoError
from dubito.uncertainty.distribution import join_rows
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.scored import Scored
from dubito.use.newness.discounts import Cause, measured
from dubito.use.newness.kinds import Kind, Newness, calibrated_kind
from dubito.use.newness.search import features_of
from dubito.use.newness.signs import HORIZON, SUBJECT, SignReader

# Each trial costs about a seventh of a blend, so seven keep a fit within twice its time.
_SUBJECT_FOLDS, _PAST_SHARES = 3, (0.5, 0.625, 0.75, 0.875)
_MOST_ROWS, _MOST_VALUES, _MOST_TESTED, _FEWEST_ROWS = 30_000, 2**22, 1200, 20
_STOPPING_SHARE = 0.1


class _Part(NamedTuple):
    """One trial, by the positions of its rows."""

    sign: int
    kept: Tensor
    held: Tensor


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """For the training rows of a table, encoded and as `values`."""

    reader: SignReader
    inputs: Inputs
    rows: TensorRows
    values: Tensor
    levels: Levels | None
    seed: int

    def trials(self, y: Tensor, likelihood: Likelihood) -> list[Trial]:
        """With these encoded targets, which may be those of one target among several."""
        found = []
        for part, (known, tested) in zip(self._parts, self._encoded, strict=True):
            known = replace(known, y=y[part.kept])
            at_random = replace(known.info, time=None)
            splitter = Splitter(likelihood.strata)
            stopping = splitter.flags(known, at_random, _STOPPING_SHARE, self.seed)[1]
            found.append(Trial(known, stopping, replace(tested, y=y[part.held])))
        return found

    def added_to(self, newness: Newness, each: Sequence[Scored]) -> Newness:
        """With a kind for new subjects and one for later rows, from each trial's predictions."""
        for sign, cause in ((SUBJECT, Cause.SUBJECT), (HORIZON, Cause.HORIZON)):
            if not (own := [n for n, part in enumerate(self._parts) if part.sign == sign]):
                continue
            parts = [self._parts[number] for number in own]
            held, signs = torch.cat([p.held for p in parts]), torch.cat([*map(self._signs, parts)])
            group = self._subjects if sign == SUBJECT else self.rows.info.group
            weight = self.rows.info.weight
            plain = Scored(
                join_rows(each[number].distribution for number in own),
                np.concatenate([each[number].y for number in own]),
                None if weight is None else weight[held].numpy(),
                None if group is None else group[held].numpy(),
            )
            # A later row may be a new subject's too, and that must not count twice.
            answer = newness.discounted(plain.distribution, signs)
            kind = Kind(sign, measured(answer, plain, signs[:, sign], cause, newness.base_rates))
            judged = plain._replace(distribution=newness.with_kind(kind)(plain.distribution, signs))
            periods = self._periods(parts) if sign == HORIZON else None
            newness = newness.with_kind(calibrated_kind(kind, judged, periods))
        return newness

    @property
    def divisions(self) -> list[tuple[Tensor, Tensor]]:
        """For each of the `trials`, the positions of the rows that it learns from and tests."""
        return [(part.kept, part.held) for part in self._parts]

    @property
    def time_feature(self) -> int | None:
        """The one that rises with the time, if later rows are rehearsed."""
        if not (self.reader.clock and any(part.sign == HORIZON for part in self._parts)):
            return None
        return int(features_of(self.inputs, self.reader.clock.column).nonzero()[0])

    @cached_property
    def _subjects(self) -> Tensor:
        """Each row's, with copies of a row under one."""
        assert self.reader.subjects
        values = self.values[:, self.reader.subjects.column]
        known = ~self.reader.subjects.are_new(self.values)
        # Rows that name no subject, or a rare one that the model pools, are each their own.
        codes = torch.from_numpy(pd.factorize(values.numpy())[0])
        return joined_groups(
            codes.where(known, -1 - torch.arange(len(codes))), self.rows.info.group
        )

    @cached_property
    def _parts(self) -> list[_Part]:
        most = min(max(_MOST_VALUES // self.rows.x.shape[1], 1000), _MOST_ROWS)
        return [
            _Part(sign, kept[:most], self._with_known_levels(held, kept[:most])[:_MOST_TESTED])
            for sign, kept, held in self._divisions()
            if len(kept) >= _FEWEST_ROWS
        ]

    def _with_known_levels(self, held: Tensor, kept: Tensor) -> Tensor:
        """A new level of a category is a gap, whose cost is measured apart. So rows that have one
        are left out, unless they are most of the rows.
        """
        gaps, known = self.reader.gaps, torch.ones(len(held), dtype=torch.bool)
        for column in gaps.columns[~gaps.levels.isnan()].tolist():
            levels = self.values[held, column]
            seen = torch.isin(levels, self.values[kept, column]) | levels.isnan()
            known &= seen if (known & seen).double().mean() > 0.5 else True
        return held[known]

    def _divisions(self) -> Iterator[_Part]:
        """The positions are in random order."""
        order = shuffles([derive(self.seed, "rehearsal")], len(self.rows))[0]
        if self.reader.subjects:
            alike = torch.zeros_like(order)
            folds = folds_of(RowInfo(group=self._subjects), alike, _SUBJECT_FOLDS, self.seed)
            yield from (_Part(SUBJECT, *pair) for pair in zip(folds.kept, folds.held, strict=True))
        if self.reader.clock:
            times = self.values[:, self.reader.clock.column]
            dated, ends = order[times[order].isfinite()], set()
            info = replace(self.rows.info, time=times).take(dated)
            for number, share in enumerate(_PAST_SHARES):
                with suppress(DubitoError):  # Too few times or groups may be left.
                    kept, held = (dated[flags] for flags in after(info, share, self.seed + number))
                    if (end := float(times[kept].max())) not in ends:
                        ends.add(end)
                        yield _Part(HORIZON, kept, held)

    @cached_property
    def _encoded(self) -> list[tuple[TensorRows, TensorRows]]:
        found = []
        for part in self._parts:
            known, tested = self.rows.take(part.kept), self.rows.take(part.held)
            if self.levels and isinstance(self.inputs, Frame):
                levels, values = self.levels.take(part.kept), self.values[part.held]
                levels.as_known(self.inputs, known, tested, values, self.seed)
                for column, start in self.inputs.starts().items():
                    if isinstance(column, Date):  # A later date counts as the last one.
                        tested.x[:, start].clamp_(max=known.x[:, start].max())
            found.append((known, tested))
        return found

    def _signs(self, part: _Part) -> Tensor:
        """Those of the held rows, for a model that knows only the kept ones."""
        signs, clock = self.reader.blank(len(part.held)), self.reader.clock
        if self.reader.subjects:
            signs[:, SUBJECT] = ~torch.isin(self._subjects[part.held], self._subjects[part.kept])
        if clock and part.sign == HORIZON:
            times = self.values[:, clock.column]
            ahead = times[part.held] - times[part.kept].max()
            signs[:, HORIZON] = ahead / (clock.last - clock.first)
        return signs

    def _periods(self, parts: Sequence[_Part]) -> np.ndarray:
        """For each held row, a number for its trial and period together."""
        assert self.reader.clock
        times = [self.values[part.held, self.reader.clock.column].numpy() for part in parts]
        return periods_within(times)


def periods_within(times: Sequence[np.ndarray]) -> np.ndarray:
    """Numbers the periods of some sets of rows, which are of one length and hold a few rows."""
    widest = max(times, key=np.ptp)
    length = np.ptp(widest) / np.clip(len(widest) // 20, 4, 24) or 1
    each = [(own - own.min()) // length + 100 * number for number, own in enumerate(times)]
    return np.concatenate(each).astype(int)
