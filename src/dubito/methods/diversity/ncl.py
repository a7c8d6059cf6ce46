"""Negative correlation learning.

Each member is rewarded for its distance from the members' mean: R_i = −½‖o_i − sg(ō)‖², where o is
the class probabilities or the predicted mean, and sg stops the gradient.

Source: Liu and Yao 1999; this form and the annealed weight are from Petrulionyte 2021.
"""

from dataclasses import dataclass

from torch import Tensor

from dubito.errors import DubitoError
from dubito.likelihoods.base import Likelihood
from dubito.methods.diversity.base import Diversity


@dataclass(frozen=True)
class NCL(Diversity):
    """An ensemble whose members are pushed away from their mean prediction.

    >>> print(NCL(weight=100, decay=0.9))
    ncl(weight=100, decay=0.9)
    """

    name = "ncl"

    def defaults(self, likelihood: Likelihood) -> tuple[float, float]:
        if likelihood.task == "classification":
            return 30, 0.85
        # Probabilities are bounded and means are not: from 1 up, the reward beats any fit.
        if self.weight is not None and self.weight >= 1:
            raise DubitoError(
                f"For regression, ncl's weight must be below 1, or the members' means run off; "
                f"got {self.weight}. Leave it out, or try 0.1."
            )
        return 0.5, 0.95

    def terms(self, outputs: Tensor, likelihood: Likelihood) -> Tensor:
        expected = likelihood.expected(outputs)
        return -0.5 * (expected - expected.mean(0).detach()).square().sum(-1)
