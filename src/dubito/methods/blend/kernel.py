"""The kernel of a blend's Gaussian process.

It is the sum of a smooth Matérn 3/2 and a rough Matérn 1/2, each with a length for every column.
The first follows the trend, and the second what near copies of a row have in common. They are
fitted by marginal likelihood on batches of neighbouring rows (Chen et al. 2020).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.arrays import moments
from dubito.core.recording import is_recorded
from dubito.core.rows import TensorRows
from dubito.storage.records import Record

CHUNK_VALUES = 2**16
"""So many correlations at a time stay in the cache."""

# Steps, rows in a batch, and rate. Small batches find the way cheaply, but get the lengths wrong.
_SEARCH, _REFINEMENT = (30, 128, 0.4), (12, 400, 0.25)
_BETAS = 0.8, 0.99
# The likelihood has one peak where the rough part is long, and one where it is short.
_ROUGH_STARTS = (0.5, -2.5)
_JUDGING_ROWS = 600
# As a logarithm. With shorter lengths, rounding would spoil the squared distances.
_SHORTEST = -10
_LEAST_NOISE = 1e-5
# Added to each squared distance, since the root's slope at 0 would magnify rounding.
_BLUR = 1e-4


class Targets(NamedTuple):
    """Rows in float64. `y` is standardised, and the weights average 1."""

    x: Tensor
    y: Tensor
    weight: Tensor
    centre: float
    scale: float

    @classmethod
    def of(cls, rows: TensorRows, of_logs: bool) -> Targets:
        y, weight = rows.y.double().log() if of_logs else rows.y.double(), rows.weights.double()
        centre, variance = moments(y.numpy(), weight.numpy())
        scale = math.sqrt(variance) or 1.0
        return cls(rows.x.double(), (y - centre) / scale, weight / weight.mean(), centre, scale)


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(Record, kind="kernel", holds_rows=False):
    """For standardised targets."""

    lengths: Tensor
    """(2, features): the smooth part's, and the rough part's."""
    sizes: Tensor
    """Their variances, and that of the noise."""

    @classmethod
    def found_for(cls, targets: Targets, rng: torch.Generator) -> Kernel:
        """The better of two rough ones."""
        columns = targets.x.shape[1]
        # Longer where there are more columns, so that rows start out correlated.
        lengths = (
            np.repeat([0.5, rough], columns) + math.log(columns) / 2 for rough in _ROUGH_STARTS
        )
        starts = (cls._from_logs(np.append(each, [0, -3, -3])) for each in lengths)
        found = [start.fitted_to(targets, rng, *_SEARCH) for start in starts]
        return min(found, key=lambda kernel: kernel.error(targets))

    def refined_on(self, targets: Targets, rng: torch.Generator) -> Kernel:
        return self.fitted_to(targets, rng, *_REFINEMENT)

    def fitted_to(
        self, targets: Targets, rng: torch.Generator, steps: int, batch: int, rate: float
    ) -> Kernel:
        """By Adam, from this one."""
        (x, y, weight), kernel, logs = targets[:3], self, self._logs
        mean, square = np.zeros((2, len(logs)))
        for step in range(steps):
            # Rows near each other tell the most about the rough part.
            some = torch.randperm(len(x), generator=rng)[: 4 * batch]
            some = some[((x[some] - x[some[0]]) / kernel.lengths[1]).norm(dim=1).argsort()[:batch]]
            slopes = kernel.slopes(x[some], y[some], weight[some])
            mean += (slopes - mean) * (1 - _BETAS[0]) / (1 - _BETAS[0] ** (step + 1))
            square += (slopes**2 - square) * (1 - _BETAS[1]) / (1 - _BETAS[1] ** (step + 1))
            logs = logs - rate * min(2 * (1 - step / steps), 1) * mean / (np.sqrt(square) + 1e-8)
            logs[:-3] = logs[:-3].clip(min=_SHORTEST)
            kernel = self._from_logs(logs)
        return kernel

    @classmethod
    def mean_of(cls, kernels: Sequence[Kernel]) -> Kernel:
        """The geometric mean of some that were refined from one."""
        return cls._from_logs(np.mean([each._logs for each in kernels], 0))  # noqa: SLF001

    @property
    def _logs(self) -> np.ndarray:
        return np.log(np.append(self.lengths, self.sizes))

    @classmethod
    def _from_logs(cls, logs: np.ndarray) -> Kernel:
        values = torch.from_numpy(np.exp(logs))
        return cls(values[:-3].view(2, -1), values[-3:])

    def slopes(self, x: Tensor, y: Tensor, weight: Tensor) -> np.ndarray:
        """Of twice the rows' negative log likelihood, by the logarithms of the lengths and sizes.

        In closed form, which is quicker than autograd.
        """
        squares = (self.left(x) @ self.right(x)).clamp_(min=_BLUR / 2)
        reciprocals = squares.rsqrt()
        distances = squares.mul_(reciprocals)
        parts = (distances * -math.log2(math.e)).exp2_().mul_(self.sizes[:2, None, None])
        covariance = parts.sum(0).addcmul_(parts[0], distances[0])
        covariance.diagonal().add_(self.noise(weight))
        inverse = _inverse(covariance)
        solved = inverse @ y
        pulls = inverse.addr_(solved, solved, alpha=-1)
        parts *= pulls
        of_sizes = [*parts.sum((1, 2)), self.sizes[2] * (pulls.diagonal() / weight).sum()]
        of_sizes[0] = of_sizes[0] + parts[0].flatten() @ distances[0].flatten()
        parts[1] *= reciprocals[1]
        scaled = x / self.lengths[:, None]
        of_lengths = 2 * (scaled * (parts.sum(2, keepdim=True) * scaled - parts @ scaled)).sum(1)
        return np.append(of_lengths, of_sizes)

    def error(self, targets: Targets) -> float:
        """The squared error of the first rows, each predicted from the others."""
        x, y, weight = (each[:_JUDGING_ROWS] for each in targets[:3])
        inverse = _inverse(self.covariance(x, weight))
        return float((inverse @ y / inverse.diagonal()) ** 2 @ weight)

    def left(self, x: Tensor) -> Tensor:
        """(parts, rows, features + 2). Its product with a `right` is the squared distances."""
        scaled = x / self.lengths[:, None]
        squares = (scaled * scaled).sum(2, keepdim=True)
        return torch.cat([scaled, squares, torch.ones_like(squares)], 2)

    def right(self, x: Tensor) -> Tensor:
        """(parts, features + 2, rows)."""
        scaled = x.T / self.lengths[:, :, None]
        squares = (scaled * scaled).sum(1, keepdim=True)
        return torch.cat([-2 * scaled, torch.ones_like(squares), squares + _BLUR], 1)

    def between(self, left: Tensor, right: Tensor) -> Tensor:
        """The covariance of the function, without the noise."""
        return self.weighted(*correlations(left, right))

    def weighted(self, smooth: Tensor, rough: Tensor) -> Tensor:
        return self.sizes[0] * smooth + self.sizes[1] * rough

    def noise(self, weight: Tensor | float) -> Tensor:
        return (self.sizes[2] + _LEAST_NOISE * (1 + self.sizes[0] / 100)) / weight

    def covariance(self, x: Tensor, weight: Tensor) -> Tensor:
        """Of the rows' targets. One of twice the weight has half the noise."""
        return self.between(self.left(x), self.right(x)) + self.noise(weight).diag()

    def solve(self, x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """`covariance`⁻¹·y, with one such matrix in memory."""
        matrix, step = x.new_empty(len(x), len(x)), max(CHUNK_VALUES // len(x), 16)
        left, right = self.left(x), self.right(x)
        for start in range(0, len(x), step):  # One triangle is enough.
            end = start + step
            matrix[start:end, :end] = self.between(left[:, start:end], right[:, :, :end])
        matrix.diagonal().add_(self.noise(weight))
        factor = scipy.linalg.cho_factor(matrix.numpy().T, overwrite_a=True, check_finite=False)
        return torch.from_numpy(scipy.linalg.cho_solve(factor, y.numpy(), check_finite=False))


def _inverse(covariance: Tensor) -> Tensor:
    factor = scipy.linalg.cholesky(covariance.numpy().T, lower=True, check_finite=False)
    half = torch.from_numpy(scipy.linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0])
    return half + half.tril(-1).T


def correlations(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """(rows on the left, rows on the right) for each part, from a kernel's `left` and `right`."""
    squares = (left @ right).clamp(min=_BLUR / 2)
    if is_recorded(squares):
        distances = squares.sqrt()
        decays = (-distances).exp()
        return (1 + distances[0]) * decays[0], decays[1]
    # The same in place, and with the calls that torch does not leave to MKL.
    distances = squares.mul_(decays := squares.rsqrt())
    smooth, rough = torch.mul(distances, -math.log2(math.e), out=decays).exp2_()
    return smooth.addcmul_(smooth, distances[0]), rough
