"""Doubt about a number that grows with the time since training ended.

The world is taken to drift as a random walk, so the variance grows in proportion to the time. The
forward folds show how fast: their models are also scored on rows long after their own period.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.core.seeds import generator
from dubito.core.splits import Folds
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.scored import Scored
from dubito.methods.blend.mix import evidence

_FASTEST = 100


@dataclass(frozen=True, eq=False, repr=False)
class HorizonVariance(FittedWrapper, kind="horizon"):
    """Times are in the units of the feature at `place`. The `base` sees none after the `newest`."""

    place: int
    newest: float
    usual: float
    """How far ahead the rows were that calibrated the `base`."""
    rate: float
    """Each unit of time beyond that adds this many times the variance."""

    def forward(self, x: Tensor) -> Distribution:
        time = x[:, self.place]
        is_time = torch.arange(int(x.shape[1]), device=x.device) == self.place
        predicted = self.base(x.clamp(max=self.newest).where(is_time, x))
        return _aged(predicted, self.rate * (time.cpu().double() - self.newest - self.usual))

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.base.held_out(plan, data)


@dataclass(frozen=True, eq=False)
class Horizons:
    """How far ahead of each fold's training the `rows` at these `positions` are."""

    rows: TensorRows
    folds: Folds
    positions: Tensor

    @property
    def place(self) -> int | None:
        return None if self.rows.info.time is None else self.rows.spec.time_feature

    def as_seen(self, x: Tensor, chosen: Tensor | None) -> Tensor:
        """Their features, with no time past the end of each one's own or `chosen` fold."""
        if self.place is not None:
            x = x.clone()
            x[:, self.place] = self._ends(chosen)
        return x

    def around(self, model: Fitted, scored_by: Callable[[Tensor], Scored]) -> Fitted:
        """`scored_by` takes a fold for each row, and gives that fold's prediction for it."""
        if self.place is None:
            return model
        time, chosen = self.rows.x[:, self.place].double(), self._any_earlier()
        usual = float((time[self.positions] - self._ends(None)).mean())
        stale, beyond = scored_by(chosen), time[self.positions] - self._ends(chosen) - usual
        y, weights = stale.targets, torch.from_numpy(evidence(stale))

        def loss(log_rate: float) -> float:
            aged = _aged(stale.distribution, np.expm1(log_rate) * beyond)
            return -float(aged.log_prob(y) @ weights)

        best = scipy.optimize.minimize_scalar(
            loss, bounds=(0, np.log1p(_FASTEST)), options={"xatol": 1e-3}
        ).x
        return HorizonVariance(model, self.place, float(time.max()), usual, float(np.expm1(best)))

    def _ends(self, chosen: Tensor | None) -> Tensor:
        ends = torch.stack([self.rows.x[kept, self.place].max() for kept in self.folds.kept])
        return ends[self.folds.fold_of(self.positions) if chosen is None else chosen]

    def _any_earlier(self) -> Tensor:
        """For each row, a fold at random that knows neither its time nor its group."""
        time, group = cast(Tensor, self.rows.info.time), self.rows.info.group
        allowed = [time[self.positions] > time[kept].max() for kept in self.folds.kept]
        if group is not None:
            for flags, kept in zip(allowed, self.folds.kept, strict=True):
                flags &= ~torch.isin(group[self.positions], group[kept])
        rng = generator(0, "horizon")
        return torch.multinomial(torch.stack(allowed, 1).float(), 1, generator=rng)[:, 0]


def _aged(predicted: Any, growth: Tensor) -> Distribution:
    return predicted.with_epistemic(growth.clamp(min=0) * predicted.total_uncertainty())
