"""Maximising overall diversity.

Members should disagree wherever the data does not settle the answer. Each step also runs them on a
batch drawn uniformly between each input's least and greatest training value, and rewards their
spread there: R_i = −‖o_i − ō‖²/(1 + v), with o the probabilities or the mean, and v the mean of
that squared distance over the members.

Source: Jain et al. 2020 (https://arxiv.org/abs/1906.07380), who reward v itself, for regression.
Dividing by 1 + v bounds the reward, so that means cannot run off.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from dubito.core.data import Data
from dubito.core.input_spec import ARRAYS
from dubito.core.plan import Plan, Step
from dubito.core.seeds import generator
from dubito.methods.diversity.base import Diversity
from dubito.methods.input_space import input_range
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.likelihoods.base import Likelihood


@dataclass(frozen=True)
class OverallDiversity(Diversity):
    """An ensemble whose members are pushed apart on random inputs.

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

    name = "overall-diversity"
    supported_inputs = ARRAYS

    def defaults(self, likelihood: Likelihood) -> tuple[float, float]:
        return 0.1, 1

    def coupled(self, plan: Plan, data: Data) -> Plan:
        low, high = (end.to(plan.runtime.device) for end in input_range(data.train))
        layers = plan.architecture.build(plan.seeds[0]).modules()
        normalised = any(isinstance(layer, nn.modules.batchnorm._NormBase) for layer in layers)
        return replace(
            plan, penalty=_UniformInputPenalty(self, low, high, plan.seeds[0], normalised)
        )

    def terms(self, outputs: Tensor, likelihood: Likelihood) -> Tensor:
        expected = likelihood.expected(outputs)
        distances = (expected - expected.mean(0)).square().sum(-1)
        return -distances / (1 + distances.mean(0))


@checkpoint_tag("_Everywhere")
@dataclass(frozen=True, eq=False)
class _UniformInputPenalty:
    """A penalty, taken on uniform inputs that all members share."""

    penalty: Diversity
    low: Tensor
    high: Tensor
    seed: int
    normalised: bool

    def __call__(self, step: Step) -> Tensor:
        rng = generator(self.seed, "uniform", step.clock.step, device=step.x.device)
        shares = torch.rand(
            step.x.shape[1:], generator=rng, dtype=torch.float32, device=step.x.device
        )
        # A worker's GPU is not the one that the bounds were put on.
        low, high = (end.to(step.x.device, torch.float32) for end in (self.low, self.high))
        if step.x.is_floating_point():
            x = low + shares * (high - low)
        else:
            x = (low + shares * (high - low + 1)).floor().minimum(high)
        # Noise must stay out of batch norm's running statistics.
        outputs = step.forward(x.to(step.x).expand_as(step.x), training=not self.normalised)
        return self.penalty(step._replace(outputs=outputs, weight=None))
