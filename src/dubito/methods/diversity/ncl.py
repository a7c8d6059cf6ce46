"""Negative correlation learning.

Each member is rewarded for its distance from the members' mean: R_i = −½‖o_i − sg(ō)‖², where o is
the class probabilities or the predicted mean, and sg stops the gradient.

Source: Liu and Yao 1999 (https://doi.org/10.1016/S0893-6080%2899%2900073-8); this form and the
annealed weight are from Petrulionyte 2021.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from dubito.errors import DubitoError
from dubito.methods.diversity.base import Diversity
from dubito.uncertainty.likelihoods.base import Likelihood

# The usual weight and decay, and the weight's limit. Probabilities are bounded and means are not:
# from 1 up, the reward beats any fit.
_WEIGHTS = {"classification": (30, 0.85, math.inf), "regression": (0.5, 0.95, 1)}


@dataclass(frozen=True)
class NCL(Diversity):
    """An ensemble whose members are pushed away from their mean prediction.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int
        How many members there are; at least 2.
    weight : float or None
        The penalty's weight at the start; below 1 for regression. None is 30 for classification or
        0.5 for regression, and less in a run of under 2,000 steps.
    decay : float or None
        The factor on the weight from one stage to the next. None is 1 if `weight` is given, and
        otherwise 0.85 for classification or 0.95 for regression.
    stages : int
        How many equal parts the run is cut into, for `decay`.
    """

    name = "ncl"

    def defaults(self, likelihood: Likelihood) -> tuple[float, float]:
        weight, decay, limit = _WEIGHTS[likelihood.task]
        if self.weight is not None and self.weight >= limit:
            raise DubitoError(
                f"For {likelihood.task}, ncl's weight must be below {limit}, or the members' means "
                f"run off; got {self.weight}. Leave it out, or try 0.1."
            )
        return weight, decay

    def terms(self, outputs: Tensor, likelihood: Likelihood) -> Tensor:
        expected = likelihood.expected(outputs)
        return -0.5 * (expected - expected.mean(0).detach()).square().sum(-1)
