"""What is new about a row, read from that row alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dubito.core.recording import is_exporting
from dubito.storage.records import Record

SUBJECT, HORIZON, FIRST_GAP = 0, 1, 2
"""The places of the signs. A flag for each gap follows the first two."""


@dataclass(frozen=True, eq=False)
class Subjects(Record, kind="subjects", holds_rows=False):
    """The column that says whom a row is about."""

    name: str
    column: int
    known: Tensor
    """Its values in training."""
    feature: int
    low: float
    high: float
    """The range of its first feature in training."""

    def in_range(self, x: Tensor) -> Tensor:
        """Encoded rows in which a subject with a higher number is no more extreme than another."""
        own = torch.arange(int(x.shape[1]), device=x.device) == self.feature
        return x.clamp(self.low, self.high).where(own, x)

    def are_new(self, values: Tensor) -> Tensor:
        own = values[:, self.column]
        if is_exporting():  # ONNX has no operator for isin.
            return ~(own[:, None] == self.known).any(1)
        return ~torch.isin(own, self.known)


@dataclass(frozen=True, eq=False)
class Clock(Record, kind="clock", holds_rows=False):
    """The column that says when a row arose, and its range in training."""

    name: str
    column: int
    first: float
    last: float

    def horizons(self, values: Tensor) -> Tensor:
        """How far each row lies outside the training period, in lengths of that period."""
        time = values[:, self.column]
        time = time.masked_fill(~time.isfinite(), self.last)
        return (time - time.clamp(self.first, self.last)).abs() / (self.last - self.first)


@dataclass(frozen=True, eq=False, repr=False)
class Gaps(Record, kind="gaps", holds_rows=False):
    """The ways in which a column can fail to inform: it is blank, or has a level never seen."""

    columns: Tensor
    levels: Tensor
    """The value that stands for an unseen level, or NaN if the gap is a blank."""

    def __len__(self) -> int:
        return len(self.columns)

    def flags(self, values: Tensor) -> Tensor:
        """(rows, gaps)."""
        own = values.index_select(1, self.columns)
        return (own.isnan() & self.levels.isnan()) | (own == self.levels)


@dataclass(frozen=True, eq=False, repr=False)
class SignReader(Record, kind="sign-reader", holds_rows=False):
    """From a table's `values`, as `Inputs.encode_with_values` gives them, to (rows, signs)."""

    gaps: Gaps
    subjects: Subjects | None = None
    clock: Clock | None = None

    def __call__(self, values: Tensor) -> Tensor:
        zeros = torch.zeros_like(values[:, 0])
        new = self.subjects.are_new(values).double() if self.subjects else zeros
        horizon = self.clock.horizons(values) if self.clock else zeros
        gaps = [self.gaps.flags(values).double()] if len(self.gaps) else []
        return torch.cat([new[:, None], horizon[:, None], *gaps], 1)

    def blank(self, rows: int) -> Tensor:
        """The signs of rows with nothing new about them."""
        return torch.zeros(rows, FIRST_GAP + len(self.gaps), dtype=torch.float64)

    def owners(self) -> Tensor:
        """The column of each sign. One that is never given belongs to the first."""
        roles = [role.column if role else 0 for role in (self.subjects, self.clock)]
        return torch.cat([torch.tensor(roles), self.gaps.columns])
