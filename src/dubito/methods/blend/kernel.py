"""The kernel of a blend's Gaussian process.

It is the sum of a smooth Matérn 3/2 and a rough Matérn 1/2, each with a length for every column.
The first follows the trend, and the second what near copies of a row have in common. They are
fitted by marginal likelihood on batches of neighbouring rows (Chen et al. 2020).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import scipy
import torch
from torch import Tensor
from torch.optim.adam import adam

from dubito.arrays import moments
from dubito.core.recording import is_recorded
from dubito.core.rows import TensorRows
from dubito.storage.records import Record

CHUNK_VALUES = 2**16
"""So many correlations at a time stay in the cache."""

_STEPS, _BATCH, _RATE = 50, 256, 0.3
_adam = partial(
    adam, beta1=0.8, beta2=0.99, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False
)
_JUDGING_ROWS = 1024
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
        # torch's class for Adam takes longer to import than this takes to run.
        free = [lengths, sizes]
        means, squares = ([torch.zeros_like(each) for each in free] for _ in range(2))
        counts = [torch.zeros(()) for _ in free]
        for step in range(_STEPS):
            # Rows near each other tell the most about the rough part.
            some = torch.randperm(len(x), generator=rng)[: 4 * _BATCH]
            some = some[((x[some] - x[some[0]]) / lengths[1].exp()).norm(dim=1).argsort()[:_BATCH]]
            covariance = cls(lengths.exp(), sizes.exp()).covariance(x[some], weight[some])
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance.detach()))
            solved = inverse @ y[some]
            slopes = torch.autograd.grad(covariance, free, inverse.addr_(solved, solved, alpha=-1))
            rate = _RATE * min(2 * (1 - step / _STEPS), 1)
            with torch.no_grad():
                _adam(free, [*slopes], means, squares, [], counts, lr=rate)
        return cls(lengths.detach().exp(), sizes.detach().exp())

    def error(self, targets: Targets) -> float:
        """The squared error of the first rows, each predicted from the others."""
        x, y, weight = (each[:_JUDGING_ROWS] for each in targets[:3])
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(self.covariance(x, weight)))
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
