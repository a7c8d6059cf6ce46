"""A Gaussian process as one member (Rasmussen and Williams 2006).

The exact mean takes every training row for each new one. So a large table is cut into cells, and in
each the mean is interpolated from its exact values at the rows that matter most there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dubito.core.fitted import Fitted
from dubito.core.recording import chunks_of, is_recorded
from dubito.core.rows import TensorRows
from dubito.core.seeds import generator
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.gaussian import Gaussian
from dubito.likelihoods.limited import LimitedLikelihood
from dubito.likelihoods.positive import Positive
from dubito.methods.blend.kernel import CHUNK_VALUES, Kernel, Targets, correlations
from dubito.process import one_blas_thread
from dubito.storage.records import Record

# The solve takes memory in the square of the rows: 400 MB for so many.
MOST_ROWS, MOST_FEATURES = 7000, 64
# The likelihood has one peak where the rough part is long, and one where it is short.
_STARTS = (0.5, -2.5)
_MOST_EXACT_ROWS = 2000
_ROWS_A_CELL, _NEAR = 32, 256
_ROUNDS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Cells(Record, kind="process-cells"):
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
        scaled, count = x * scales, len(x) // _ROWS_A_CELL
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
class GaussianProcess(Fitted, kind="gaussian-process"):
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
    def of(
        cls, rows: TensorRows, likelihood: Any, seed: int, kernels: Sequence[Kernel] = ()
    ) -> GaussianProcess:
        """From rows in random order, with the best of these `kernels` or of new ones."""
        of_logs = isinstance(likelihood, Positive) and not likelihood.shares[0]
        targets, rng = Targets.of(rows, of_logs), generator(seed, "kernel")
        kernel, *others = kernels or [Kernel.fitted_to(targets, rough, rng) for rough in _STARTS]
        if others:
            kernel = min([kernel, *others], key=lambda each: each.error(targets))
        return cls(kernel, rows.x, kernel.solve(*targets[:3]), *targets[3:], of_logs, likelihood)

    def in_cells(self) -> GaussianProcess:
        """Nearly the same process, at a cost that does not grow with the training rows."""
        if len(self.x) <= _MOST_EXACT_ROWS:
            return self
        x, kernel = self.x.double(), self.kernel
        cells, means = Cells.of(x, kernel), self._moments(x)[0]
        # The blur keeps equal rows from being told apart, so the matrix needs a little noise.
        weight = x.new_full([cells.rows.shape[1]], 100)
        with one_blas_thread():
            each = [kernel.solve(x[rows], means[rows], weight) for rows in cells.rows]
        return replace(self, cells=cells, coefficients=torch.stack(each))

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


def _sums(left: Tensor, right: Tensor, coefficients: Tensor) -> Tensor:
    """(4, rows): each part's share of the mean, and then each part's greatest correlation."""
    found = []
    for chunk in chunks_of(left.transpose(0, 1), max(CHUNK_VALUES // int(right.shape[2]), 16)):
        each = correlations(chunk.transpose(0, 1), right)
        sums = [(part @ coefficients[:, None])[:, 0] for part in each]
        found.append(torch.stack([*sums, *(part.amax(1) for part in each)]))
    return torch.cat(found, 1)
