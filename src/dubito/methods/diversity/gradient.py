"""Diversity training: members whose losses rise in different directions.

A small change that fools one member fools another if their loss gradients g with respect to the
input are aligned. Every member's R_i is the gradient alignment loss, a smooth maximum over pairs:
log Σ_{a<b} exp cos(g_a, g_b).

Source: Kariyappa and Qureshi 2019 (https://arxiv.org/abs/1901.09981). The network's activations are
left as they are, and no noise is added to the inputs.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.plan import Plan, Step, likelihood_loss
from dubito.engine.runner import in_mode
from dubito.errors import DubitoError
from dubito.methods.diversity.base import Diversity
from dubito.methods.input_space import with_input_gradients
from dubito.nets.anatomy import trial_module
from dubito.uncertainty.likelihoods.base import Likelihood

# A gradient much shorter than this is mostly rounding, and counts as having no direction.
_SHORTEST = 1e-6


@dataclass(frozen=True)
class GradientDiversity(Diversity):
    """An ensemble whose members' input gradients are pushed out of line.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int
        How many members there are; at least 2.
    weight : float or None
        The penalty's weight at the start. None is 0.02, and less in a run of under 2,000 steps.
    decay : float or None
        The factor on the weight from one stage to the next. None is 1, which keeps it constant.
    stages : int
        How many equal parts the run is cut into, for `decay`.
    """

    name = "gradient-diversity"
    takes_dense_targets = False

    def defaults(self, likelihood: Likelihood) -> tuple[float, float]:
        return 0.02, 1

    def coupled(self, plan: Plan, data: Data) -> Plan:
        plan = with_input_gradients(plan, data, self.name)
        self._check_second_derivatives(plan, data.train.head(2).to(plan.runtime.device))
        return super().coupled(plan, data)

    def compared(self, step: Step) -> Tensor:
        if len(step.x) != len(step.outputs):
            raise DubitoError(
                f"{self.name} needs members with inputs of their own, and these share a trunk. "
                "Use another penalty."
            )
        losses = likelihood_loss(step)
        (gradients,) = torch.autograd.grad(losses.sum(), step.x, create_graph=True)
        gradients = gradients.reshape(*losses.shape, -1)
        return gradients * (gradients.square().sum(-1, keepdim=True) + _SHORTEST**2).rsqrt()

    def terms(self, outputs: Tensor, likelihood: Likelihood) -> Tensor:
        members = len(outputs)
        a, b = torch.triu_indices(members, members, 1, device=outputs.device)
        cosines = torch.einsum("anx,bnx->abn", outputs, outputs)[a, b]
        return cosines.logsumexp(0).expand(members, -1)

    def _check_second_derivatives(self, plan: Plan, sample: Tensor) -> None:
        with trial_module(plan.architecture, sample) as module:
            x = sample.clone().requires_grad_()
            outputs = plan.likelihood.read(in_mode(module.to(x.device), True)(x.clone()))
            try:
                (gradients,) = torch.autograd.grad(outputs.square().sum(), x, create_graph=True)
                gradients.square().sum().backward()
            except RuntimeError as error:
                raise DubitoError(
                    f"{self.name} differentiates the network twice, which torch cannot do for "
                    f"this one ({error}). Use adversarial or ncl."
                ) from error
