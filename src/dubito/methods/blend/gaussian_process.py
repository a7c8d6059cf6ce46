"""A Gaussian process as one member (Rasmussen and Williams 2006).

The exact mean takes time in the cube of the training rows. So a large table is cut into cells, each
with a process of its own on the rows that matter most there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dubito.core.fitted import Fitted, Pool
from dubito.core.plan import Plan
from dubito.core.recording import chunks_of, is_recorded
from dubito.core.rows import TensorRows, shuffles
from dubito.core.seeds import derive, generator
from dubito.core.trial import Trial
from dubito.methods.blend.kernel import CHUNK_VALUES, Kernel, Targets, correlations
from dubito.methods.blend.learner import Family, Learner, Task
from dubito.methods.blend.recipes import Recipe
from dubito.methods.blend.selection import Screen
from dubito.methods.blend.summaries import Summarised
from dubito.process import one_blas_thread
from dubito.storage.records import Record, walk
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.limited import LimitedLikelihood
from dubito.uncertainty.likelihoods.positive import Positive

MOST_ROWS, MOST_FEATURES = 21_000, 64
_MOST_EXACT_ROWS = 1200
_ROWS_A_CELL, _NEAR = 128, 448
_ROUNDS = 3
_HOLDS = "a Gaussian process's training rows, from which their targets can be recovered"
_ROWS_A_LENGTH, _TRIAL_ROWS, _STREAM = 60, 1200, "gaussian-process"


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

    beyond_networks = "the members that are not networks"

    @classmethod
    def of(cls, rows: TensorRows, likelihood: Any, kernel: Kernel) -> GaussianProcess:
        """From rows in random order."""
        x, y, weight, centre, scale = targets_for(rows, likelihood)
        cells = Cells.of(x, kernel) if len(x) > _MOST_EXACT_ROWS else None
        parts = [slice(None)] if cells is None else cells.rows
        each = torch.stack([kernel.solve(x[part], y[part], weight[part]) for part in parts])
        coefficients, of_logs = each[0] if cells is None else each, _takes_logs(likelihood)
        return cls(kernel, rows.x, coefficients, centre, scale, of_logs, likelihood, cells)

    members = 1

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


class ProcessLearner(Learner):
    """For a number."""

    @one_blas_thread()
    def fit(self, task: Task, screen: Screen | None) -> Family | None:
        seen, folds, likelihood = task.summary, task.folds, task.plan.likelihood
        rows, seed = seen.rows, derive(task.plan.seeds[0], _STREAM)
        too_large = len(rows) > MOST_ROWS or rows.x.shape[1] > MOST_FEATURES
        if too_large or isinstance(likelihood, Categorical):
            return None
        known = [rows.take(kept) for kept in folds.kept]
        rng, targets = generator(seed), [targets_for(own, likelihood) for own in known]
        rough = Kernel.found_for(targets[0], rng)
        # A kernel that has seen a fold's rows flatters it, unless rows far outnumber its lengths.
        shared = len(rows) > _ROWS_A_LENGTH * rough.lengths.numel()
        kernel = rough.refined_on(targets[0], rng)
        kernel = kernel.refined_on(targets[0], rng) if shared else kernel
        first = GaussianProcess.of(known[0], likelihood, kernel)
        if screen and not screen.passes(first, rows):
            return None
        if folds.are_one:
            return Family(first, seen, lambda: first, alone=True)
        kernels = [kernel] * len(folds)
        if not shared:
            kernels[1:] = [rough.refined_on(own, rng) for own in targets[1:]]
        pairs = zip(known[1:], kernels[1:], strict=True)
        each = (first, *(GaussianProcess.of(own, likelihood, k) for own, k in pairs))

        @one_blas_thread()
        def on_all_rows() -> Fitted:
            shuffled = rows.take(shuffles([seed], len(rows))[0])
            return GaussianProcess.of(shuffled, likelihood, Kernel.mean_of(kernels))

        return Family(Pool(each), seen, on_all_rows, alone=True)

    @one_blas_thread()
    def rehearse(
        self, trials: Sequence[Trial], plan: Plan, recipe: Recipe, blended: Fitted
    ) -> list[Fitted]:
        # A summary's scores differ from trial to trial, so the blend's kernel may not suit them.
        summarised = any(walk(blended, Summarised))
        kernel, found = next(walk(blended, GaussianProcess)).kernel, list[Fitted]()
        for trial in trials:
            rows = trial.rows.take(torch.arange(len(trial.rows))[:_TRIAL_ROWS])
            if summarised:
                targets = targets_for(rows, plan.likelihood)
                kernel = Kernel.found_for(targets, generator(plan.seeds[0], _STREAM))
            found.append(GaussianProcess.of(rows, plan.likelihood, kernel))
        return found
