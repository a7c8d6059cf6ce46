"""Regression with normal noise: outputs are a mean and a raw variance."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.arrays import as_doubles
from dubito.errors import DubitoError
from dubito.likelihoods.base import CurvedLikelihood, HeldOut, Likelihood, describe_returned
from dubito.likelihoods.distribution import equal_weights
from dubito.likelihoods.regression import (
    RegressionLikelihood,
    RegressionMixture,
    RegressionPrediction,
    side_by_side,
)
from dubito.storage.identity import checkpoint_tag

VARIANCE_FLOOR = 1e-6

_POSITIVE = ("softplus", "exp", "relu")
_LOG_TAU = math.log(math.tau)


@checkpoint_tag("Gaussian")
@dataclass(frozen=True)
class Gaussian(RegressionLikelihood, CurvedLikelihood, kind="gaussian", holds_rows=False):
    """Outputs are a mean and a raw variance, for the target less `centre` over `scale`.

    A network that returns only a mean trains on squared error, and `noise` is its variance.
    """

    noise: float = 1.0

    learns_variance = True

    @property
    def width(self) -> int:
        return 2

    def read(self, returned: Any) -> Tensor:
        if (outputs := side_by_side(returned, (1, 2))) is None:
            raise DubitoError(
                f"The network returned {describe_returned(returned)}. For regression make it "
                "return a mean, (rows,), or a mean and a raw variance, as a pair or as (rows, 2)."
            )
        return outputs

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance, in encoded units."""
        mean, *raw = outputs.unbind(outputs.ndim - 1)
        if not raw:
            return mean, torch.zeros_like(mean) + self.noise
        return mean, F.softplus(raw[0]) + VARIANCE_FLOOR

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        return _nll(*self.moments(outputs), y)

    def distribution(self, outputs: Tensor) -> NormalMixture:
        return self.from_moments(*self.moments(outputs.double()))

    def from_moments(self, means: Tensor, variances: Tensor) -> NormalMixture:
        """Equally weighted members, from (members, rows) in encoded units."""
        means = self.in_target_units(means)
        return NormalMixture(equal_weights(means), means, variances * self.scale**2)

    def sample(self, outputs: Tensor, generator: torch.Generator) -> Tensor:
        mean, variance = self.moments(outputs)
        return torch.normal(mean, variance.sqrt(), generator=generator)

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        precision = 1 / self.moments(outputs)[1][..., None]
        return F.pad(precision, (0, outputs.shape[-1] - 1)), torch.zeros_like(outputs)

    def with_output_variance(self, outputs: Tensor, variances: Tensor) -> NormalMixture:
        return self.distribution(outputs).with_epistemic(variances[:, :, 0] * self.scale**2)

    def suited_to(self, endings: Sequence[str]) -> Likelihood:
        if endings[-1] in _POSITIVE and len(endings) == 2:
            raise DubitoError(
                f"The network's variance ends in a {endings[1]}, but it must be raw, since "
                "dubito applies softplus. Remove that last step."
            )
        # A bounded mean could not reach a standardised target.
        if endings[0] in ("sigmoid", "tanh"):
            return self.unscaled()
        return replace(self, centre=0.0) if endings[0] in _POSITIVE else self

    def fit_noise(self, held_out: Iterable[HeldOut]) -> Self:
        squared, rows = 0.0, 0.0
        for outputs, y, weight in held_out:
            if outputs.shape[-1] == 2:
                return self
            squared += float(((outputs[..., 0].mean(0) - y).double().square() * weight).sum())
            rows += float(weight.sum())
        return replace(self, noise=squared / rows + VARIANCE_FLOOR)


@checkpoint_tag("MeanOnly")
@dataclass(frozen=True)
class MeanOnly(Gaussian, kind="mean-only", holds_rows=False):
    """For a network whose variance output is never trained. `noise` takes its place."""

    learns_variance = False

    def __str__(self) -> str:
        return Gaussian.kind

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return super().moments(outputs[..., :1])

    def fit_noise(self, held_out: Iterable[HeldOut]) -> Self:
        return super().fit_noise((outputs[..., :1], y, weight) for outputs, y, weight in held_out)


@dataclass(frozen=True, eq=False, repr=False)
class NormalMixture(RegressionMixture):
    """A mixture of normal distributions."""

    means: Tensor
    variances: Tensor
    epistemic_variances: Tensor | None = None
    """The part of each variance that is doubt about that member's own mean."""

    def member_moments(self) -> tuple[Tensor, Tensor]:
        return self.means, self.variances

    def member_log_prob(self, y: Tensor) -> Tensor:
        return -_nll(self.means, self.variances, y)

    def member_cdf(self, y: Tensor) -> Tensor:
        # `torch.special.ndtr` loses the lower tail.
        return 0.5 * torch.erfc((self.means - y) / (2 * self.variances).sqrt())

    def draw(self, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(rng.normal(self.means[0], self.variances[0].sqrt()))

    def crps(self, y: Tensor) -> Tensor:
        """E|X − y| − ½·E|X − X′|, in closed form."""
        score = self.mix(_mean_absolute(self.means - y, self.variances))
        for weight, mean, variance in zip(self.weights, self.means, self.variances, strict=True):
            spread = _mean_absolute(self.means - mean, self.variances + variance)
            score = score - 0.5 * weight * self.mix(spread)
        return score

    def member_variance_parts(self) -> tuple[Tensor, Tensor | float, Tensor]:
        variances, none, apart = super().member_variance_parts()
        doubts = none if self.epistemic_variances is None else self.epistemic_variances
        return variances - doubts, doubts, apart

    def with_epistemic(self, variances: Tensor) -> Self:
        """With more doubt about every member's mean, (rows,) or (members, rows)."""
        before = self.epistemic_variances
        doubts = (torch.zeros_like(self.means) if before is None else before) + variances
        return replace(self, variances=self.variances + variances, epistemic_variances=doubts)

    def with_spread(self, factor: float | Tensor) -> Self:
        """With the members' means that many times as far from the mixture's."""
        return replace(self, means=self.mean + (self.means - self.mean) * factor)

    def matched_to(self, answers: Tensor) -> Self:
        return replace(self, means=self.means + (answers[:, 0] - self.mean))

    def tempered(self, temperature: float | Tensor) -> Self:
        """Multiplies the mixture's variance, and each of its parts alike."""
        doubts = self.epistemic_variances
        return replace(
            self.with_spread(temperature**0.5),
            variances=self.variances * temperature,
            epistemic_variances=None if doubts is None else doubts * temperature,
        )

    def to_prediction(self) -> GaussianPrediction:
        weights, means, variances = (t.numpy() for t in (self.weights, self.means, self.variances))
        names = ("epistemic_variances", "epistemic_shares", "kinds", "calibration")
        return GaussianPrediction(weights, means, variances, {n: getattr(self, n) for n in names})


@dataclass(frozen=True, eq=False, repr=False)
class GaussianPrediction(RegressionPrediction):
    """A mixture of normal distributions, in the target's units.

    `from_gaussians` makes one, and checks its arguments.

    Parameters
    ----------
    weights : ndarray
        (members, rows): each member's share. Each row's weights sum to one.
    member_means, member_variances : ndarray
        (members, rows): each member's mean and variance.
    """

    _optional: dict[str, Any] = field(default_factory=dict)
    """The fields of its distribution that have no public name."""

    def _distribution(self) -> NormalMixture:
        arrays = (self.weights, self.member_means, self.member_variances)
        return NormalMixture(*map(as_doubles, arrays), **self._optional)


def _nll(mean: Tensor, variance: Tensor, y: Tensor) -> Tensor:
    error = mean - y
    return 0.5 * (torch.addcdiv(variance.log(), error * error, variance) + _LOG_TAU)


def _mean_absolute(mean: Tensor, variance: Tensor) -> Tensor:
    """E|X| for X ~ N(mean, variance)."""
    z = mean / (2 * variance).sqrt()
    return mean * z.erf() + (2 * variance / math.pi).sqrt() * (-(z**2)).exp()
