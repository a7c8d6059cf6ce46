"""Concrete dropout.

Each wrapped layer learns its own drop probability p through a relaxed mask,
drop = sigmoid((logit p + logit u)/t) with u uniform, and sees x·(1 − drop)/(1 − p). A dense layer
has t = 0.1 and a draw for each element; a convolution has t = 2/3 and one for each channel. With D
inputs and N rows, the layer adds ℓ²/(2N)·‖W‖²/(1 − p) + (D/N)·(p log p + (1 − p) log(1 − p)) to the
mean loss.

Source: Gal, Hron and Kendall 2017 (https://arxiv.org/abs/1705.07832).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Wrapper
from dubito.core.data import Data
from dubito.core.fitted import Fitted, WithDetails
from dubito.core.plan import Plan
from dubito.engine.networks import Networks
from dubito.errors import DubitoError, check_count, check_flag, check_number
from dubito.methods.dropout.masks import uniform_noise, with_passes
from dubito.methods.refinement import Refinement
from dubito.nets.anatomy import trainable_layers
from dubito.storage.identity import checkpoint_tag

_LOGIT = "drop_logit"


@dataclass(frozen=True)
class ConcreteDropout(Refinement):
    """MC dropout whose layers learn their own rates; `details_["rates"]` has them.

    Parameters
    ----------
    base : Method
        What trains the network. It must give plain networks, as `single` and `ensemble` do.
    rate : float
        The rate at which every linear and convolutional layer starts.
    length_scale : float
        ℓ, the prior's length scale. A larger one regularises the weights more.
    inputs : bool
        Whether layers that read the inputs themselves drop them too. Otherwise they do so only in a
        network with no other layers, since a grey image has only one channel to lose.
    passes : int
        How many passes a prediction takes. Each is a member. With 0, dropout is off then.
    """

    rate: float = 0.1
    length_scale: float = 0.01
    inputs: bool = False
    passes: int = 50

    name = "concrete-dropout"
    takes_several_targets = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("rate", self.rate, 0, 1, "()")
        check_number("length_scale", self.length_scale)
        check_flag("inputs", self.inputs)
        check_count("passes", self.passes, 0)

    def prepare(self, plan: Plan, data: Data) -> Plan:
        layers = trainable_layers(plan.architecture, data.train.head(2))
        layers = [layer for layer in layers if self.inputs or not layer.first] or layers
        if not layers:
            raise DubitoError(
                f"{self.name} found no linear or convolutional layer with weights to train. "
                "Use mc-dropout, with nn.Dropout where it belongs."
            )
        if plan.optimizer.weight_decay:
            raise DubitoError(
                f"{self.name} has its own prior on the weights, and decay would drag its rates "
                "to a half. Leave weight_decay out, and raise length_scale instead."
            )
        if plan.likelihood.learns_variance and not plan.architecture.is_trained:
            # The variance can explain the masks' noise away for a long while, which would look
            # like the end of learning.
            plan = plan.suggesting(lr=3e-3)
            plan = replace(plan, patience=plan.epochs) if "patience" in plan.unset else plan
        terms = tuple((layer.weight, _logit_of(layer.name), layer.inputs) for layer in layers)
        return replace(
            plan.using(weight_decay=0.0),
            architecture=Concrete(plan.architecture, self.rate, tuple(x.name for x in layers)),
            priors=(
                *plan.priors,
                _ConcreteRegulariser(terms, self.length_scale, plan.targets_in(data.train)),
            ),
        )

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Fitted:
        assert isinstance(plan.architecture, Concrete)
        rates = {
            layer: np.array(
                [float(weights[_logit_of(layer)].sigmoid()) for weights in networks.weights]
            )
            for layer in plan.architecture.layers
        }
        return WithDetails(with_passes(networks, self.passes, data.train.head(2)), {"rates": rates})


@checkpoint_tag("Concrete")
@dataclass(frozen=True, eq=False)
class Concrete(Wrapper, kind="concrete", holds_rows=False):
    """Relaxed dropout before the named layers."""

    rate: float
    layers: tuple[str, ...]

    names_weights = True

    def create(self, seed: int) -> nn.Module:
        module = self.base.build(seed)
        for layer in map(module.get_submodule, self.layers):
            logit = next(layer.parameters()).new_tensor(math.log(self.rate / (1 - self.rate)))
            layer.register_parameter(_LOGIT, nn.Parameter(logit))
            layer.register_forward_pre_hook(_ConcreteMask())
        for encoder in module.modules():
            if isinstance(encoder, nn.TransformerEncoder):
                encoder.use_nested_tensor = (
                    False  # A nested tensor has no shape to draw a mask for.
                )
        return module


class _ConcreteMask:
    traceable = True

    def __call__(self, layer: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        x, axes = inputs[0], layer.weight.ndim - 2
        u = uniform_noise(x, axes, layer.training)
        if u is None:
            return x
        logit, t = getattr(layer, _LOGIT), 2 / 3 if axes else 0.1
        keep = torch.sigmoid((logit + torch.logit(u, eps=1e-7)) / -t)
        return x * (keep / torch.sigmoid(-logit))


@checkpoint_tag("_Regulariser")
@dataclass(frozen=True)
class _ConcreteRegulariser:
    terms: tuple[tuple[str, str, int], ...]
    """For each layer: the names of its weight and its logit, and how many inputs it has."""
    length_scale: float
    rows: float

    def __call__(self, weights: Mapping[str, Tensor]) -> Tensor:
        costs = []
        for weight, logit, inputs in self.terms:
            norm, z = weights[weight].square().flatten(1).sum(1), weights[logit]
            p = z.sigmoid()
            entropy = -p * F.logsigmoid(z) - (1 - p) * F.logsigmoid(-z)
            costs.append(self.length_scale**2 / 2 * norm / (1 - p) - inputs * entropy)
        return torch.stack(costs) / self.rows


def _logit_of(layer: str) -> str:
    return f"{layer}.{_LOGIT}".lstrip(".")
