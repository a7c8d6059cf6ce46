"""Boosting: SAMME for classes and AdaBoost.R2 for numbers.

Members train in turn, each on rows reweighted by its forerunners' errors. A row's loss L is 1 for
a wrong class, or its absolute error over the largest. With L̄ the weighted mean and K classes (2 for
numbers), the member's say is α = ν·(log((1 − L̄)/L̄) + log(K − 1)), and each row's weight is
multiplied by exp(α·L). A member no better than chance ends the sequence.

The originals take a weighted vote or median. Here the prediction is the mixture of the members'
own distributions with weights in proportion to α, which gives a proper distribution.

Sources: Zhu et al. 2009 (https://doi.org/10.4310/SII.2009.v2.n3.a8); Drucker 1997.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from dubito.core.data import Data
from dubito.core.fitted import Fitted, pooled
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.core.seeds import derive
from dubito.errors import check_count, check_number
from dubito.methods.combining.weights import weighted_pool
from dubito.methods.single import Single
from dubito.methods.subplans import per_member
from dubito.uncertainty.scored import Scored


@dataclass(frozen=True)
class Boosting(Method):
    """Up to `members` networks in turn, each weighted towards the rows that earlier ones missed.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int
        The most members to train. One that is no better than chance ends the sequence.
    shrinkage : float
        ν, which scales how much a member's mistakes reweight the rows; above 0 and at most 1. At 1,
        a network that fits nearly every row leaves the next one little else to learn from than its
        few mistakes.
    """

    base: Method = Single()
    members: int = 5
    shrinkage: float = 0.3

    name = "boosting"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("members", self.members)
        check_number("shrinkage", self.shrinkage, 0, 1, "(]")

    def fit(self, plan: Plan, data: Data) -> Fitted:
        return pooled([self._sequence(*each) for each in per_member(plan, data, self.name)])

    def _sequence(self, plan: Plan, data: Data) -> Fitted:
        rows, classes = len(data.train), max(len(plan.likelihood.labels), 2)
        weights = np.ones(rows) if plan.row_weights is None else plan.row_weights[0].numpy()
        counts = (data.train.weights / data.train.weights.mean()).numpy()
        members: list[Fitted] = []
        alphas: list[float] = []
        for turn in range(self.members):
            weights = weights / (weights * counts).mean()
            seeds, factors = (derive(plan.seeds[0], "turn", turn),), torch.tensor(weights)[None]
            member = self.base.fit(replace(plan, seeds=seeds, row_weights=factors), data)
            errors = member.row_scores(Scored.errors, data.train, plan)
            # A number's error is squared. A class's is 0 or 1, which this leaves as it is.
            losses = np.sqrt(errors / max(errors.max(), 1e-300))
            # A network often makes no mistake on its training rows, which counts as half of one.
            mean = min(float(weights * counts @ losses) or 0.5, rows - 0.5) / rows
            alpha = self.shrinkage * (math.log((1 - mean) / mean) + math.log(classes - 1))
            if alpha <= 0:
                return weighted_pool(members or [member], alphas or [1])
            members.append(member)
            alphas.append(alpha)
            weights = weights * np.exp(alpha * losses)
        return weighted_pool(members, alphas)
