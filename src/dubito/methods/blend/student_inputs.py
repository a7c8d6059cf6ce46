"""What a table's student reads: the features, their ramps, and a place for each repeated value."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from dubito.privacy import FEWEST_ROWS, outer_bounds
from dubito.storage.records import Record

_RAMPS_A_COLUMN, _RAMPS_IN_ALL, _NARROWEST = 12, 160, 1e-3
# Ramps end on multiples of this, so that none names a row's value.
_GRAIN = 2**-10
_BINS, _MOST_REPEATING = 8192, 8
# A column repeats if so many of the rows share their very value with a few others.
_LEAST_REPEATED = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class StudentInputs(Record, kind="student-inputs"):
    """Ramps let a network bend sharply, as trees do (Gorishniy, Rubachev and Babenko 2022). A value
    that repeats may stand for a batch or a site, which a Gaussian process would look up in its rows.
    The student learns a vector for it instead.
    """

    low: Tensor
    high: Tensor
    """(features,) twice: the range that it was taught on, beyond which its answer stays as it is."""
    columns: Tensor
    middles: Tensor
    slopes: Tensor
    """(ramps,) each."""
    repeating: Tensor
    """The features whose values repeat."""
    places: Tensor
    """(those × bins,): for each fine bin of their range, its vector. With too few rows that is 0."""

    @classmethod
    def of(cls, x: Tensor, taught: Tensor) -> StudentInputs:
        """From the training rows, and the rows that the student will learn from."""
        low, high = torch.from_numpy(outer_bounds(taught.double().numpy()))
        counts = [column.unique(return_counts=True)[1] for column in x.T]
        numbers = [place for place, own in enumerate(counts) if len(own) > 2]
        each = min(_RAMPS_IN_ALL // max(len(numbers), 1), _RAMPS_A_COLUMN)
        shared = torch.tensor([own[own >= FEWEST_ROWS].sum() / len(x) for own in counts])
        values = torch.tensor([(own >= FEWEST_ROWS).sum() for own in counts])
        # The ramps already tell a few values apart.
        values = values * ((shared > _LEAST_REPEATED) & (values > max(each, 2)))
        repeating = values.argsort(descending=True, stable=True)[:_MOST_REPEATING]
        repeating = repeating[values[repeating] > 0]
        empty = cls(low, high, *_ramps(x.double(), numbers, each), repeating, repeating[:0])
        rows = empty._bins(x.double()).flatten().bincount(minlength=len(repeating) * (_BINS + 1))
        places = (rows >= FEWEST_ROWS).cumsum(0) * (rows >= FEWEST_ROWS)
        return cls(**vars(empty) | {"places": places.short()})

    @property
    def vectors(self) -> int:
        return int(self.places.max()) + 1 if len(self.places) else 0

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """From rows in float64: the features with their ramps, and the places of any vectors."""
        x = x.maximum(self.low).minimum(self.high)
        ramps = ((x.index_select(1, self.columns) - self.middles) * self.slopes).clamp(-0.5, 0.5)
        places = self.places[self._bins(x)].long() if self.repeating.numel() else None
        return torch.cat([x, ramps], 1), places

    def _bins(self, x: Tensor) -> Tensor:
        shares = ((x - self.low) / (self.high - self.low)).index_select(1, self.repeating)
        return (shares * _BINS).long() + (_BINS + 1) * torch.arange(int(self.repeating.numel()))


def _ramps(x: Tensor, numbers: list[int], each: int) -> tuple[Tensor, Tensor, Tensor]:
    """Between each two quantiles of those features."""
    numbers = numbers if each > 1 else []
    ranks = torch.linspace(0, len(x) - 1, each + 1).long()
    # The outermost lie a few rows in, where a wild value cannot stretch them.
    margin = min(FEWEST_ROWS - 1, (len(x) - 1) // 4)
    edges = x[:, numbers].T.sort().values[:, ranks.clamp(margin, len(x) - 1 - margin)]
    edges = (edges / _GRAIN).round() * _GRAIN
    middles, widths = (edges[:, 1:] + edges[:, :-1]) / 2, edges.diff()
    kept = widths > _NARROWEST
    columns = torch.tensor(numbers, dtype=torch.int64)[:, None].expand_as(kept)
    return columns[kept], middles[kept], 1 / widths[kept]
