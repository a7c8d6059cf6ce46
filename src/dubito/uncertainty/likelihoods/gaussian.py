"""Regression with normal noise: outputs are a mean and a raw variance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.errors import DubitoError
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.distribution import equal_weights
from dubito.uncertainty.likelihoods.base import (
    CurvedLikelihood,
    HeldOut,
    Likelihood,
    describe_returned,
)
from dubito.uncertainty.likelihoods.normal_mixture import NormalMixture, normal_nll
from dubito.uncertainty.likelihoods.regression import RegressionLikelihood, side_by_side

VARIANCE_FLOOR = 1e-6

_POSITIVE = ("softplus", "exp", "relu")


@checkpoint_tag("Gaussian")
@dataclass(frozen=True)
class Gaussian(RegressionLikelihood, CurvedLikelihood, kind="gaussian", holds_rows=False):
    """Outputs are a mean and a raw variance, for the target less `centre` over `scale`.

    A network that returns only a mean trains on squared error, and `noise` is its variance.
    """

    noise: float = 1.0

    learns_variance = True

    @property
    def fixed_variance(self) -> float | None:
        """In the target's units, where one has been fitted in place of the network's."""
        return None if self.noise == 1 else self.noise * self.scale**2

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
        return normal_nll(*self.moments(outputs), y)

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
