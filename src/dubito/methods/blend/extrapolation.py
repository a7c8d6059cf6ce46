"""Doubt for rows beyond the range of the training rows.

Trees and ramps are flat out there, and so agree with each other for no good reason. Instead, each
column is taken to have an unknown slope beyond its range. With D columns the slopes' variance is
Var(y) / D for each squared standard deviation, as in a linear model that explains all of y. For
classes that variance v is on the scale of the logits, which cool by √(1 + v).
"""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.plan import Plan
from dubito.core.privacy import outer_bounds
from dubito.core.rows import TensorRows
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import ClassMixture
from dubito.uncertainty.likelihoods.regression import RegressionLikelihood
from dubito.uncertainty.scored import Scored


@dataclass(frozen=True, eq=False, repr=False)
class ExtrapolationVariance(FittedWrapper, kind="fenced", holds_rows=False):
    """Adds epistemic variance outside `low` and `high`. Each tensor has a value for each column."""

    low: Tensor
    high: Tensor
    slopes: Tensor
    """Their variances."""

    beyond_networks = "the extra variance beyond the training range"

    def forward(self, x: Tensor) -> Distribution:
        predicted, x = cast(Any, self.base(x)), x.cpu().double()
        beyond = x - x.clamp(self.low, self.high)
        variances = ((beyond * beyond) @ self.slopes[:, None])[:, 0]
        if isinstance(predicted, ClassMixture):
            cooled = predicted.log_probs / (1 + variances).sqrt()[:, None]
            return predicted.doubted(cooled.log_softmax(1), variances)
        return predicted.with_epistemic(variances)

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.base.held_out(plan, data)


def with_extrapolation_variance(
    model: Fitted, rows: TensorRows, likelihood: Likelihood
) -> ExtrapolationVariance:
    """The model, with doubt beyond the range of these rows."""
    low, high = torch.from_numpy(outer_bounds(rows.x.numpy()))
    spreads = rows.x.var(0).double()
    variance = 1.0
    if isinstance(likelihood, RegressionLikelihood):
        variance = float(rows.y.var(correction=0)) * likelihood.scale**2
    # A backbone's features are bounded, and `unfamiliar` watches them.
    plain = len(spreads) - rows.spec.embedded
    # A column that never varied has no scale to measure by.
    slopes = (variance / max(plain, 1) / spreads).where((low < high) & (spreads > 0), 0)
    slopes[plain:] = 0
    if rows.spec.time_feature is not None:  # The doubt about later rows is measured instead.
        slopes[rows.spec.time_feature] = 0
    return ExtrapolationVariance(model, low.double(), high.double(), slopes)
