"""The distribution of a target with limits. `limited.py` makes it from a network's outputs."""

import math
import warnings
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dubito.errors import counted
from dubito.uncertainty.distribution import safe_log
from dubito.uncertainty.likelihoods.regression_mixture import RegressionMixture

IMPOSSIBLE = -30.0
"""The log probability that a target outside the support gets, so that scores stay finite."""

# A mean that stays put cannot spread without end: past this squared coefficient of variation, more
# doubt would only heap the probability up at 0.
_MOST_DOUBT = 3
_TINY = 1e-300
# The logistic distribution with this scale is nearest to the standard normal.
_LOGISTIC = 1 / 1.702
# Where the CRPS is integrated, in standard deviations on the link's scale; closest in the middle.
_NODES = np.sinh(np.linspace(-2.6, 2.6, 61))


class Body(NamedTuple):
    """A member's lumps at the limits, and the mean and variance of the `rest`, in encoded units."""

    at_low: Tensor
    at_high: Tensor
    rest: Tensor
    mean: Tensor
    variance: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class LimitedMixture(RegressionMixture):
    """Its tensors are in encoded units, where `low` is 0 and `unit` is 1.

    The defaults are for a target with no upper limit, whose link is the logarithm.
    """

    means: Tensor
    dispersions: Tensor
    doubts: Tensor
    """Variance on top of the dispersion's, which is doubt about the member's own mean."""
    zeros: Tensor
    """Sets the lump at the lower limit."""
    _: KW_ONLY
    low: float = 0.0
    unit: float = 1.0

    share_names: ClassVar[tuple[str, ...]] = ("zeros",)
    step: ClassVar[float] = 0
    """The distance between possible values."""

    # What each family has of its own

    @property
    @abstractmethod
    def support(self) -> str:
        """Its possible values, in words."""

    @staticmethod
    @abstractmethod
    def variance_of(mean: Tensor, dispersion: Tensor) -> Tensor:
        """The body's."""

    @staticmethod
    @abstractmethod
    def dispersion_of(mean: Tensor, variance: Tensor) -> Tensor:
        """The reverse, or the nearest that the family can come."""

    @abstractmethod
    def encoded_log_prob(self, u: Tensor) -> Tensor:
        """(members, rows), for encoded targets in the support."""

    @abstractmethod
    def _body_cdf(self, u: Tensor) -> Tensor: ...

    @abstractmethod
    def _body_draw(self, rng: np.random.Generator) -> np.ndarray: ...

    # The limits

    @staticmethod
    def link(means: Tensor) -> Tensor:
        return means.log()

    @staticmethod
    def inverse_link(values: Tensor) -> Tensor:
        return values.exp()

    @staticmethod
    def nearest(u: Tensor) -> Tensor:
        """The possible value that is nearest to each."""
        return u.clamp(min=0)

    @classmethod
    def holds(cls, u: Tensor) -> Tensor:
        """Which encoded targets are possible."""
        return cls.nearest(u) == u

    @staticmethod
    def inside(means: Tensor, margin: float) -> Tensor:
        """No nearer to a limit than that."""
        return means.clamp(min=margin)

    @staticmethod
    def slopes_at(means: Tensor) -> Tensor:
        """How fast a mean moves with its link."""
        return means

    def decoded(self, u: Tensor) -> Tensor:
        return u * self.unit

    def encoded(self, y: Tensor) -> Tensor:
        return (y - self.low) / self._width

    @property
    def _width(self) -> float:
        return self.unit - self.low

    def _lumps(self) -> tuple[Tensor, Tensor]:
        return self.zeros, torch.zeros_like(self.zeros)

    def _body_mean(self, at_high: Tensor, rest: Tensor) -> Tensor:
        return (self.means - at_high) / rest

    def _most_variance(self, mean: Tensor, own: Tensor) -> Tensor:
        return own + _MOST_DOUBT * mean**2

    # Moments

    @cached_property
    def _undoubted(self) -> Body:
        at_low, at_high = self._lumps()
        rest = 1 - at_low - at_high
        mean = self._body_mean(at_high, rest)
        return Body(at_low, at_high, rest, mean, self.variance_of(mean, self.dispersions))

    @cached_property
    def body(self) -> Body:
        plain = self._undoubted
        doubted = plain.variance + self.doubts / plain.rest
        return plain._replace(
            variance=doubted.minimum(self._most_variance(plain.mean, plain.variance))
        )

    def encoded_variances(self) -> Tensor:
        """(members, rows)."""
        return self._between() + self.body.rest * self.body.variance

    def _between(self) -> Tensor:
        """The part of a member's variance that its lumps make."""
        at_low, at_high, rest, mean, _ = self._undoubted
        means = self.means
        return at_low * means**2 + at_high * (1 - means) ** 2 + rest * (mean - means) ** 2

    def member_moments(self) -> tuple[Tensor, Tensor]:
        return self.decoded(self.means), self.encoded_variances() * self._width**2

    def member_variance_parts(self) -> tuple[Tensor, Tensor | float, Tensor]:
        plain, squared = self._undoubted, self._width**2
        noise = self._between() + plain.rest * plain.variance
        doubts = plain.rest * (self.body.variance - plain.variance)
        return noise * squared, doubts * squared, (self.means - self.mix(self.means)) ** 2 * squared

    # Changes that keep to the limits

    def with_variances(self, variances: Tensor) -> Self:
        """With the dispersions that come nearest to these encoded variances of the members."""
        plain = self._undoubted
        wanted = (variances - self._between()) / plain.rest
        return replace(self, dispersions=self.dispersion_of(plain.mean, wanted))

    def with_floor(self, variance: float) -> Self:
        """With no body's encoded variance below that."""
        least = self.dispersion_of(self._undoubted.mean, torch.zeros_like(self.means) + variance)
        return replace(self, dispersions=self.dispersions.maximum(least))

    def shifted(self, deviations: float) -> Self:
        """With each mean moved on the link's scale, by that many of its deviations up to 1."""
        spread = (self.body.variance.sqrt() / self.slopes_at(self.body.mean)).tanh()
        return replace(self, means=self.inverse_link(self.link(self.means) + deviations * spread))

    def pooled(self) -> Self:
        """One member with the members' average parameters, whose doubt includes their spread."""
        average = self.map(lambda tensor: self.mix(tensor)[None])
        spread = self.mix((self.means - average.means) ** 2)
        return replace(
            average, weights=torch.ones_like(average.means), doubts=average.doubts + spread
        )

    def with_epistemic(self, variances: Tensor) -> Self:
        """With more doubt about every member's mean, (rows,) or (members, rows)."""
        return replace(self, doubts=self.doubts + variances / self._width**2)

    def with_spread(self, factor: float | Tensor) -> Self:
        """With the means that many times as far apart. Beyond 1, doubt stands in for the move."""
        centre, factors = self.mix(self.means), torch.zeros_like(self.means) + factor
        gaps = self.means - centre
        doubts = self.doubts + (factors**2 - 1).clamp(min=0) * gaps**2
        return replace(self, means=centre + gaps * factors.clamp(max=1), doubts=doubts)

    def matched_to(self, answers: Tensor) -> Self:
        return replace(self, means=self.means * self.encoded(answers[:, 0]) / self.mix(self.means))

    def tempered(self, temperature: float | Tensor) -> Self:
        """Multiplies the variance of each body and of the means, as far as the family allows."""
        plain = self._undoubted
        dispersions = self.dispersion_of(plain.mean, plain.variance * temperature)
        wider = replace(self, dispersions=dispersions, doubts=self.doubts * temperature)
        return wider.with_spread(temperature**0.5)

    # Probabilities

    def _targets(self, column: np.ndarray) -> Tensor:
        y = super()._targets(column)
        if (outside := ~self.holds(self.encoded(y))).any():
            warnings.warn(
                f"The model allows only {self.support}, but the target is outside that in "
                f"{counted(int(outside.sum()), 'row')}, such as {float(y[outside][0]):g}. No "
                f"interval holds such a value, and it counts as an NLL of {-IMPOSSIBLE:g}. Correct "
                "it, or fit again with another likelihood.",
                stacklevel=1,
            )
        return y

    def member_log_prob(self, y: Tensor) -> Tensor:
        u = self.encoded(y)
        possible = self.nearest(u)
        is_density = self._in_body(possible).double() if not self.step else 0
        logs = self.encoded_log_prob(possible) - is_density * math.log(self._width)
        return logs.where(self.holds(u) & (logs > -math.inf), IMPOSSIBLE)

    def _in_body(self, u: Tensor) -> Tensor:
        return u > 0

    def member_cdf(self, y: Tensor) -> Tensor:
        return self._encoded_cdf(self.encoded(y))

    def _encoded_cdf(self, u: Tensor) -> Tensor:
        body = self.body
        up_to = body.at_low + body.rest * self._body_cdf(u.clamp(min=0)) + body.at_high * (u >= 1)
        return up_to.clamp(max=1) * (u >= 0)

    def cdf_below(self, y: Tensor) -> Tensor:
        u, body = self.encoded(y), self.body
        return (self.cdf(y) - self.mix(body.at_low * (u == 0) + body.at_high * (u == 1))).clamp(
            min=0
        )

    def quantile(self, q: Any) -> Tensor:
        levels = torch.zeros_like(self.mean) + torch.tensor(q)
        above = levels > 1 - self.mix(self.body.at_high)
        found = self.decoded(above.double())
        if (between := (levels > self.mix(self.body.at_low)) & ~above).any():
            inner = RegressionMixture.quantile(self[between], levels[between].numpy())
            found[between] = self.decoded(self.nearest(self.encoded(inner)))
        return found

    def draw(self, rng: np.random.Generator) -> Tensor:
        chance, body = torch.from_numpy(rng.random(len(self))), self.body
        u = torch.from_numpy(self._body_draw(rng)[0]).double()
        return self.decoded(
            u.where(chance > body.at_low[0], 0).where(chance <= 1 - body.at_high[0], 1)
        )

    def crps(self, y: Tensor) -> Tensor:
        """∫ (F(x) − [x ≥ y])² dx, by the trapezoid rule. Over whole numbers it is their sum."""
        u, (_, _, centre, spread) = self.encoded(y), self._outline()
        possible = self.nearest(u)
        nodes = self.nearest(self.inverse_link(centre + spread * torch.from_numpy(_NODES)[:, None]))
        ends = self.nearest(torch.stack([torch.zeros_like(u), nodes[-1] + 1]))
        nodes = torch.cat([nodes, ends, possible[None]]).sort(0).values
        heights = torch.stack([self.mix(self._body_part(node)) for node in nodes])
        beyond = (nodes[:-1] >= possible).double()
        left, right, gaps = (
            (heights[:-1] - beyond) ** 2,
            (heights[1:] - beyond) ** 2,
            nodes.diff(dim=0),
        )
        areas = gaps * left + (gaps - self.step).clamp(min=0) * (right - left) / 2
        return (areas.sum(0) + (u - possible).abs()) * self._width

    def _body_part(self, u: Tensor) -> Tensor:
        """The CDF without the lump at the upper limit, which has no width."""
        return self.body.at_low + self.body.rest * self._body_cdf(u)

    # Conformal prediction works on an outline of the mixture whose quantiles have a closed form, so
    # that intervals are quick and can be exported. Each tail's threshold makes up for its shape.

    def _outline(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """(rows,) each: both lumps, and the centre and spread of the rest on the link's scale."""
        at_low, at_high, mean, variance = self._pooled_body()
        log_variance = (1 + variance / mean**2).log()
        # The centre stops falling, so that more doubt never lowers the upper bound.
        return at_low, at_high, mean.log() - log_variance.clamp(max=2) / 2, log_variance.sqrt()

    def _pooled_body(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        body = self.body
        rest = self.mix(body.rest)
        mean = self.mix(body.rest * body.mean) / rest
        variance = self.mix(body.rest * (body.variance + (body.mean - mean) ** 2)) / rest
        return self.mix(body.at_low), self.mix(body.at_high), mean, variance

    def conformal_score(self, y: Tensor) -> Tensor:
        """The log odds of a value below the target, and of one up to it."""
        u = self.nearest(self.encoded(y))
        at_low, at_high, centre, spread = self._outline()
        z = (self.link(torch.stack([(u - self.step).clamp(min=0), u])) - centre) / (
            _LOGISTIC * spread
        )
        rest, whole = 1 - at_low - at_high, torch.ones_like(u, dtype=torch.bool)
        lower = at_low * torch.stack([u > 0, whole]) + rest * z.sigmoid()
        upper = at_high * torch.stack([whole, u < 1]) + rest * (-z).sigmoid()
        lower = lower + at_high * torch.stack([~whole, u >= 1])
        upper = upper + at_low * torch.stack([u <= 0, ~whole])
        return (lower.clamp(min=_TINY).log() - upper.clamp(min=_TINY).log()).T

    def scores_around(self, y: Tensor) -> Tensor:
        possible = y.floor() if self.step else y
        scores = self.conformal_score(possible)
        scores = scores.where(self.holds(self.encoded(y))[:, None], scores[:, 1:])
        return scores.masked_fill((y < self.low)[:, None], -math.inf)

    def value_at(self, scores: Tensor) -> Tensor:
        at_low, at_high, centre, spread = self._outline()
        below = (1 / (1 + (-scores).exp()) - at_low).clamp(min=0)
        above = (1 / (1 + scores.exp()) - at_high).clamp(min=0)
        log_odds = safe_log(below) - safe_log(above)
        return self._possible(self.inverse_link(centre + _LOGISTIC * spread * log_odds))

    def _possible(self, bound: Tensor) -> Tensor:
        return self.decoded(bound)
