"""What every likelihood for a number shares. `gaussian.py` shows what is left to write."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import check_finite, moments, time_unit, to_floats, to_tensor
from dubito.errors import DubitoError, check_count, check_number
from dubito.likelihoods.base import Likelihood, describe_returned, logits_of
from dubito.likelihoods.distribution import (
    Distribution,
    RowLosses,
    Threshold,
    equal_weights,
    rounded,
)
from dubito.likelihoods.prediction import Prediction, distribution_of
from dubito.likelihoods.recalibrated import Recalibrated
from dubito.likelihoods.wild import wild_values
from dubito.storage.records import OPTIONAL

_CRPS_LEVELS = 100
_CONSTANT_SCALE = 1e-3


@dataclass(frozen=True)
class RegressionLikelihood(Likelihood):
    """Networks learn the target less `centre`, over `scale`. Their first output locates it."""

    centre: float = 0.0
    scale: float = 1.0
    unit: str | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    """The type of targets that are times, which are predicted as counts of its unit."""

    task = "regression"

    @classmethod
    def of(cls, y: np.ndarray, weight: np.ndarray | None = None) -> Self:
        numbers = finite_numbers(y)
        centre, variance = moments(numbers, weight)
        # A constant has no scale, so whatever a network adds to it is made negligible.
        scale = math.sqrt(variance) if np.ptp(numbers) else _CONSTANT_SCALE * (abs(centre) or 1e-6)
        return cls(centre, scale, unit=time_unit(y))

    @classmethod
    def wild(cls, y: np.ndarray) -> np.ndarray:
        return wild_values(finite_numbers(y))

    def as_trained(self, y: np.ndarray) -> np.ndarray:
        return to_floats(y, "y", self.unit) if self.unit else y

    def summary(self, y: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, ...]:
        return moments(to_floats(y, "y", self.unit), weight)

    def baseline(self, summary: Sequence[float], rows: int) -> Distribution:
        mean, variance = summary
        return distribution_of(Prediction.from_gaussians(np.full(rows, mean), variance or 1))

    def encode(self, y: np.ndarray) -> Tensor:
        return torch.from_numpy((to_floats(y, "y", self.unit) - self.centre) / self.scale).float()

    def decode(self, y: Tensor) -> np.ndarray:
        return self.in_target_units(y).numpy()

    def in_target_units(self, encoded: Tensor) -> Tensor:
        """The reverse of `encode`, in float64."""
        return encoded.double() * self.scale + self.centre

    def as_numbers(self, y: Tensor) -> Tensor:
        return y[:, None]

    def outputs_for(self, means: Tensor) -> Tensor:
        """The first output, as a network would give it for these means of encoded targets."""
        return means

    def means_of(self, first_outputs: Tensor) -> Tensor:
        """The reverse of `outputs_for`."""
        return first_outputs

    def __str__(self) -> str:
        """As `likelihood=` takes it."""
        return self.kind

    def unscaled(self) -> Self:
        return replace(self, centre=0.0, scale=1.0)

    def read(self, returned: Any) -> Tensor:
        if (outputs := side_by_side(returned, [self.width])) is None:
            raise DubitoError(
                f"The network returned {describe_returned(returned)}. "
                f"Make it return outputs of shape (rows, {self.width})."
            )
        return outputs

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs[..., :1]

    def point_outputs(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    def disagreement(self, point_outputs: Tensor) -> Tensor:
        return (point_outputs - point_outputs.mean(0)).square().mean(1)

    def output_scales(self, predicted: Any) -> dict[str, Tensor]:
        # Rounding grows with the size of the networks' outputs, however sure they are.
        size = predicted.std + (predicted.member_moments()[0] - self.centre).abs().amax(0) / 10
        variance = size * predicted.std
        return {"prediction": size, "aleatoric": variance, "epistemic": variance}


@dataclass(frozen=True, eq=False, repr=False)
class RegressionMixture(Distribution):
    """A mixture of distributions over one number, in the target's units."""

    epistemic_shares: Tensor | None = field(default=None, kw_only=True)
    """Above 0 for the components of one network, whose spread is not disagreement: the epistemic
    part of each one's noise, and of its distance from the mixture's mean.
    """

    task = RegressionLikelihood.task
    main_scores = ("rmse", "nll", "crps")
    more_scores = ("coverage", "aurc", "gaussian_nll")
    unlabelled_scores = ("width",)

    @abstractmethod
    def member_moments(self) -> tuple[Tensor, Tensor]:
        """(members, rows) twice: each member's mean and variance."""

    @abstractmethod
    def member_cdf(self, y: Tensor) -> Tensor:
        """(members, rows): each member's probability of a value up to the target."""

    @cached_property
    def mean(self) -> Tensor:
        return self.mix(self.member_moments()[0])

    @cached_property
    def std(self) -> Tensor:
        return self.total_uncertainty().sqrt()

    @property
    def predictive(self) -> Recalibrated | Self:
        """What gives a user the CDF, quantiles, intervals, samples and the CRPS."""
        if self.calibration is None or not self.calibration.quantiles:
            return self
        return Recalibrated(self, self.calibration)

    def cdf(self, y: Tensor) -> Tensor:
        return self.mix(self.member_cdf(y))

    def cdf_below(self, y: Tensor) -> Tensor:
        """As `cdf`, less any probability of the very target."""
        return self.cdf(y)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """(count, rows) of independent draws."""
        edges, rows = self.weights.cumsum(0)[:-1].T.contiguous(), torch.arange(len(self))
        chosen = torch.searchsorted(
            edges, torch.from_numpy(rng.random((len(self), count))), right=True
        ).T
        alone = self.map(lambda tensor: tensor[chosen, rows].reshape(1, -1))
        alone = replace(alone, weights=equal_weights(alone.weights))
        return alone.draw(rng).view(count, len(self))

    def draw(self, rng: np.random.Generator) -> Tensor:
        """(rows,): one draw for each row, from a mixture of one member."""
        return self.quantile(rng.random(len(self)).clip(1e-12))

    def quantile(self, q: Any) -> Tensor:
        """(rows,): the least value whose CDF reaches `q`, one level or (rows,). Not for export."""
        from scipy.optimize.elementwise import find_root

        q = np.broadcast_to(q, len(self))

        # In units of each row's own spread, one tolerance suits every scale of target.
        def excess(z: np.ndarray, rows: np.ndarray) -> np.ndarray:
            index = torch.tensor(rows)
            values = self.mean[index] + self.std[index] * torch.tensor(z)
            return self[index].cdf(values).numpy() - q[rows]

        # Cantelli's inequality bounds a quantile of any distribution.
        bracket = -1 - np.sqrt(1 - q) / np.sqrt(q), 1 + np.sqrt(q / (1 - q))
        root = find_root(excess, bracket, args=(np.arange(len(self)),), tolerances={"xatol": 1e-12})
        # At a jump in the CDF, the side that has reached q.
        z = np.where(root.f_x < 0, root.bracket[1], root.x)
        # It fails only where the spread is too small to tell a quantile from the mean.
        return self.mean + self.std * torch.tensor(z).nan_to_num()

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def crps(self, y: Tensor) -> Tensor:
        """(rows,): the continuous ranked probability score, as twice the mean quantile loss."""
        total = torch.zeros_like(y)
        for q in (np.arange(_CRPS_LEVELS) + 0.5) / _CRPS_LEVELS:
            gap = y - self.quantile(q)
            total += torch.maximum(q * gap, (q - 1) * gap)
        return 2 * total / _CRPS_LEVELS

    def _targets(self, column: np.ndarray) -> Tensor:
        return to_tensor(finite_numbers(column))

    def errors(self, y: Tensor) -> Tensor:
        return (self.mean - y) ** 2

    @staticmethod
    def error_score(mean_error: Any) -> Any:
        return mean_error**0.5

    def attack_loss(self, y: Tensor) -> Tensor:
        return self.errors(y)

    def point(self) -> np.ndarray:
        return self.mean.numpy()

    def answers(self) -> Tensor:
        return self.mean[:, None]

    def uncertainty(self) -> tuple[Tensor, Tensor]:
        noise, doubts, apart = self.member_variance_parts()
        if (shares := self.epistemic_shares) is not None:
            whole = noise + apart * (shares > 0)
            noise, apart = whole * (1 - shares), whole * shares + apart * (shares == 0)
        return self.mix(noise), self.mix(doubts + apart)

    def total_uncertainty(self) -> Tensor:
        means, variances = self.member_moments()
        return self.mix(variances + (means - self.mean) ** 2)

    def member_variance_parts(self) -> tuple[Tensor, Tensor | float, Tensor]:
        """Each member's noise, its doubt about its own mean, and its squared distance from all."""
        means, variances = self.member_moments()
        return variances, 0.0, (means - self.mean) ** 2

    @property
    def takes_doubt(self) -> bool:
        return hasattr(self, "with_epistemic")

    def doubted(self, answers: Tensor, variance: Tensor) -> Self:
        moved: Any = self.matched_to(answers)
        return moved.with_epistemic((variance - self.total_uncertainty()).clamp(min=0))

    def row_temperature_loss(self, y: Tensor) -> RowLosses:
        # One normal with the mixture's moments stands in for it, which keeps the loss convex.
        squares = self.errors(y) / self.total_uncertainty()
        return lambda log_t: (log_t + squares / log_t.exp()) / 2

    def to_prediction(self) -> RegressionPrediction:
        means, variances = self.member_moments()
        return MixturePrediction(self.weights.numpy(), means.numpy(), variances.numpy(), self)

    def conformal_score(self, y: Tensor) -> Tensor:
        """Standard deviations from the mean, so intervals grow with the doubt."""
        return ((y - self.mean) / self.std)[:, None].expand(-1, 2)

    def scores_around(self, y: Tensor) -> Tensor:
        """As `conformal_score`, where `y` need not be a possible target."""
        return self.conformal_score(y)

    def value_at(self, scores: Tensor) -> Tensor:
        """The least target whose score reaches each of these, (..., rows)."""
        return self.mean + scores * self.std

    def region(self, threshold: Threshold) -> dict[str, Tensor]:
        ends = self._for_each_row(threshold, lambda t: t if isinstance(t, tuple) else (-t, t))
        bounds = self.value_at(ends.T)
        return {"lower": bounds[0], "upper": bounds[1]}

    def coverage(self, threshold: Threshold, y: Tensor) -> dict[str, Tensor]:
        lower, upper = self.region(threshold).values()
        return {"coverage": (lower <= y) & (y <= upper), "width": upper - lower}

    def _summary(self) -> dict[str, Tensor]:
        return {"prediction": self.mean, "std": self.std}

    def columns(self, threshold: Threshold) -> dict[str, Any]:
        # The digits that matter are set by the uncertainty, however large the target is.
        variances = ("aleatoric", "epistemic")
        outputs = self.outputs(threshold).items()
        return {name: rounded(x, None if name in variances else self.std) for name, x in outputs}


@dataclass(frozen=True, eq=False, repr=False)
class RegressionPrediction(Prediction):
    """A mixture of distributions over one number, in the target's units.

    From an estimator, `cdf`, `quantile`, `interval` and `sample` are calibrated on held-out rows.

    Parameters
    ----------
    weights : ndarray
        (members, rows): each member's share. Each row's weights sum to one.
    member_means, member_variances : ndarray
        (members, rows): each member's mean and variance.
    """

    member_means: np.ndarray
    member_variances: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        """(rows,): the mixture's mean."""
        return self._computed(lambda part: part.mean)

    @property
    def std(self) -> np.ndarray:
        """(rows,): the mixture's standard deviation."""
        return np.sqrt(self.total)

    def cdf(self, y: Any) -> np.ndarray:
        """(rows,): the probability of a value up to each target, or up to one number.

        Parameters
        ----------
        y : array_like or float
            A value for each row, or one for all.
        """
        y = np.full(len(self), y) if np.isscalar(y) else y
        return self._computed(lambda part, y: part.predictive.cdf(y), y)

    def quantile(self, q: float) -> np.ndarray:
        """(rows,): the least value at which each row's `cdf` reaches `q`.

        Parameters
        ----------
        q : float
            A probability, above 0 and below 1.
        """
        check_number("q", q, 0, 1, "()")
        return self._computed(lambda part: part.predictive.quantile(q))

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds `level` of each row's distribution: (lower, upper).

        Parameters
        ----------
        level : float
            A probability, above 0 and below 1.
        """
        check_number("level", level, 0, 1, "()")
        lower, upper = self._computed(
            lambda part: torch.stack(part.predictive.interval(level), 1)
        ).T
        return lower, upper

    def sample(self, n: int = 1, random_state: Any = None) -> np.ndarray:
        """(n, rows): independent draws from each row's distribution.

        Parameters
        ----------
        n : int
            How many draws each row gets.
        random_state : int, Generator or None
            A seed or a NumPy generator. None gives new draws each time.
        """
        check_count("n", n)
        rng = np.random.default_rng(random_state)
        return self._computed(lambda part: part.predictive.sample(n, rng).T).T


@dataclass(frozen=True, eq=False, repr=False)
class MixturePrediction(RegressionPrediction):
    """For a likelihood that needs no public class of its own."""

    _mixture: RegressionMixture

    def _distribution(self) -> RegressionMixture:
        return self._mixture


def side_by_side(returned: Any, widths: Collection[int]) -> Tensor | None:
    """(rows, width) from that, or from one tensor for each output; None for any other width."""
    returned = logits_of(returned)
    if isinstance(returned, Tensor) and any(returned.shape[1:] == (width,) for width in widths):
        return returned
    parts = returned if isinstance(returned, tuple | list) else [returned]
    single = (isinstance(part, Tensor) and part.shape[1:] in ((), (1,)) for part in parts)
    if len(parts) in widths and all(single):
        return torch.stack([part.reshape(-1) for part in parts], -1)
    return None


def finite_numbers(y: np.ndarray) -> np.ndarray:
    """Targets in float64, or an error."""
    numbers = to_floats(y, "y")
    check_finite(numbers, "y")
    return numbers
