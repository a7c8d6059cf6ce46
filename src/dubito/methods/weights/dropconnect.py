"""Monte Carlo DropConnect.

Single weights are dropped, where dropout drops whole units: a layer uses W ⊙ M/(1 − rate), with
each entry of M being 0 with probability `rate`. The masks stay on at prediction, and each pass
counts as a member.

Sources: Wan et al. 2013 (https://proceedings.mlr.press/v28/wan13.html); Mobiny et al. 2021
(https://arxiv.org/abs/1906.04569) for the passes. A batch shares one mask, where Wan et al. draw
one for each row, and biases are kept.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Wrapper
from dubito.core.data import Data
from dubito.core.fitted import Fitted, pooled
from dubito.core.plan import Plan
from dubito.engine.networks import Networks
from dubito.errors import check_count, check_number
from dubito.methods.refinement import Refinement
from dubito.methods.weights.draws import WeightDraws
from dubito.nets.reweighted import Reweighted, matrices, unwrapped
from dubito.storage.identity import checkpoint_tag


@dataclass(frozen=True)
class DropConnect(Refinement):
    """One network with weights dropped at random, and its passes as members.

    Every trainable matrix, kernel and embedding is masked. The file holds the weights once, and
    the masks follow from the seed.

    Parameters
    ----------
    base : Method
        What trains the network. It must give plain networks, as `single` and `ensemble` do.
    rate : float
        The probability of dropping a weight, in training and in prediction.
    passes : int
        How many passes a prediction takes. Each is a member.
    """

    rate: float = 0.1
    passes: int = 30

    name = "dropconnect"
    takes_several_targets = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("rate", self.rate, 0, 1, "()")
        check_count("passes", self.passes)

    def prepare(self, plan: Plan, data: Data) -> Plan:
        names = matrices(plan.architecture, self.name)
        return replace(plan, architecture=_DropConnectNet(plan.architecture, names, self.rate))

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Fitted:
        assert isinstance(plan.architecture, _DropConnectNet)
        names = plan.architecture.names
        each = (
            MaskedDraws(member, None, None, (), names, self.rate) for member in unwrapped(networks)
        )
        return pooled([masked.drawn(self.passes, plan, data.train) for masked in each])


@dataclass(frozen=True, eq=False, repr=False)
class MaskedDraws(WeightDraws, kind="masked", holds_rows=False):
    """Each draw has its own masks on the named weights."""

    names: tuple[str, ...] = ()
    rate: float = 0.0

    def vary(self, rng: np.random.RandomState) -> Networks:
        weights = dict(self.network.weights[0])
        for name in self.names:
            kept = torch.from_numpy(rng.random_sample(weights[name].shape) >= self.rate)
            weights[name] = weights[name] * kept / (1 - self.rate)
        return replace(self.network, weights=(weights,))


@checkpoint_tag("_Masking")
@dataclass(frozen=True, eq=False)
class _DropConnectNet(Wrapper):
    names: tuple[str, ...]
    rate: float

    names_weights = True

    def create(self, seed: int) -> nn.Module:
        return _DropConnectModule(self.base.build(seed), self.names, self.rate)


@checkpoint_tag("_Dropping")
class _DropConnectModule(Reweighted):
    def __init__(self, net: nn.Module, names: tuple[str, ...], rate: float) -> None:
        super().__init__(net, names)
        self.rate = rate

    def changed(self, index: int, weight: Tensor) -> Tensor:
        return F.dropout(weight, self.rate) if self.training else weight
