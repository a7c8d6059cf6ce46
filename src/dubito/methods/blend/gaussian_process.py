"""A Gaussian process as one member (Rasmussen and Williams 2006).

The exact mean takes time in the cube of the training rows. So a large table is cut into cells, each
with a process of its own on the rows that matter most there.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dubito.core.fitted import Fitted
from dubito.core.recording import chunks_of, is_recorded
from dubito.core.rows import TensorRows
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.gaussian import Gaussian
from dubito.likelihoods.limited import LimitedLikelihood
from dubito.likelihoods.positive import Positive
from dubito.methods.blend.kernel import CHUNK_VALUES, Kernel, Targets, correlations
from dubito.storage.records import Record

MOST_ROWS, MOST_FEATURES = 21_000, 64
_MOST_EXACT_ROWS = 1200
_ROWS_A_CELL, _NEAR = 128, 448
_ROUNDS = 3
_HOLDS = "a Gaussian process's training rows, from which their targets can be recovered"


@dataclass(frozen=True, eq=False, repr=False)
class Cells(Record, kind="process-cells", holds_rows=False):
    """A row belongs to the cell whose centre is nearest."""

    scales: Tensor
    """(features,): what a row is multiplied by for that."""
    centres: Tensor
    rows: Tensor
    """(cells, rows): the positions of the training rows that each cell predicts from."""

    @classmethod
    def of(cls, x: Tensor, kernel: Kernel) -> Cells:
        """By k-means, for rows in random order."""
        scales = (kernel.sizes[:2] @ kernel.lengths**-2).sqrt()
        scaled, count = x * scales, max(len(x) // _ROWS_A_CELL, 1)
        centres = scaled[:count].unique(dim=0)
        for _ in range(_ROUNDS):
            homes = torch.cdist(scaled, centres).argmin(1)
            sums, sizes = torch.zeros_like(centres).index_add(0, homes, scaled), homes.bincount()
            centres = sums[: len(sizes)][sizes > 0] / sizes[sizes > 0, None]
        distances = torch.cdist(centres, scaled)
        # By how nearly a row belongs, so that a cell keeps its own outliers.
        near = (distances - distances.amin(0)).topk(_NEAR, largest=False).indices
        return cls(scales, centres, near)

    def find(self, x: Tensor) -> Tensor:
        """(rows,): each one's cell."""
        centres = self.centres
        return ((centres * centres).sum(1) / 2 - (x * self.scales) @ centres.T).argmin(1)


@dataclass(frozen=True, eq=False, repr=False)
class GaussianProcess(Fitted, kind="gaussian-process", holds_rows=_HOLDS):
    """The variance is that given the nearest row alone, which costs far less than the exact one."""

    kernel: Kernel
    x: Tensor
    coefficients: Tensor
    """One for each row of `x`, or with `cells`, for each of their `rows`."""
    centre: float
    scale: float
    of_logs: bool
    likelihood: Gaussian | LimitedLikelihood
    cells: Cells | None = None

    @classmethod
    def of(cls, rows: TensorRows, likelihood: Any, kernel: Kernel) -> GaussianProcess:
        """From rows in random order."""
        x, y, weight, centre, scale = targets_for(rows, likelihood)
        cells = Cells.of(x, kernel) if len(x) > _MOST_EXACT_ROWS else None
        parts = [slice(None)] if cells is None else cells.rows
        each = torch.stack([kernel.solve(x[part], y[part], weight[part]) for part in parts])
        coefficients, of_logs = each[0] if cells is None else each, _takes_logs(likelihood)
        return cls(kernel, rows.x, coefficients, centre, scale, of_logs, likelihood, cells)

    @property
    def members(self) -> int:
        return 1

    def forward(self, x: Tensor) -> Distribution:
        mean, variance = self._moments(x.cpu().double())[:, None]
        mean, variance = self.centre + self.scale * mean, self.scale**2 * variance
        if self.of_logs:
            mean = (mean + self.scale**2 * self.kernel.sizes[2] / 2).exp()
            variance = variance * mean**2
        return self.likelihood.from_moments(mean, variance)

    def _moments(self, x: Tensor) -> Tensor:
        """(2, rows), standardised."""
        left, kernel = self.kernel.left(x), self.kernel
        if self.cells is None:
            found = _sums(left, self._right(x), self.coefficients)
        elif is_recorded(x):
            homes = self.cells.find(x)
            rows, coefficients = self.cells.rows[homes], self.coefficients[homes]
            each = [part.gather(1, rows) for part in correlations(left, self._right(x))]
            sums = [(part * coefficients).sum(1) for part in each]
            found = torch.stack([*sums, *(part.amax(1) for part in each)])
        else:
            homes, order = self.cells.find(x).sort()
            cells, sizes = (each.tolist() for each in homes.unique_consecutive(return_counts=True))
            parts = zip(cells, left[:, order].split(sizes, 1), strict=True)
            each = [_sums(part, self._rights[c], self.coefficients[c]) for c, part in parts]
            found = torch.cat(each, 1)[:, order.argsort()]
        mean, unexplained = kernel.sizes[:2] @ found[:2], kernel.sizes[:2] @ (1 - found[2:] ** 2)
        return torch.stack([mean, unexplained + kernel.noise(1)])

    def _right(self, x: Tensor) -> Tensor:
        return self.kernel.right(self.x.double()) if is_recorded(x) else self._rights[0]

    @cached_property
    def _rights(self) -> list[Tensor]:
        """For each cell, or for all the rows."""
        right = self.kernel.right(self.x.double())
        return [right] if self.cells is None else [right[:, :, rows] for rows in self.cells.rows]


def targets_for(rows: TensorRows, likelihood: Any) -> Targets:
    return Targets.of(rows, _takes_logs(likelihood))


def _takes_logs(likelihood: Any) -> bool:
    return isinstance(likelihood, Positive) and not likelihood.shares[0]


def _sums(left: Tensor, right: Tensor, coefficients: Tensor) -> Tensor:
    """(4, rows): each part's share of the mean, and then each part's greatest correlation."""
    found = []
    for chunk in chunks_of(left.transpose(0, 1), max(CHUNK_VALUES // int(right.shape[2]), 16)):
        each = correlations(chunk.transpose(0, 1), right)
        sums = [(part @ coefficients[:, None])[:, 0] for part in each]
        found.append(torch.stack([*sums, *(part.amax(1) for part in each)]))
    return torch.cat(found, 1)
