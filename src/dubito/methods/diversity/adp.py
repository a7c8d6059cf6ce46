"""Adaptive diversity promotion.

The members' summed loss is lowered by λ·(α·H(ō) + β·log det QQᵀ). H(ō) is the entropy of their mean
prediction. The rows of Q are their probabilities over the wrong classes, each at length 1, so the
determinant is the squared volume that they span, and 0 with more members than wrong classes.

Source: Pang et al. 2019 (https://arxiv.org/abs/1901.08846), whose α = 2 and β = 0.5 are `weight=1`
here. That caps a member's confidence by design, so the default weight is lower.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.method import check_supported
from dubito.core.plan import Plan, Step
from dubito.errors import DubitoError, check_number
from dubito.methods.diversity.base import ClassDiversity, Diversity, wrong_classes, wrong_directions
from dubito.uncertainty.likelihoods.base import Likelihood

# Keeps the determinant above 0 while members still point the same way.
_JITTER = 1e-4


@dataclass(frozen=True)
class ADP(ClassDiversity):
    """An ensemble whose members' wrong classes span the most volume. Needs three classes or more.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int or None
        How many members there are, from 2 to the number of wrong classes. None is five, or that
        number if it is lower.
    weight : float or None
        The penalty's weight at the start. None is 0.1, and less in a run of under 2,000 steps.
    decay : float or None
        The factor on the weight from one stage to the next. None is 1, which keeps it constant.
    stages : int
        How many equal parts the run is cut into, for `decay`.
    alpha : float
        The factor on the entropy of the members' mean prediction.
    beta : float
        The factor on the log of the squared volume.
    """

    members: Any = None
    alpha: float = 2.0
    beta: float = 0.5

    name = "adp"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("alpha", self.alpha)
        check_number("beta", self.beta)

    def defaults(self, likelihood: Likelihood) -> tuple[float, float]:
        return 0.1, 1

    def resolve(self, plan: Plan, data: Data) -> Diversity:
        check_supported(self, plan, data)
        most = wrong_classes(plan.likelihood, self.name)
        members = self.members or min(most, 5)
        if members > most:
            raise DubitoError(
                f"adp gives each of its {members} members a direction among the wrong classes, "
                f"but there are only {most}. Use members={most}, or cosine-diversity."
            )
        return Diversity.resolve(replace(self, members=members), plan, data)

    def compared(self, step: Step) -> Tensor:
        return torch.stack([step.outputs.log_softmax(-1), wrong_directions(step)], 2)

    def terms(self, outputs: Tensor, likelihood: Likelihood) -> Tensor:
        (logs, wrong), members = outputs.unbind(2), len(outputs)
        pooled = logs.logsumexp(0).log_softmax(-1)
        entropy = -(pooled.exp() * pooled).sum(-1)
        # Not a matrix product, which a GPU may round to fewer digits than the jitter needs.
        gram = (wrong[:, None] * wrong).sum(-1).permute(2, 0, 1)
        gram = gram + _JITTER * torch.eye(members).to(gram)
        volume = 2 * torch.linalg.cholesky_ex(gram).L.diagonal(0, 1, 2).log().sum(-1)
        return (-(self.alpha * entropy + self.beta * volume) / members).expand(members, -1)
