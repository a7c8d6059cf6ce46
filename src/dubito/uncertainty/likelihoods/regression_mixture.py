"""The distribution of a number: any mixture, and the same once it is calibrated."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import finite_numbers, to_tensor
from dubito.uncertainty.distribution import (
    Distribution,
    RowLosses,
    Threshold,
    equal_weights,
    rounded,
)
from dubito.uncertainty.score_quantiles import ScoreDistribution, ScoreQuantiles

_CRPS_LEVELS = 100


@dataclass(frozen=True, eq=False, repr=False)
class RegressionMixture(Distribution):
    """A mixture of distributions over one number, in the target's units."""

    epistemic_shares: Tensor | None = field(default=None, kw_only=True)
    """Above 0 for the components of one network, whose spread is not disagreement: the epistemic
    part of each one's noise, and of its distance from the mixture's mean.
    """

    task = "regression"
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


@dataclass(frozen=True, eq=False)
class Recalibrated:
    """It answers as a `RegressionMixture` does."""

    mixture: RegressionMixture
    calibration: ScoreDistribution

    def cdf(self, y: Tensor) -> Tensor:
        return self._by_kind(ScoreQuantiles.cdf, self.mixture.scores_around(y)[:, 1].numpy())

    def cdf_below(self, y: Tensor) -> Tensor:
        return self._by_kind(ScoreQuantiles.cdf, self.mixture.scores_around(y)[:, 0].numpy())

    def quantile(self, q: Any) -> Tensor:
        """`q` is one level, or has the rows as its last axis."""
        levels = q + np.zeros(len(self.mixture))
        return self.mixture.value_at(self._by_kind(ScoreQuantiles.quantile, levels))

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        region = self.mixture.region(self.calibration.central(level))
        return region["lower"], region["upper"]

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        return self.quantile(rng.random((count, len(self.mixture))))

    def crps(self, y: Tensor) -> Tensor:
        """Twice the mean quantile loss."""
        levels = (np.arange(_CRPS_LEVELS)[:, None] + 0.5) / _CRPS_LEVELS
        gaps = y - self.quantile(levels)
        return 2 * (gaps * (torch.from_numpy(levels) - (gaps < 0).double())).mean(0)

    def _by_kind(self, function: Any, values: np.ndarray) -> Tensor:
        each = self.calibration.quantiles
        if len(each) == 1:
            return torch.from_numpy(function(each[0], values))
        kinds, found = self.mixture.row_kinds.numpy(), np.empty(values.shape)
        for kind in np.unique(kinds):
            found[..., kinds == kind] = function(each[kind], values[..., kinds == kind])
        return torch.from_numpy(found)
