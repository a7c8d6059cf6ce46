"""A Gaussian process as one member (Rasmussen and Williams 2006).

Its kernel is the sum of a smooth Matérn 3/2 and a rough Matérn 1/2, each with a length for every
column. The first follows the trend, and the second what near copies of a row have in common. They
are fitted by marginal likelihood on batches of neighbouring rows (Chen et al. 2020).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import scipy
import torch
from torch import Tensor

from dubito.arrays import moments
from dubito.core.fitted import Fitted
from dubito.core.recording import chunks_of
from dubito.core.rows import TensorRows
from dubito.core.seeds import generator
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.gaussian import Gaussian
from dubito.likelihoods.limited import LimitedLikelihood
from dubito.likelihoods.positive import Positive
from dubito.storage.records import Record

# The solve takes memory in the square of the rows: 400 MB for so many.
MOST_ROWS, MOST_FEATURES = 7000, 64
_STEPS, _BATCH, _RATE = 50, 256, 0.3
# The likelihood has one peak where the rough part is long, and one where it is short.
_STARTS, _JUDGING_ROWS = (0.5, -2.5), 1024
_LEAST_NOISE = 1e-5
# Added to each squared distance, since the root's slope at 0 would magnify rounding.
_BLUR = 1e-4
_CHUNK_VALUES = 2**18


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
class Kernel(Record, kind="kernel"):
    """For standardised targets."""

    lengths: Tensor
    """(2, features): the smooth part's, and the rough part's."""
    sizes: Tensor
    """Their variances, and that of the noise."""

    @classmethod
    @torch.inference_mode(False)
    @torch.enable_grad()
    def fitted_to(cls, targets: Targets, rough: float, rng: torch.Generator) -> Kernel:
        """From a start where the log lengths of the rough part are `rough`."""
        x, y, weight = (each.clone() for each in targets[:3])
        # Longer where there are more columns, so that rows start out correlated.
        start = x.new_tensor([[0.5], [rough]]) + math.log(x.shape[1]) / 2
        lengths = start.repeat(1, x.shape[1]).requires_grad_()
        sizes = x.new_tensor([0, -3, -3], requires_grad=True)
        optimizer = torch.optim.Adam([lengths, sizes], betas=(0.8, 0.99))
        for step in range(_STEPS):
            # Rows near each other tell the most about the rough part.
            some = torch.randperm(len(x), generator=rng)[: 4 * _BATCH]
            some = some[((x[some] - x[some[0]]) / lengths[1].exp()).norm(dim=1).argsort()[:_BATCH]]
            covariance = cls(lengths.exp(), sizes.exp()).covariance(x[some], weight[some])
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance.detach()))
            solved = inverse @ y[some]
            optimizer.zero_grad()
            covariance.backward(inverse.addr_(solved, solved, alpha=-1))
            optimizer.param_groups[0]["lr"] = _RATE * min(2 * (1 - step / _STEPS), 1)
            optimizer.step()
        return cls(lengths.detach().exp(), sizes.detach().exp())

    def error(self, targets: Targets) -> float:
        """The squared error of the first rows, each predicted from the others."""
        x, y, weight = (each[:_JUDGING_ROWS] for each in targets[:3])
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(self.covariance(x, weight)))
        return float((inverse @ y / inverse.diagonal()) ** 2 @ weight)

    def correlations(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """(rows of a, rows of b) for each part."""
        smooth, rough = (_distances(a / self.lengths[k], b / self.lengths[k]) for k in range(2))
        return (1 + smooth) * (-smooth).exp(), (-rough).exp()

    def weighted(self, smooth: Tensor, rough: Tensor) -> Tensor:
        return self.sizes[0] * smooth + self.sizes[1] * rough

    def noise(self, weight: Tensor | float) -> Tensor:
        return (self.sizes[2] + _LEAST_NOISE * (1 + self.sizes[0] / 100)) / weight

    def covariance(self, x: Tensor, weight: Tensor) -> Tensor:
        """Of the rows' targets. One of twice the weight has half the noise."""
        return self.weighted(*self.correlations(x, x)) + self.noise(weight).diag()

    def solve(self, x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """`covariance`⁻¹·y, with one such matrix in memory."""
        matrix, step = x.new_empty(len(x), len(x)), max(_CHUNK_VALUES // len(x), 1)
        for start in range(0, len(x), step):  # One triangle is enough.
            end = start + step
            matrix[start:end, :end] = self.weighted(*self.correlations(x[start:end], x[:end]))
        matrix.diagonal().add_(self.noise(weight))
        factor = scipy.linalg.cho_factor(matrix.numpy().T, overwrite_a=True, check_finite=False)
        return torch.from_numpy(scipy.linalg.cho_solve(factor, y.numpy(), check_finite=False))


@dataclass(frozen=True, eq=False, repr=False)
class GaussianProcess(Fitted, kind="gaussian-process"):
    """The mean is exact. The variance is that given the nearest row alone, which costs far less."""

    kernel: Kernel
    x: Tensor
    coefficients: Tensor
    centre: float
    scale: float
    of_logs: bool
    likelihood: Gaussian | LimitedLikelihood

    @classmethod
    def of(
        cls, rows: TensorRows, likelihood: Any, seed: int, kernels: Sequence[Kernel] = ()
    ) -> GaussianProcess:
        """From rows in random order, with the best of these `kernels` or of new ones."""
        of_logs = isinstance(likelihood, Positive) and not likelihood.shares[0]
        targets, rng = Targets.of(rows, of_logs), generator(seed, "kernel")
        kernels = kernels or [Kernel.fitted_to(targets, rough, rng) for rough in _STARTS]
        kernel = min(kernels, key=lambda each: each.error(targets))
        return cls(kernel, rows.x, kernel.solve(*targets[:3]), *targets[3:], of_logs, likelihood)

    @property
    def members(self) -> int:
        return 1

    def forward(self, x: Tensor) -> Distribution:
        x, known = x.cpu().double(), self.x.double()
        parts = chunks_of(x, max(_CHUNK_VALUES // len(known), 1))
        mean, variance = torch.cat([self._moments(part, known) for part in parts], 1)[:, None]
        mean, variance = self.centre + self.scale * mean, self.scale**2 * variance
        if self.of_logs:
            mean = (mean + self.scale**2 * self.kernel.sizes[2] / 2).exp()
            variance = variance * mean**2
        return self.likelihood.from_moments(mean, variance)

    def _moments(self, x: Tensor, known: Tensor) -> Tensor:
        each = self.kernel.correlations(x, known)
        unexplained = self.kernel.weighted(*(1 - part.amax(1) ** 2 for part in each))
        mean = self.kernel.weighted(*(part @ self.coefficients[:, None] for part in each))[:, 0]
        return torch.stack([mean, unexplained + self.kernel.noise(1)])


def _distances(a: Tensor, b: Tensor) -> Tensor:
    squares = ((a * a).sum(1)[:, None] + _BLUR) + (b * b).sum(1)
    return torch.addmm(squares, a, b.T, alpha=-2).clamp(min=_BLUR / 2).sqrt()
