"""What a fit finds in its rows before it trains, and what it measures on them afterwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dubito.core.rows import TensorRows
from dubito.core.trial import Trial
from dubito.data.inputs import Inputs
from dubito.data.sampling import Sampling
from dubito.data.tables.frame import Frame
from dubito.data.tables.levels import Levels
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.scored import Scored
from dubito.use.newness.discounts import ToBaseRates
from dubito.use.newness.gaps import GapTrial, TableGaps
from dubito.use.newness.kinds import Newness
from dubito.use.newness.rehearsal import Rehearsal, periods_within
from dubito.use.newness.search import Search
from dubito.use.newness.signs import Gaps, SignReader

# A fit with no held-out rows measures its gaps on so many of the training rows.
_TRAINING_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Measuring:
    """For a table."""

    rehearsal: Rehearsal
    gaps: TableGaps | None

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        rows: TensorRows,
        values: Tensor,
        levels: Levels | None,
        likelihood: Likelihood,
        sampling: Sampling,
        seed: int,
        has_gaps: bool = True,
    ) -> Measuring | None:
        """None if nothing about a row can be new. `sampling` says what is not to be looked for."""
        search = Search(inputs, rows, values, likelihood)
        subjects = search.subjects() if sampling.groups is None else None
        clock = None if sampling.time is False else search.clock(sampling.time_column)
        gaps = TableGaps(inputs, subjects) if has_gaps and isinstance(inputs, Frame) else None
        gaps = gaps if gaps and gaps.each else None
        if not (subjects or clock or gaps):
            return None
        none = Gaps(torch.zeros(0, dtype=torch.int64), torch.zeros(0, dtype=torch.float64))
        reader = SignReader(gaps.record() if gaps else none, subjects, clock)
        return cls(Rehearsal(reader, inputs, rows, values, levels, seed), gaps)

    @property
    def reader(self) -> SignReader:
        return self.rehearsal.reader

    def newness(
        self,
        likelihood: Likelihood,
        held_out: Sequence[Scored],
        rehearsed: Callable[[list[Trial]], list[Distribution]],
        others: Callable[[int], Scored] | None = None,
        place: int | None = None,
    ) -> tuple[list[Newness], tuple[Scored, ...]]:
        """For each target of one fit, which may be of the target at `place` alone. And its
        held-out rows, less any that turned out to be a kind of their own.

        `rehearsed` predicts each trial's tested rows. Where the held-out rows cannot be predicted
        `again`, `others` gives up to so many rows that can.
        """
        rows = self.rehearsal.rows
        y = rows.y if place is None else rows.y[:, place]
        weight = None if rows.info.weight is None else rows.info.weight.numpy()
        baseline = likelihood.baseline(likelihood.summary(likelihood.decode(y), weight), 1)
        each = [Newness(ToBaseRates.of(own)) for own in baseline.marginals or [baseline]]
        if not baseline.takes_doubt:
            return each, tuple(held_out)
        if trials := self.rehearsal.trials(y, likelihood):
            pairs = zip(trials, rehearsed(trials), strict=True)
            scored = [trial.tested.scored_by(p, likelihood).each_target() for trial, p in pairs]
            each = [*map(self.rehearsal.added_to, each, zip(*scored, strict=True))]
        ordinary = list(held_out)
        if self.gaps:
            tested = held_out
            if others and not (held_out and held_out[0].again):
                tested = others(_TRAINING_ROWS).each_target()
            for target, own in enumerate(tested):
                trial = GapTrial(self.gaps, self.reader, own, len(rows))
                each[target] = trial.added_to(each[target])
                if tested is held_out and not (plain := trial.ordinary(each[target])).all():
                    inputs = own.rows and own.rows.take(torch.from_numpy(np.flatnonzero(plain)))
                    ordinary[target] = own.take(plain)._replace(rows=inputs)
        # With no held-out rows, a model has no intervals or sets for any kind of row.
        return each if held_out else [own.uncalibrated() for own in each], tuple(ordinary)

    def periods_of(self, held_out: Scored) -> np.ndarray | None:
        """Each row's period, going by the feature that rises with the time."""
        feature, rows = self.rehearsal.time_feature, held_out.rows
        if feature is None or not isinstance(rows, TensorRows):
            return None
        return periods_within([rows.x[:, feature].double().numpy()])

    def with_time_feature(self, rows: TensorRows) -> TensorRows:
        """The training rows, with word of any feature in which later rows are allowed for."""
        if (feature := self.rehearsal.time_feature) is None or rows.info.time is not None:
            return rows
        return replace(rows, spec=replace(rows.spec, time_feature=feature))
