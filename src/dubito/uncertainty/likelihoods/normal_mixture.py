"""A mixture of normal distributions."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dubito.uncertainty.likelihoods.regression_mixture import RegressionMixture

_LOG_TAU = math.log(math.tau)


@dataclass(frozen=True, eq=False, repr=False)
class NormalMixture(RegressionMixture):
    means: Tensor
    variances: Tensor
    epistemic_variances: Tensor | None = None
    """The part of each variance that is doubt about that member's own mean."""

    def member_moments(self) -> tuple[Tensor, Tensor]:
        return self.means, self.variances

    def member_log_prob(self, y: Tensor) -> Tensor:
        return -normal_nll(self.means, self.variances, y)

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


def normal_nll(mean: Tensor, variance: Tensor, y: Tensor) -> Tensor:
    error = mean - y
    return 0.5 * (torch.addcdiv(variance.log(), error * error, variance) + _LOG_TAU)


def _mean_absolute(mean: Tensor, variance: Tensor) -> Tensor:
    """E|X| for X ~ N(mean, variance)."""
    z = mean / (2 * variance).sqrt()
    return mean * z.erf() + (2 * variance / math.pi).sqrt() * (-(z**2)).exp()
