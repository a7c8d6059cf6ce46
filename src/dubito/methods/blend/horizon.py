"""For rows in time order: a model takes any time after its training as the last one that it saw."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.core.splits import Folds
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.scored import Scored


@dataclass(frozen=True, eq=False, repr=False)
class HorizonVariance(FittedWrapper, kind="horizon", holds_rows=False):
    """Times are in the units of the feature at `place`. The `base` sees none after the `newest`."""

    place: int
    newest: float
    usual: float = 0.0
    rate: float = 0.0
    """In stored files: each unit of time beyond the `usual` adds so many times the variance."""

    beyond_networks = "the extra variance for later dates"

    def forward(self, x: Tensor) -> Distribution:
        time = x[:, self.place]
        is_time = torch.arange(int(x.shape[1]), device=x.device) == self.place
        predicted: Any = self.base(x.clamp(max=self.newest).where(is_time, x))
        if not self.rate:
            return predicted
        growth = self.rate * (time.cpu().double() - self.newest - self.usual)
        return predicted.with_epistemic(growth.clamp(min=0) * predicted.total_uncertainty())

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.base.held_out(plan, data)


def held_at_newest(model: Fitted, rows: TensorRows) -> Fitted:
    """For a model that was trained on these rows."""
    place = _place(rows)
    return model if place is None else HorizonVariance(model, place, float(rows.x[:, place].max()))


def as_seen(x: Tensor, rows: TensorRows, folds: Folds, positions: Tensor) -> Tensor:
    """The features `x` of the rows at these positions, with no time past their own fold's last."""
    if (place := _place(rows)) is not None:
        ends, x = torch.stack([rows.x[kept, place].max() for kept in folds.kept]), x.clone()
        x[:, place] = x[:, place].minimum(ends[folds.fold_of(positions)])
    return x


def _place(rows: TensorRows) -> int | None:
    return None if rows.info.time is None else rows.spec.time_feature
