"""A small model of another model's errors, which makes its intervals suit each row.

Boosted trees learn from a row's plain features and from the prediction itself: first where the
errors centre, and then how far they reach below and above that. Each step learns from what the one
before left over out of fold. Conformal scores in those units then settle the intervals' ends, as
in locally adaptive conformal prediction (Papadopoulos et al. 2008; Lei et al. 2018).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import doubles
from dubito.core.privacy import outer_bounds
from dubito.methods.blend.boosted_trees import cross_boosted
from dubito.model.wrapping.foreign import Correction, Examples, Pairs
from dubito.nets.tabular import Function
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.around_point import AroundPoint
from dubito.uncertainty.likelihoods.normal_mixture import NormalMixture

# Chosen on the UCI tables, and on the training files of six others.
_TREES = {
    "num_leaves": 4,
    "min_data_in_leaf": 10,
    "learning_rate": 0.1,
    "extra_trees": True,
    "feature_fraction": 0.7,
}
_FOR_THE_CENTRE = _TREES | {"objective": "huber", "alpha": 0.5}
_FOR_A_REACH = _TREES | {"objective": "gamma"}
_ROUNDS, _PATIENCE, _MOST_ROWS = 400, 20, 20_000
# Fewer rows could fill too few leaves to tell anything. Every row then gets the same interval.
_FEWEST_ROWS, _FEWEST_ON_A_SIDE = 60, 25
# Of the mean error. It keeps a few exact predictions from promising no error at all.
_LEAST_REACH = 0.02
# However much the members disagree, this share of the variance is put down to noise.
_LEAST_NOISE = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class ErrorModel(Correction, kind="error-model", holds_rows=False):
    unit: float
    """The mean absolute error, in which all else is measured."""
    low: float
    high: float
    """The range of the predictions that it learned from."""
    bounds: Tensor
    """(2, features): that of each feature, or infinity where nothing beyond it is news."""
    is_amount: bool
    """Whether the targets come near 0 and never fall below it."""
    centre: Function | None = None
    reaches: tuple[Function | None, ...] = (None, None, None)
    """To either side, below, and above. Each is relative to its mean."""
    sides: tuple[float, ...] = (1.0, 1.0)
    """The mean distance from the centre of the errors below it, and of those above."""
    variance_factor: float = 1.0

    @classmethod
    def learned(cls, rows: Examples, folds: Pairs) -> tuple[Correction, Distribution]:
        point, y, weights = rows.own.mean.numpy(), rows.y.numpy(), rows.weights
        unit = np.average(np.abs(y - point), weights=weights) or 1e-6 * (np.abs(y).mean() or 1)
        low, high = outer_bounds(point).tolist()
        bounds = torch.from_numpy(outer_bounds(rows.x.double().numpy()))
        bounds = bounds.where(rows.compared, doubles([[-np.inf], [np.inf]]))
        found = cls(float(unit), low, high, bounds, _is_amount(y))
        errors, centres, reaches = (y - point) / unit, np.zeros(len(y)), np.ones((3, len(y)))
        if len(y) >= _FEWEST_ROWS:
            x = found.features_of(rows.own, rows.x).numpy()
            centre, centres = _boosted(_FOR_THE_CENTRE, x, errors, weights, folds)
            left = errors - centres
            sides = np.ones(len(y), bool), left < 0, left > 0
            each = [_reach(x, left, own, weights, folds) for own in sides]
            trees, means, of_each_row = zip(*each, strict=True)
            reaches = np.stack(of_each_row)
            found = replace(found, centre=centre, reaches=trees, sides=means[1:])
        below, above = found.to_each_side(torch.from_numpy(reaches))
        squares = (
            errors**2,
            centres**2,
            (errors - centres) ** 2,
            (below**2 + above**2).numpy() / 2,
        )
        whole, of_centres, about, usual = (np.average(each, weights=weights) for each in squares)
        factor = max(whole - of_centres, about / 4, _LEAST_REACH**2) / usual
        found = replace(found, variance_factor=float(factor))
        return found, found.around(rows.own, rows.x, torch.from_numpy(centres), below, above)

    def __call__(self, own: NormalMixture, x: Tensor) -> Distribution:
        features, zeros = self.features_of(own, x), torch.zeros_like(own.mean)
        centres = self.centre(features)[:, 0] if self.centre else zeros
        reaches = [reach(features)[:, 0] if reach else zeros + 1 for reach in self.reaches]
        return self.around(own, x, centres, *self.to_each_side(torch.stack(reaches)))

    def features_of(self, own: NormalMixture, x: Tensor) -> Tensor:
        point, spread = (own.mean - self.low) / self.unit, _disagreement(own).sqrt() / self.unit
        extra = [point, spread] if own.members > 1 else [point]
        return torch.column_stack([x.double(), *extra]).clamp(-1e30, 1e30).float()

    def to_each_side(self, reaches: Tensor) -> tuple[Tensor, Tensor]:
        """A side has only half of the rows to learn from, so it leans on the reach of both."""
        both, below, above = reaches
        return self.sides[0] * (below * both).sqrt(), self.sides[1] * (above * both).sqrt()

    def _beyond(self, point: Tensor, x: Tensor) -> Tensor:
        """How far a row lies outside those that the trees know, in lengths of their range.

        Trees are flat out there. That errors double with each such length is a guess.
        """
        low, high = self.bounds
        # Features are standardised, so one that never varied gets a length of 1.
        of_features = (x - x.clamp(low, high)).abs() / (high - low).clamp(min=1)
        length = max(self.high - self.low, self.unit)
        of_point = (point - point.clamp(self.low, self.high)).abs() / length
        return torch.column_stack([of_features, of_point]).amax(1)

    def around(
        self, own: NormalMixture, x: Tensor, centres: Tensor, below: Tensor, above: Tensor
    ) -> AroundPoint:
        growth = 1 + self._beyond(own.mean, x.double())
        centres, below, above = (
            self.unit * each for each in (centres, below * growth, above * growth)
        )
        scatter = self.variance_factor * (below**2 + above**2) / 2
        variance, each = centres**2 + scatter, torch.zeros_like(own.weights)
        noise = (variance - _disagreement(own)).maximum(_LEAST_NOISE * variance)
        # A model that predicts far below 0 knows of something that the calibration rows did not.
        has_floor = (own.mean >= min(self.low, 0)) & self.is_amount
        return AroundPoint(
            own.weights,
            own.means,
            each + noise,
            centres=each + centres,
            scatter=each + scatter,
            below=each + below / scatter.sqrt(),
            above=each + above / scatter.sqrt(),
            floors=each.masked_fill(~has_floor, -np.inf),
        )


def _disagreement(own: NormalMixture) -> Tensor:
    return own.mix((own.means - own.mean) ** 2)


def _is_amount(y: np.ndarray) -> bool:
    """Temperatures in summer are above 0 too, but vary little beside their mean."""
    return bool(len(y) >= _FEWEST_ROWS and y.min() >= 0 and y.std() >= y.mean() / 2)


def _reach(
    x: np.ndarray, left: np.ndarray, own: np.ndarray, weights: np.ndarray, folds: Pairs
) -> tuple[Function | None, float, np.ndarray]:
    """From the `own` rows: trees, the mean size of what is `left`, and each row's beside that."""
    sizes = np.abs(left) + _LEAST_REACH
    if own.sum() < _FEWEST_ON_A_SIDE:
        return None, float(np.average(sizes, weights=weights)), np.ones(len(x))
    mean = float(np.average(sizes[own], weights=weights[own]))
    trees, reaches = _boosted(_FOR_A_REACH, x, sizes / mean, weights * own, folds)
    return trees, mean, reaches


def _boosted(
    settings: dict[str, Any], x: np.ndarray, y: np.ndarray, weights: np.ndarray, folds: Pairs
) -> tuple[Function, np.ndarray]:
    spare = np.random.default_rng(0).permutation(len(y))[_MOST_ROWS:]
    weights = weights / weights[weights > 0].mean()
    weights[spare] = 0
    return cross_boosted(settings, _ROUNDS, (x, y, weights), folds, _PATIENCE)
