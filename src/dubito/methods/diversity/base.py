"""What the diversity penalties have in common: coupled members and a weight that may decay."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method, Trait, check_supported
from dubito.core.plan import Plan, Step
from dubito.errors import DubitoError, check_count, check_number
from dubito.methods.single import Single
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical

_FULL_RUN = 2000


@dataclass(frozen=True)
class Diversity(Method):
    """Members share each batch, and member i minimises its loss plus λ·R_i.

    The run is cut into `stages` equal parts, and in part s, counted from 0, λ is weight·decay^s.
    With as many stages as epochs that is the published schedule; unlike it, this one ends on the
    same weight however short the run. A `weight` given without a `decay` stays constant.
    """

    base: Method = Single()
    members: int = 5
    weight: float | None = None
    decay: float | None = None
    stages: int = 40

    base_traits = Trait.GIVES_NETWORKS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.members != type(self).members:
            check_count(f"{self.name} sets members against each other, so members", self.members, 2)
        check_count("stages", self.stages)
        if self.weight is not None:
            check_number("weight", self.weight)
        if self.decay is not None:
            check_number("decay", self.decay, 0, 1, "(]")

    @abstractmethod
    def defaults(self, likelihood: Likelihood) -> tuple[float, float]:
        """The weight and decay for this task; an error if the method does not suit it."""

    @abstractmethod
    def terms(self, outputs: Tensor, likelihood: Likelihood) -> Tensor:
        """(members, rows): R_i, from what `compared` gives for one ensemble."""

    def compared(self, step: Step) -> Tensor:
        """(members, rows, ...): what each member is set against the others on."""
        return step.outputs

    def coupled(self, plan: Plan, data: Data) -> Plan:
        """The plan with this penalty, and whatever else it needs."""
        return replace(plan, penalty=self)

    def resolve(self, plan: Plan, data: Data) -> Diversity:
        check_supported(self, plan, data)
        weight, decay = self.defaults(plan.likelihood)
        # A run of few steps could not recover from the full weight's first stages.
        steps = plan.epochs * len(plan.batch_sizes(len(data.train)))
        weight = float(f"{weight * min(steps / _FULL_RUN, 1):.2g}")
        if self.weight is not None:
            weight, decay = self.weight, 1
        base = self.base.resolve(plan, data)
        return replace(self, base=base, weight=weight, decay=self.decay or decay)

    def ignored_options(self, plan: Plan, data: Data) -> dict[str, str]:
        if self.stages == 1:
            return {"decay": "the weight falls only from one stage to the next, and stages is 1"}
        if self.resolve(plan, data).decay == 1:
            return {"stages": "the weight is constant unless decay is below 1"}
        return {}

    def fit(self, plan: Plan, data: Data) -> Fitted:
        check_uncoupled(plan, self.name)
        # The base is left out, since a checkpoint takes the penalty for part of the run.
        penalty = replace(self.resolve(plan, data), base=Single())
        if penalty.decay != 1 and plan.patience is not None:
            # A member that stopped under the early, heavy weight would keep poor weights.
            plan = replace(plan, patience=plan.epochs)
        return self.base.fit(penalty.coupled(plan.spawn(penalty.members), data), data)

    def __call__(self, step: Step) -> Tensor:
        assert self.weight is not None
        assert self.decay is not None
        assert isinstance(step.likelihood, Likelihood)
        stage = step.clock.step * self.stages // step.clock.steps
        ensembles = step.everyone(self.compared(step)).split(self.members)
        terms = [self.terms(outputs, step.likelihood) for outputs in ensembles]
        if step.weight is not None:
            terms = [each * step.weight[0] for each in terms]
        total = sum(each.mean(1).sum() for each in terms)
        assert isinstance(total, Tensor)
        return self.weight * self.decay**stage * total


class ClassDiversity(Diversity):
    """A penalty that compares class probabilities."""

    supported_likelihoods = (Categorical,)
    task_advice = "It compares class probabilities. For regression use ncl."


def check_uncoupled(plan: Plan, who: str) -> None:
    """Refuse a plan whose members are already set against each other."""
    if plan.penalty:
        raise DubitoError(f"{who} cannot go inside another penalty. Use one of the two.")


def wrong_classes(likelihood: Likelihood, who: str) -> int:
    """How many classes are wrong for a row; an error unless there are some to differ on."""
    if likelihood.width < 3:
        raise DubitoError(
            f"{who} spreads members over the wrong classes, and with two classes there is only "
            "one. Use ncl or gradient-diversity."
        )
    return likelihood.width - 1


def wrong_directions(step: Step) -> Tensor:
    """(members, rows, classes): the probabilities with the true class's at 0, at length 1."""
    # A softmax without the true class keeps its digits however sure a member is.
    logits = step.outputs.scatter(2, step.y[..., None], -torch.inf)
    return F.normalize(logits.softmax(-1), dim=-1)
