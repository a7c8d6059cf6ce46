"""Adversarial training, with the fast gradient sign.

Each member also learns from the nearby input that it finds hardest, x′ = x + ε·sign(∇ₓ loss), held
constant, and minimises loss(x) + loss(x′). That smooths its predictions around the training rows.

Sources: Goodfellow, Shlens and Szegedy 2015 (https://arxiv.org/abs/1412.6572); Lakshminarayanan,
Pritzel and Blundell 2017 (https://arxiv.org/abs/1612.01474).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan, Step
from dubito.errors import check_number
from dubito.methods.ensembles.ensemble import Ensemble
from dubito.methods.input_space import input_range, with_input_gradients
from dubito.storage.identity import checkpoint_tag


@dataclass(frozen=True)
class Adversarial(Method):
    """An ensemble whose members also train on inputs nudged against them.

    Parameters
    ----------
    base : Method
        What is trained. `Single()` trains one network.
    epsilon : float
        How far each input moves, as a share of its range over the training rows. The result is not
        clipped.

    Examples
    --------
    >>> from dubito.methods import Single
    >>> print(Adversarial(Single(), epsilon=0.05))
    adversarial(single, epsilon=0.05)
    """

    base: Method = field(default=Ensemble())
    epsilon: float = 0.01

    name = "adversarial"
    takes_several_targets = True
    base_traits = Trait.GIVES_NETWORKS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("epsilon", self.epsilon)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        plan = with_input_gradients(plan, data, self.name)
        low, high = input_range(data.train)
        reach = (self.epsilon * (high - low)).to(plan.runtime.device)
        return self.base.fit(replace(plan, loss=_AdversarialLoss(plan.loss, reach)), data)


@checkpoint_tag("_WithAdversary")
@dataclass(frozen=True, eq=False)
class _AdversarialLoss:
    loss: Callable[[Step], Tensor]
    reach: Tensor

    def __call__(self, step: Step) -> Tensor:
        losses = self.loss(step)
        (gradient,) = torch.autograd.grad(losses.sum(), step.x, retain_graph=True)
        x = (step.x.detach() + self.reach.to(gradient) * gradient.sign()).requires_grad_()
        return losses + self.loss(step._replace(x=x, outputs=step.forward(x)))
