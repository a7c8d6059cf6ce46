"""Counts: a negative binomial, which may vary more than a Poisson, with a share of excess zeros.

Sources: Lambert 1992 for excess zeros; Cameron and Trivedi 1986 for the variance, mean + α·mean².
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.distribution import safe_log
from dubito.uncertainty.likelihoods.limited import LEAST_DISPERSION, LimitedLikelihood, share_of
from dubito.uncertainty.likelihoods.limited_mixture import LimitedMixture

# Before a network says otherwise, so many of the zeros are taken to be in excess.
_EXCESS = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class CountMixture(LimitedMixture):
    """The dispersion is α. The body has zeros of its own, besides the lump."""

    step = 1

    @property
    def support(self) -> str:
        return "whole numbers from 0 up"

    @staticmethod
    def nearest(u: Tensor) -> Tensor:
        return u.round().clamp(min=0)

    @staticmethod
    def variance_of(mean: Tensor, dispersion: Tensor) -> Tensor:
        return mean + dispersion * mean**2

    @staticmethod
    def dispersion_of(mean: Tensor, variance: Tensor) -> Tensor:
        return ((variance - mean) / mean**2).clamp(min=LEAST_DISPERSION)

    def _parameters(self) -> tuple[Tensor, Tensor]:
        """SciPy's n, and the odds (1 − p) / p."""
        mean = self.body.mean
        dispersion = self.dispersion_of(mean, self.body.variance)
        return 1 / dispersion, dispersion * mean

    def encoded_log_prob(self, u: Tensor) -> Tensor:
        size, odds = self._parameters()
        ways = (u + size).lgamma() - size.lgamma() - (u + 1).lgamma()
        body = ways + u * odds.log() - (u + size) * odds.log1p() + self.body.rest.log()
        return body.where(u > 0, body.logaddexp(safe_log(self.zeros)))

    def _body_cdf(self, u: Tensor) -> Tensor:
        size, odds = (each.numpy() for each in self._parameters())
        return torch.from_numpy(scipy.special.betainc(size, u.floor().numpy() + 1, 1 / (1 + odds)))

    def _body_draw(self, rng: np.random.Generator) -> np.ndarray:
        size, odds = (each.numpy() for each in self._parameters())
        return rng.poisson((rng.gamma(size) * odds).clip(max=1e18))

    def cdf_below(self, y: Tensor) -> Tensor:
        return self.cdf(y.ceil() - 1)

    def quantile(self, q: Any) -> Tensor:
        """By bisection, up to Cantelli's bound."""
        levels = torch.zeros_like(self.mean) + torch.tensor(q)
        short = torch.full_like(levels, -1)
        enough = (self.mean + self.std * (levels / (1 - levels)).sqrt()).ceil().clamp(max=2**52)
        while (rows := (enough - short > 1).nonzero()[:, 0]).numel():
            middle = ((short[rows] + enough[rows]) / 2).floor()
            reached = self[rows].cdf(middle) >= levels[rows]
            short[rows], enough[rows] = (
                short[rows].where(reached, middle),
                middle.where(reached, enough[rows]),
            )
        return enough

    def _pooled_body(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A count above 0 is outlined as an amount that was rounded up."""
        size, odds = self._parameters()
        some = self.mix(self.body.rest * (1 - (-size * (1 + odds).log()).exp())).clamp(min=1e-9)
        mean = (self.mean / some).clamp(min=1)
        variance = ((self.std**2 + self.mean**2) / some - mean**2).clamp(min=0)
        return 1 - some, torch.zeros_like(some), mean - 0.5, variance + 1 / 12

    def _possible(self, bound: Tensor) -> Tensor:
        return bound.ceil()


@checkpoint_tag("Count")
@dataclass(frozen=True)
class Count(LimitedLikelihood, kind="count", holds_rows=False):
    """Outputs are the log mean, the dispersion and, if any target was 0, the share in excess."""

    mixture = CountMixture

    def _shares_of(self, u: np.ndarray, weight: np.ndarray | None) -> tuple[float, ...]:
        return (_EXCESS * share_of(u == 0, weight),)
