"""Diversity over the wrong classes, by their cosine.

Members should agree on the true class and differ on the rest. With q_i member i's probabilities
once the true class's is set to 0, R_i = 1/(M−1) · Σ_{j≠i} cos(q_i, q_j).

Source: Dvornik, Schmid and Mairal 2019 (https://arxiv.org/abs/1903.11341). Their opposite penalty,
for cooperation, is left out.
"""

from dataclasses import dataclass

from torch import Tensor

from dubito.core.plan import Step
from dubito.methods.diversity.base import ClassDiversity, wrong_classes, wrong_directions
from dubito.uncertainty.likelihoods.base import Likelihood


@dataclass(frozen=True)
class CosineDiversity(ClassDiversity):
    """An ensemble whose members favour different wrong classes. Needs three classes or more.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int
        How many members there are; at least 2.
    weight : float or None
        The penalty's weight at the start. None is 0.1, and less in a run of under 2,000 steps.
    decay : float or None
        The factor on the weight from one stage to the next. None is 1, which keeps it constant.
    stages : int
        How many equal parts the run is cut into, for `decay`.
    """

    name = "cosine-diversity"

    def defaults(self, likelihood: Likelihood) -> tuple[float, float]:
        wrong_classes(likelihood, self.name)
        return 0.1, 1

    def compared(self, step: Step) -> Tensor:
        return wrong_directions(step)

    def terms(self, outputs: Tensor, likelihood: Likelihood) -> Tensor:
        return (outputs * (outputs.sum(0) - outputs)).sum(-1) / (len(outputs) - 1)
