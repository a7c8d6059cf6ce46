"""The graph's `unfamiliar` output, which is the flag that `Estimator.unfamiliar` gives."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from dubito.data.embedded import EmbeddedFrame
from dubito.data.tables.columns import Category
from dubito.data.tables.frame import Frame
from dubito.use.drift.reference import distance_name
from dubito.use.drift.watch import DriftMonitor

NAME = "unfamiliar"


@dataclass(frozen=True, eq=False)
class Safeguard:
    monitor: DriftMonitor
    left_out: tuple[str, ...] = ()
    """Columns that the graph cannot read. They would make every row unfamiliar."""

    def __call__(self, given: Mapping[str, Tensor], encoded: Tensor) -> Tensor:
        """(rows,), from the graph's inputs and the same rows encoded."""
        flags = self.ratios(encoded) > 1
        if isinstance(frame := self.monitor.inputs, Frame):
            for holds, columns in frame.by_kind.items():
                full = torch.tensor([not column.missing for column in columns])
                closed = torch.tensor([isinstance(c, Category) and c.closed for c in columns])
                x = given[holds]
                flags = flags | ((x.isnan() & full) | ((x > x.floor()) & closed)).any(1)
        if isinstance(frame, EmbeddedFrame):
            for column, (start, stop) in frame.spans().items():
                if not column.missing and column.name not in self.left_out:
                    gaps = encoded[:, start:stop] - column.blank()
                    flags = flags | (gaps.abs().amax(1) == 0)
        return flags

    def ratios(self, encoded: Tensor) -> Tensor:
        """(rows,): each row's distance from the training rows, as a multiple of the limit."""
        distances, ignored = self.monitor.distances(encoded), {*map(distance_name, self.left_out)}
        return self.monitor.ratios({k: v for k, v in distances.items() if k not in ignored})
