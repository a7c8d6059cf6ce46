"""Targets with limits: what `positive`, `count` and `bounded` share.

A member has a lump of probability at each limit, and a body between them. It is set by its mean
and a dispersion, so that mixing, tempering and doubt never move the mean, as they would if they
worked on the target's logarithm.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.arrays import doubles, finite_numbers, moments, time_unit, to_floats
from dubito.errors import DubitoError
from dubito.uncertainty.distribution import equal_weights
from dubito.uncertainty.likelihoods.base import (
    CurvedLikelihood,
    HeldOut,
    Likelihood,
    describe_returned,
)
from dubito.uncertainty.likelihoods.limited_mixture import LimitedMixture
from dubito.uncertainty.likelihoods.regression import RegressionLikelihood, side_by_side

LEAST_DISPERSION = 1e-6
# On the link's scale, how far a mean may lie from the training rows' own.
REACH = 20
# A model that knows nothing of the limits may give a mean beyond one. This share of the training
# rows' distance from the limit is the nearest that it gets.
_NEAREST = 0.01
_LOG_2 = math.log(2)


@dataclass(frozen=True)
class LimitedLikelihood(RegressionLikelihood, CurvedLikelihood):
    """Outputs are the mean on the link's scale, a raw dispersion, and a logit for each share.

    All are offsets from the one distribution that suits the training targets together, so a
    network may leave out as many of the last as it likes.
    """

    offset: float = 0.0
    gain: float = 1.0
    """The link of the mean is `offset` + `gain` × the first output."""
    noise: float = 1.0
    """The dispersion where the second output is 0."""
    shares: tuple[float, ...] = ()
    """The mixture's `share_names` where their outputs are 0. A share of 0 has no output."""
    margin: float = 0.0
    """The nearest to a limit that `outputs_for` and `from_moments` put a mean."""

    learns_variance = True
    mixture: ClassVar[type[LimitedMixture]]

    @classmethod
    def of(cls, y: np.ndarray, weight: np.ndarray | None = None) -> Self:
        return cls().fitted_to(y, weight)

    def fitted_to(self, y: np.ndarray, weight: np.ndarray | None) -> Self:
        """With these limits, and the rest to suit the training targets."""
        numbers = finite_numbers(y)
        found = replace(self._in_units_of(numbers, weight), unit=time_unit(y))
        self._refuse(numbers, found.mixture.holds(found.encoded(numbers)))
        mean, noise, *shares = found.summary(numbers, weight)
        link = found.mixture.link
        # Halfway to the mean, even a target on a limit has a place on the link's scale.
        spread = moments(link((found.encoded(numbers) + mean) / 2).numpy(), weight)[1] ** 0.5
        offset, gain = float(link(doubles(mean))), max(2 * spread, 1e-3)
        margin = _NEAREST * float(found.mixture.slopes_at(doubles(mean)))
        return replace(
            found, offset=offset, gain=gain, noise=noise, shares=(*shares,), margin=margin
        )

    def check_possible(self, y: np.ndarray) -> None:
        numbers = to_floats(y, "y", self.unit)
        u = self.encoded(numbers)
        self._refuse(numbers, self.mixture.holds(u))
        lumps = self.marginal(len(u)).encoded_log_prob(u)[0].isfinite()
        self._refuse(numbers, lumps, ", and no limit that its first training never met")

    def _refuse(self, y: np.ndarray, possible: Tensor, more: str = "") -> None:
        if not possible.all():
            raise DubitoError(
                f"likelihood='{self}' takes {self.marginal(1).support}{more}, but y holds "
                f"{y[~possible.numpy()][0]:g}. Correct such rows, or use likelihood='gaussian'."
            )

    def _in_units_of(self, y: np.ndarray, weight: np.ndarray | None) -> Self:
        return self

    @abstractmethod
    def _shares_of(self, u: np.ndarray, weight: np.ndarray | None) -> tuple[float, ...]:
        """For encoded targets."""

    @property
    def _limits(self) -> dict[str, Any]:
        return {"low": self.centre, "unit": self.centre + self.scale}

    @property
    def width(self) -> int:
        return 2 + sum(share > 0 for share in self.shares)

    def summary(self, y: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, ...]:
        """The encoded mean, the dispersion and the shares."""
        u = self.mixture.nearest(self.encoded(to_floats(y, "y", self.unit))).numpy()
        mean = float(self.mixture.inside(doubles(moments(u, weight)[0]), 1e-6))
        shares = self._shares_of(u, weight)
        alone = self._members(doubles([[mean]]), doubles([[1.0]]), shares)
        dispersion = alone.with_variances(doubles([[moments(u, weight)[1]]])).dispersions
        return mean, max(float(dispersion), 100 * LEAST_DISPERSION), *shares

    def baseline(self, summary: Sequence[float], rows: int) -> LimitedMixture:
        mean, dispersion, *shares = summary
        ones = torch.ones(1, rows, dtype=torch.float64)
        return self._members(mean * ones, dispersion * ones, shares)

    def decode(self, y: Tensor) -> np.ndarray:
        return self.marginal(1).decoded(y.double()).numpy()

    def read(self, returned: Any) -> Tensor:
        if (outputs := side_by_side(returned, range(1, self.width + 1))) is None:
            raise DubitoError(
                f"The network returned {describe_returned(returned)}. For likelihood='{self}' make "
                f"it return (rows, {self.width}), or only the first of those outputs."
            )
        return outputs

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        # The log-gamma functions cancel badly in single precision, which is all that MPS has.
        wide = outputs if outputs.is_mps else outputs.double()
        return -self._mixture(wide).encoded_log_prob(y.to(wide.dtype)).to(outputs.dtype)

    def distribution(self, outputs: Tensor) -> LimitedMixture:
        return self._mixture(outputs.double())

    def outputs_for(self, means: Tensor) -> Tensor:
        return (self.mixture.link(self._inside(means)) - self.offset) / self.gain

    def as_numbers(self, y: Tensor) -> Tensor:
        # Part of the way to the mean, a target on a limit has a place on the link's scale.
        usual = self.mixture.inverse_link(doubles(self.offset))
        on_limits = not self.mixture.link(y).isfinite().all()
        return self.outputs_for(y.double().lerp(usual, 0.5 if on_limits else 0))[:, None]

    def from_moments(self, means: Tensor, variances: Tensor) -> LimitedMixture:
        """Equally weighted members, from (members, rows) in encoded units."""
        return self._members(self._inside(means), variances, self.shares).with_variances(variances)

    def means_of(self, first_outputs: Tensor) -> Tensor:
        return self.mixture.inverse_link(self.links_of(first_outputs))

    def links_of(self, first_outputs: Tensor) -> Tensor:
        return self.offset + (self.gain * first_outputs).clamp(-REACH, REACH)

    def dispersions_of(self, outputs: Tensor) -> Tensor:
        """(members, rows)."""
        if int(outputs.shape[2]) == 1:
            return torch.zeros_like(outputs[:, :, 0]) + self.noise
        return self.dispersions_from(outputs[:, :, 1])

    def dispersions_from(self, second_outputs: Tensor) -> Tensor:
        return self.noise / _LOG_2 * F.softplus(second_outputs) + LEAST_DISPERSION

    def sample(self, outputs: Tensor, generator: torch.Generator) -> Tensor:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        each = self.distribution(outputs).map(lambda tensor: tensor.reshape(1, -1))
        return self.encoded(each.draw(rng).numpy()).view(outputs.shape[:2])

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        # The quasi-likelihood's, which is the Fisher information for a gamma or a count.
        members = self.distribution(outputs.reshape(1, -1, outputs.shape[-1]))
        precision = (
            self.gain * members.slopes_at(members.means)
        ) ** 2 / members.encoded_variances()
        precision = precision.view(*outputs.shape[:-1], 1).to(outputs.dtype)
        return F.pad(precision, (0, outputs.shape[-1] - 1)), torch.zeros_like(outputs)

    def with_output_variance(self, outputs: Tensor, variances: Tensor) -> LimitedMixture:
        members = self.distribution(outputs)
        slopes = self.scale * self.gain * members.slopes_at(members.means)
        return members.with_epistemic(variances[:, :, 0] * slopes**2)

    def unscaled(self) -> Self:
        return replace(self, scale=1.0, offset=0.0, gain=1.0)

    def suited_to(self, endings: Sequence[str]) -> Likelihood:
        if last := next((e for e in endings if e in ("softplus", "exp", "relu", "sigmoid")), None):
            raise DubitoError(
                f"The network ends in a {last}, but likelihood='{self}' takes raw outputs and "
                "keeps them within its limits itself. Remove that last step."
            )
        return self

    def fit_noise(self, held_out: Iterable[HeldOut]) -> Self:
        parts = []
        for outputs, y, weight in held_out:
            if outputs.shape[-1] > 1:
                return self
            parts.append((outputs.double().mean(0), y, weight))
        outputs, y, weight = map(torch.cat, zip(*parts, strict=True))

        def loss(log_noise: float) -> float:
            return float(
                replace(self, noise=math.exp(log_noise)).nll(outputs[None], y[None])[0] @ weight
            )

        found = scipy.optimize.minimize_scalar(
            loss, bounds=(math.log(LEAST_DISPERSION), 4), options={"xatol": 1e-8}
        )
        return replace(self, noise=math.exp(found.x))

    def encoded(self, y: np.ndarray) -> Tensor:
        """As `encode`, in float64."""
        return torch.from_numpy((y - self.centre) / self.scale)

    def _inside(self, means: Tensor) -> Tensor:
        return self.mixture.inside(means, self.margin)

    def marginal(self, rows: int) -> LimitedMixture:
        """The spread and the lumps of all training targets together."""
        shares = self.shares or [0.0] * len(self.mixture.share_names)
        return self.baseline([0.5, self.noise, *shares], rows)

    def _mixture(self, outputs: Tensor) -> LimitedMixture:
        shares, place = [], 2
        for share in self.shares:
            given = share > 0 and place < int(outputs.shape[2])
            # The limit keeps every share away from certainty, and so every loss finite.
            logits = outputs[:, :, place].clamp(-REACH, REACH) if given else None
            shares.append(
                share if logits is None else (logits + math.log(share / (1 - share))).sigmoid()
            )
            place += share > 0
        return self._members(self.means_of(outputs[:, :, 0]), self.dispersions_of(outputs), shares)

    def _members(self, means: Tensor, dispersions: Tensor, shares: Sequence[Any]) -> LimitedMixture:
        zeros = torch.zeros_like(means)
        named = {
            name: zeros + share
            for name, share in zip(self.mixture.share_names, shares, strict=True)
        }
        return self.mixture(
            equal_weights(means), means, dispersions, zeros, **named, **self._limits
        )


def share_of(flags: np.ndarray, weight: np.ndarray | None) -> float:
    """Of the rows. It stays below 1, which leaves the body something."""
    return min(moments(flags, weight)[0], 0.999)
