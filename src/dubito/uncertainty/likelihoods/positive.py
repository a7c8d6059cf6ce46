"""Amounts: 0 or more, often skewed, and perhaps with a lump at exactly 0.

A member's body is part gamma and part log-normal, both with its mean and variance. The first suits
amounts that reach down to nothing, the second those with a long tail, and a network learns which.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.arrays import moments
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.distribution import safe_log
from dubito.uncertainty.likelihoods.limited import (
    LEAST_DISPERSION,
    REACH,
    LimitedLikelihood,
    share_of,
)
from dubito.uncertainty.likelihoods.limited_mixture import LimitedMixture

_MOST_DISPERSION = 30


@dataclass(frozen=True, eq=False, repr=False)
class AmountMixture(LimitedMixture):
    """The dispersion is log(1 + variance / mean²): the variance of a log-normal's logarithm."""

    lognormal: Tensor
    """Its share of the body."""

    share_names = ("zeros", "lognormal")

    @property
    def support(self) -> str:
        return "amounts of 0 or more"

    @staticmethod
    def variance_of(mean: Tensor, dispersion: Tensor) -> Tensor:
        return mean**2 * (dispersion.clamp(max=_MOST_DISPERSION).exp() - 1)

    @staticmethod
    def dispersion_of(mean: Tensor, variance: Tensor) -> Tensor:
        return (1 + variance.clamp(min=0) / mean**2).log().clamp(min=LEAST_DISPERSION)

    def _parameters(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The gamma's shape and rate, and the log-normal's centre and variance."""
        mean, variance = self.body.mean, self.body.variance
        shape = mean**2 / variance
        log_variance = shape.reciprocal().log1p()
        return shape, shape / mean, mean.log() - log_variance / 2, log_variance

    def encoded_log_prob(self, u: Tensor) -> Tensor:
        shape, rate, centre, log_variance = self._parameters()
        amount = u.where(u > 0, 1)
        logs, scaled = amount.log(), rate * amount
        gamma = shape * scaled.log() - scaled - shape.lgamma()
        lognormal = -((logs - centre) ** 2 / log_variance + (math.tau * log_variance).log()) / 2
        both = (gamma + (-self.lognormal).log1p()).logaddexp(lognormal + self.lognormal.log())
        return (both - logs + self.body.rest.log()).where(u > 0, safe_log(self.zeros))

    def _body_cdf(self, u: Tensor) -> Tensor:
        shape, rate, centre, log_variance = self._parameters()
        lognormal = torch.erfc((centre - u.log()) / (2 * log_variance).sqrt()) / 2
        return torch.special.gammainc(shape, rate * u).lerp(lognormal, self.lognormal)

    def _body_draw(self, rng: np.random.Generator) -> np.ndarray:
        shape, rate, centre, log_variance = (each.numpy() for each in self._parameters())
        is_lognormal = rng.random(shape.shape) < self.lognormal.numpy()
        return np.where(
            is_lognormal, rng.lognormal(centre, log_variance**0.5), rng.gamma(shape) / rate
        )


@checkpoint_tag("Positive")
@dataclass(frozen=True)
class Positive(LimitedLikelihood, kind="positive", holds_rows=False):
    """Outputs are the log mean, the dispersion, the share of zeros if any, and the log-normal's."""

    mixture = AmountMixture

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self.shares[0] or int(outputs.shape[-1]) < self.width or outputs.is_mps:
            return super().nll(outputs, y)
        # The usual case in a third of the calls, which are most of a small network's step.
        first, raw, logit = outputs.double().unbind(-1)
        logs = y.double().log()
        ratio = logs - self.links_of(first)
        dispersion = self.dispersions_from(raw).clamp(max=_MOST_DISPERSION)
        log_shape = -dispersion.expm1().log()
        shape = log_shape.exp()
        gamma = shape * (log_shape + ratio - ratio.exp()) - shape.lgamma()
        centred = torch.add(ratio, dispersion, alpha=0.5)
        lognormal = (centred * centred / dispersion + dispersion.log() + math.log(math.tau)) / -2
        logit = logit.clamp(-REACH, REACH)  # The two start with equal shares.
        both = gamma.logaddexp(lognormal + logit) - F.softplus(logit)
        return (logs - both).where(y > 0, math.inf).to(outputs.dtype)

    def _in_units_of(self, y: np.ndarray, weight: np.ndarray | None) -> Self:
        return replace(self, scale=abs(moments(y, weight)[0]) or 1.0)

    def _shares_of(self, u: np.ndarray, weight: np.ndarray | None) -> tuple[float, ...]:
        return share_of(u == 0, weight), 0.5
