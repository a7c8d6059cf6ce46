"""Doubt about a number, for rows beyond the range of the training rows.

Trees and ramps are flat out there, and so agree with each other for no good reason. Instead, each
column is taken to have an unknown slope beyond its range. With D columns the slopes' variance is
Var(y) / D for each squared standard deviation, as in a linear model that explains all of y.
"""

from dataclasses import dataclass, replace

from torch import Tensor

from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.rows import TensorRows
from dubito.likelihoods.base import Gaussian
from dubito.likelihoods.prediction import GaussianPrediction, Prediction


@dataclass(frozen=True, eq=False, repr=False)
class ExtrapolationVariance(FittedWrapper, kind="fenced"):
    """Adds epistemic variance outside `low` and `high`. Each tensor has a value for each column."""

    low: Tensor
    high: Tensor
    slopes: Tensor
    """Their variances."""

    def predict(self, x: Tensor) -> Prediction:
        p, x = self.base.predict(x), x.cpu().double()
        assert isinstance(p, GaussianPrediction)
        assert p._doubts is not None
        doubt = ((x - x.clamp(self.low, self.high)).square() @ self.slopes).numpy()
        return replace(p, member_variances=p.member_variances + doubt, _doubts=p._doubts + doubt)


def with_extrapolation_variance(
    model: Fitted, rows: TensorRows, likelihood: Gaussian
) -> ExtrapolationVariance:
    """The model with a fence around these rows."""
    (low, high), spreads = rows.x.aminmax(dim=0), rows.x.var(0).double()
    variance = float(rows.y.var(correction=0)) * likelihood.scale**2
    # A column that never varied has no scale to measure by.
    slopes = (variance / len(spreads) / spreads).where(low < high, 0)
    return ExtrapolationVariance(model, low.double(), high.double(), slopes)
