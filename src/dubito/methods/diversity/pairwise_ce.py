"""The pairwise cross-entropy penalty.

Each member is rewarded for putting probability where the others put little:
R_i = 1/(M−1) · Σ_{j≠i} Σ_k o_ik · sg(log o_jk), where sg stops the gradient.

Source: Opitz, Possegger and Bischof 2016 (https://doi.org/10.1007/978-3-319-54184-6_13); this form
and the annealed weight are from Petrulionyte 2021.
"""

from dataclasses import dataclass

from torch import Tensor

from dubito.methods.diversity.base import ClassDiversity
from dubito.uncertainty.likelihoods.base import Likelihood


@dataclass(frozen=True)
class PairwiseCE(ClassDiversity):
    """An ensemble whose members are pushed towards different classes. Classification only.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int
        How many members there are; at least 2.
    weight : float or None
        The penalty's weight at the start. None is 2, and less in a run of under 2,000 steps.
    decay : float or None
        The factor on the weight from one stage to the next. None is 1 if `weight` is given, and
        otherwise 0.88.
    stages : int
        How many equal parts the run is cut into, for `decay`.
    """

    name = "pairwise-ce"

    def defaults(self, likelihood: Likelihood) -> tuple[float, float]:
        return 2, 0.88

    def terms(self, outputs: Tensor, likelihood: Likelihood) -> Tensor:
        logs = outputs.detach().log_softmax(-1)
        others = (logs.sum(0) - logs) / (len(outputs) - 1)
        return (outputs.softmax(-1) * others).sum(-1)
