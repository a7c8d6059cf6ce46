"""What a table's student reads: the features, their ramps, and a place for each repeated value."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from dubito.core.privacy import outer_bounds
from dubito.core.rows import TensorRows
from dubito.methods.blend.piecewise_linear import ramps_for
from dubito.storage.records import FEWEST_ROWS, Record

_RAMPS_A_COLUMN, _RAMPS_IN_ALL = 12, 160
_BINS, _MOST_REPEATING = 8192, 8
# A column repeats if so many of the rows share their very value with a few others.
_LEAST_REPEATED = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class StudentInputs(Record, kind="student-inputs", holds_rows=False):
    """Ramps let a network bend sharply, as trees do. A value that repeats may stand for a batch or
    a site, which a Gaussian process would look up in its rows. The student learns a vector for it.
    """

    low: Tensor
    high: Tensor
    """(features, 1) twice: the range that it was taught on. Beyond it, its answer stays put."""
    columns: Tensor
    middles: Tensor
    slopes: Tensor
    """The feature of each ramp, and (ramps, 1) twice."""
    repeating: Tensor
    """The features whose values repeat."""
    places: Tensor
    """(those × bins,): the vector of each fine bin of their range, or 0 if it has few rows."""

    @classmethod
    def of(cls, rows: TensorRows, taught: Tensor) -> StudentInputs:
        """From the training rows, and the rows that the student will learn from."""
        x, groups = rows.x, torch.arange(len(rows)) if rows.info.group is None else rows.info.group
        bounds = outer_bounds(torch.cat([x, taught]).numpy())
        low, high = torch.from_numpy(bounds).double()[:, :, None]
        columns, middles, widths = ramps_for(x.double(), _RAMPS_A_COLUMN, _RAMPS_IN_ALL)
        codes = (column.unique(return_inverse=True)[1] for column in x.T)
        each = [(own, _repeated(own, groups)) for own in codes]
        shared = torch.stack([repeated[own].float().mean() for own, repeated in each])
        values = torch.stack([repeated.sum() for _, repeated in each])
        # The ramps already tell a few values apart.
        values = values * ((shared > _LEAST_REPEATED) & (values > _RAMPS_A_COLUMN))
        repeating = values.argsort(descending=True, stable=True)[:_MOST_REPEATING]
        repeating = repeating[values[repeating] > 0]
        ramps = columns, middles[:, None], 1 / widths[:, None]
        bins = _bins(x.double().T, low, high, repeating).flatten()
        enough = _repeated(bins, groups.repeat(len(repeating)), len(repeating) * (_BINS + 1))
        return cls(low, high, *ramps, repeating, (enough.cumsum(0) * enough).int())

    @property
    def vectors(self) -> int:
        return int(self.places.max()) + 1 if len(self.places) else 0

    def __call__(self, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        """From (features, rows) in float64: those with their ramps, and the places of any vectors.

        With the rows last, picking a feature copies one block.
        """
        x = x.clamp(self.low, self.high)
        places = None
        if len(self.places):
            places = self.places[_bins(x, self.low, self.high, self.repeating)].long()
        x, middles, slopes = (each.to(dtype) for each in (x, self.middles, self.slopes))
        ramps = ((x.index_select(0, self.columns) - middles) * slopes).clamp(-0.5, 0.5)
        return torch.cat([x, ramps]), places


def _repeated(codes: Tensor, groups: Tensor, count: int = 0) -> Tensor:
    """For each code, whether several groups have it. One group's own would not come again."""
    groups = groups.unique(return_inverse=True)[1]
    pairs = (codes * (size := len(groups) + 1) + groups).unique()
    return (pairs // size).bincount(minlength=count) >= FEWEST_ROWS


def _bins(x: Tensor, low: Tensor, high: Tensor, features: Tensor) -> Tensor:
    """(those features, rows), numbered in one run."""
    own, low, high = (each.index_select(0, features) for each in (x, low, high))
    firsts = (_BINS + 1) * torch.arange(int(features.shape[0]))[:, None]
    return ((own - low) * (_BINS / (high - low))).long() + firsts
