"""Stochastic multiple choice learning.

Members share each batch, and only the k with the lowest loss on a row learn from it, so they become
specialists: member i minimises Σ_rows [i is among the k best]·loss_i. That raises the chance that
some member is right. Nothing says which one, so their mixture is less sure than it should be.

Source: Lee et al. 2016 (https://arxiv.org/abs/1606.07839), whose form is `k=1, warmup=0`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan, Step
from dubito.errors import check_count, check_number
from dubito.methods.diversity.base import check_uncoupled
from dubito.methods.single import Single
from dubito.storage.identity import checkpoint_tag


@dataclass(frozen=True)
class MultipleChoice(Method):
    """An ensemble in which only the `k` best members learn from each row.

    Members stop together, on the validation loss of each row's k best.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int
        How many members there are; at least 2.
    k : int or None
        How many members learn from each row. None is all but one.
    warmup : float
        The share of the run, at its start, in which every member learns from every row. Without it,
        one that starts badly might never be chosen.
    """

    base: Method = Single()
    members: int = 5
    k: int | None = None
    warmup: float = 0.1

    name = "multiple-choice"
    base_traits = Trait.GIVES_NETWORKS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(f"{self.name} chooses among its members, so members", self.members, 2)
        check_number("warmup", self.warmup, 0, 1)
        if self.k is not None:
            check_count("k", self.k)
            check_number("k", self.k, 1, self.members, "[]")

    def resolve(self, plan: Plan, data: Data) -> Method:
        return replace(self, base=self.base.resolve(plan, data), k=self.k or self.members - 1)

    def ignored_options(self, plan: Plan, data: Data) -> dict[str, str]:
        if self.k == self.members:
            return {"warmup": "every member learns from every row unless k is below members"}
        return {}

    def fit(self, plan: Plan, data: Data) -> Fitted:
        check_uncoupled(plan, self.name)
        choice = _BestKLoss(plan.loss, self.members, self.k or self.members - 1, self.warmup)
        plan = replace(plan.spawn(self.members), loss=choice, criterion=choice.counted)
        return self.base.fit(replace(plan, penalty=_lock_step), data)


@checkpoint_tag("_Choice")
@dataclass(frozen=True)
class _BestKLoss:
    loss: Callable[[Step], Tensor]
    members: int
    k: int
    warmup: float

    def __call__(self, step: Step) -> Tensor:
        losses = self.loss(step)
        # This process may hold only some members; the gradient picks out which.
        local = losses.detach().requires_grad_()
        (chosen,) = torch.autograd.grad(self.counted(step.everyone(local)).sum(), local)
        # Without a branch, so that the step can be replayed.
        return losses * (chosen + (1 - chosen) * (step.clock.progress < self.warmup))

    def counted(self, losses: Tensor) -> Tensor:
        """All members' losses, with 0 for those that are not among a row's k best."""
        ensembles = losses.unflatten(0, (-1, self.members))
        places = ensembles.argsort(dim=1, stable=True).argsort(dim=1)
        return ensembles.where(places < self.k, 0).flatten(0, 1)


@checkpoint_tag("_lock_step")
def _lock_step(step: Step) -> Tensor:
    """Costs nothing, but members under a penalty share their batches."""
    return step.outputs.new_zeros(())
