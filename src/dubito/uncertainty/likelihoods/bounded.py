"""A number between two limits, such as a rating or a share: a beta, with lumps at the limits.

The lumps are shares of what the mean m allows: m·`tops` at the upper limit and (1 − m)·`zeros` at
the lower. So every mean between the limits has a distribution.

Source: Ospina and Ferrari 2010, for the beta with lumps.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.arrays import moments
from dubito.errors import DubitoError, check_number
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.distribution import safe_log
from dubito.uncertainty.likelihoods.limited import LEAST_DISPERSION, LimitedLikelihood, share_of
from dubito.uncertainty.likelihoods.limited_mixture import LimitedMixture

# Of the variance that a mean allows at all.
_MOST_VARIANCE = 0.99
_MARGIN = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class BetaMixture(LimitedMixture):
    """The dispersion is 1 / (a + b)."""

    tops: Tensor

    share_names = ("zeros", "tops")

    @property
    def support(self) -> str:
        return f"values from {self.low:g} to {self.unit:g}"

    @staticmethod
    def link(means: Tensor) -> Tensor:
        return means.log() - (1 - means).log()

    @staticmethod
    def inverse_link(values: Tensor) -> Tensor:
        return values.sigmoid()

    @staticmethod
    def nearest(u: Tensor) -> Tensor:
        return u.clamp(0, 1)

    @staticmethod
    def inside(means: Tensor, margin: float) -> Tensor:
        return means.clamp(margin, 1 - margin)

    @staticmethod
    def slopes_at(means: Tensor) -> Tensor:
        return means * (1 - means)

    def decoded(self, u: Tensor) -> Tensor:
        # In this form both limits come out exactly.
        return (self.low * (1 - u) + self.unit * u).clamp(self.low, self.unit)

    @staticmethod
    def variance_of(mean: Tensor, dispersion: Tensor) -> Tensor:
        return mean * (1 - mean) * dispersion / (1 + dispersion)

    @staticmethod
    def dispersion_of(mean: Tensor, variance: Tensor) -> Tensor:
        share = (variance / (mean * (1 - mean))).clamp(LEAST_DISPERSION, _MOST_VARIANCE)
        return share / (1 - share)

    def _lumps(self) -> tuple[Tensor, Tensor]:
        return (1 - self.means) * self.zeros, self.means * self.tops

    def _body_mean(self, at_high: Tensor, rest: Tensor) -> Tensor:
        return self.inside(super()._body_mean(at_high, rest), _MARGIN)

    def _most_variance(self, mean: Tensor, own: Tensor) -> Tensor:
        return own.maximum(_MOST_VARIANCE * mean * (1 - mean))

    def _in_body(self, u: Tensor) -> Tensor:
        return (u > 0) & (u < 1)

    def matched_to(self, answers: Tensor) -> Self:
        """Every member moves the same share of its way to one limit."""
        now, wanted = self.mix(self.means), self.encoded(answers[:, 0])
        raised = 1 - (1 - self.means) * (1 - wanted) / (1 - now)
        return replace(self, means=raised.where(wanted > now, self.means * wanted / now))

    def _parameters(self) -> tuple[Tensor, Tensor]:
        mean = self.body.mean
        size = mean * (1 - mean) / self.body.variance - 1
        return mean * size, (1 - mean) * size

    def encoded_log_prob(self, u: Tensor) -> Tensor:
        (a, b), body, between = self._parameters(), self.body, self._in_body(u)
        x = u.where(between, 0.5)
        ways = (a + b).lgamma() - a.lgamma() - b.lgamma()
        logs = ways + (a - 1) * x.log() + (b - 1) * (-x).log1p() + body.rest.log()
        return logs.where(between, safe_log(body.at_high.where(u > 0, body.at_low)))

    def _body_cdf(self, u: Tensor) -> Tensor:
        a, b = self._parameters()
        return torch.from_numpy(scipy.special.betainc(a.numpy(), b.numpy(), u.clamp(max=1).numpy()))

    def _body_draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.beta(*self._parameters())

    def _outline(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        at_low, at_high, mean, variance = self._pooled_body()
        size = 1 / self.dispersion_of(mean, variance)
        # Near enough the mean and variance of a beta's logit, with no digamma function to export.
        a, b = (mean * size).clamp(min=0.1), ((1 - mean) * size).clamp(min=0.1)
        centre = ((a + 0.5) / (b + 0.5)).log() - 1 / a + 1 / b
        return at_low, at_high, centre, (a**-2 + b**-2 + 1 / (a + 0.5) + 1 / (b + 0.5)).sqrt()


@checkpoint_tag("Bounded")
@dataclass(frozen=True)
class Bounded(LimitedLikelihood, kind="bounded", holds_rows=False):
    """Outputs are the mean's logit, the dispersion, and a share for each limit that was met."""

    high: float = 1.0

    mixture = BetaMixture

    @classmethod
    def between(cls, low: float, high: float) -> Self:
        """Not yet `fitted_to` any targets."""
        for limit in (low, high):
            check_number("Each limit of bounded", limit, -np.inf)
        if low >= high:
            raise DubitoError(f"bounded({low}, {high}) holds nothing. Give the lower limit first.")
        return cls(float(low), float(high) - float(low), high=float(high))

    def __str__(self) -> str:
        return f"bounded({self.centre:.12g}, {self.high:.12g})"

    @property
    def _limits(self) -> dict[str, float]:
        return {"low": self.centre, "unit": self.high}

    def _shares_of(self, u: np.ndarray, weight: np.ndarray | None) -> tuple[float, ...]:
        # In training, single precision puts a target that is next to a limit on it.
        u, mean = u.astype(np.float32), min(max(moments(u, weight)[0], _MARGIN), 1 - _MARGIN)
        return share_of((u == 0) / (1 - mean), weight), share_of((u == 1) / mean, weight)

    def unscaled(self) -> Self:
        return replace(self, offset=0.0, gain=1.0)
