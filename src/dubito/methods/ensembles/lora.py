"""LoRA ensembles.

Members share one frozen network. Each learns a head, and for some layers a change of low rank:
W·x becomes W·x + B·A·x, where A has `rank` rows and B starts at 0.

Sources: Hu et al. 2022 (https://arxiv.org/abs/2106.09685); Wang, Aitchison and Rudolph 2023
(https://arxiv.org/abs/2310.00035) for ensembles of them.
"""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Architecture, Wrapper, weights_under
from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan
from dubito.core.schedules import one_cycle
from dubito.core.tensor_batch import InputBatch
from dubito.errors import DubitoError, check_count
from dubito.methods.single import Single
from dubito.nets.anatomy import WEIGHTED, final_layers, trial_module
from dubito.nets.built_in import BuiltIn
from dubito.nets.pretrained import BackboneWithHead, Pretrained
from dubito.storage.identity import checkpoint_tag
from dubito.storage.records import walk

_QUERY_OR_VALUE = re.compile(r"\.(query|value|qkv|[qv]|[qv]_proj|[qv]_lin)$")
_STEPS, _EPOCHS = 150, (3, 10)


@dataclass(frozen=True)
class LoRA(Method):
    """Members that share a frozen backbone, and each learn low-rank adapters and a head.

    The adapters go on attention's queries and values or, where there are none, on the linear
    layers and 1×1 convolutions, or failing those on all convolutions.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int
        How many members share the backbone.
    rank : int
        The rank of each adapter.
    """

    base: Method = Single()
    members: int = 5
    rank: int = 4

    name = "lora"
    takes_several_targets = True
    adapts_backbone = True
    base_traits = Trait.GIVES_NETWORKS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("members", self.members)
        check_count("rank", self.rank)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        net, sample = plan.architecture, data.train.head(2)
        if isinstance(net, Wrapper) and net.names_weights:
            raise DubitoError(
                "A method that makes weights random goes inside lora, where it can reach the "
                "adapters. Write it as in lora(dropconnect)."
            )
        if any(walk(net, BuiltIn)) and not net.is_trained:
            warnings.warn(
                "lora is adapting a network of random weights. Give it images or texts with a "
                "backbone, or a trained net, or use method='ensemble'.",
                stacklevel=2,
            )
        heads = final_layers(net, plan.likelihood.read, sample)
        layers = _adaptable(net, heads, sample)
        if any(walk(net, Pretrained)):
            plan = _for_fine_tuning(plan, len(data.train))
        network = Adapted(net, layers, tuple(heads), self.rank, plan.seeds[0])
        return self.base.fit(replace(plan.spawn(self.members), architecture=network), data)


def _for_fine_tuning(plan: Plan, rows: int) -> Plan:
    """A few short epochs, wherever the user has not said."""
    plan = plan.suggesting(optimizer="adamw", schedule=one_cycle, batch_size=16)
    plan = plan.suggesting(lr=2e-3) if plan.optimizer.name != "sgd" else plan
    epochs = math.ceil(_STEPS / len(plan.batch_sizes(rows)))
    return plan.suggesting(epochs=min(max(epochs, _EPOCHS[0]), _EPOCHS[1]))


def _adaptable(net: Architecture, heads: list[str], sample: InputBatch) -> tuple[str, ...]:
    """The layers that get adapters, among those that a forward calls."""
    called: dict[str, Any] = {}
    with trial_module(net, sample) as module, _body(module, "cpu") as body, ExitStack() as hooks:
        for name, layer in body.named_modules():
            if isinstance(layer, WEIGHTED) and not getattr(layer, "transposed", False):
                note = partial(_note, called, name)
                hooks.enter_context(layer.register_forward_pre_hook(note))
        module(sample.clone())
    names = [name for name in called if body is not module or name not in heads]
    attention = [name for name in names if _QUERY_OR_VALUE.search(name)]
    pointwise = [name for name in names if math.prod(called[name].weight.shape[2:]) == 1]
    if not names:
        raise DubitoError(
            "lora adapts the linear layers and convolutions before the last, and this network has "
            "none. Use method='ensemble'."
        )
    return tuple(attention or pointwise or names)


def _note(called: dict[str, Any], name: str, layer: nn.Module, inputs: Any) -> None:
    called[name] = layer


@contextmanager
def _body(module: nn.Module, device: Any) -> Iterator[nn.Module]:
    """What holds the layers to adapt, for this thread alone."""
    found = next((part for part in module.modules() if isinstance(part, BackboneWithHead)), None)
    if found is None:
        yield module
        return
    encoder = found.backbone.encoder(torch.device(device))
    with encoder.lock:
        yield encoder


@checkpoint_tag("Adapted")
@dataclass(frozen=True, eq=False)
class Adapted(Wrapper, kind="adapted", holds_rows=False):
    """The `base` network as one seed builds it, frozen but for its `heads`."""

    layers: tuple[str, ...]
    heads: tuple[str, ...]
    rank: int
    seed: int

    def create(self, seed: int) -> nn.Module:
        net, own = self.base.build(self.seed).requires_grad_(False), self.base.build(seed)
        for name in self.heads:
            head = net.get_submodule(name)
            for key, weight in own.get_submodule(name).named_parameters(recurse=False):
                setattr(head, key, nn.Parameter(weight.detach().clone()))
        return _AdaptedModule(net, self.layers, self.rank)

    def unwrapped(self, weights: Mapping[str, Tensor]) -> tuple[Architecture, dict[str, Tensor]]:
        """With each adapter merged into its layer's weight, where all of them can be."""
        if not _mergeable(self.base.build(self.seed), self.layers):
            return self, dict(weights)
        inner = weights_under("net.", weights)
        for index, layer in enumerate(self.layers):
            up, down = (weights[f"adapters.{index}.{name}"].flatten(1) for name in ("up", "down"))
            weight = inner[f"{layer}.weight"]
            inner[f"{layer}.weight"] = weight + (up @ down).view_as(weight)
        return self.base, inner


def _mergeable(net: nn.Module, layers: tuple[str, ...]) -> bool:
    """Not a backbone's shared layers, nor a weight that is tied, derived or in groups."""
    weights = dict(net.named_parameters(remove_duplicate=False))
    uses = Counter(map(id, weights.values()))

    def is_plain(name: str) -> bool:
        if uses[id(weights.get(f"{name}.weight"))] != 1:
            return False
        layer = vars(net.get_submodule(name))
        return layer.get("groups", 1) == 1 and layer.get("padding_mode", "zeros") == "zeros"

    return all(map(is_plain, layers))


@checkpoint_tag("_AdaptedModule")
class _AdaptedModule(nn.Module):
    def __init__(self, net: nn.Module, layers: tuple[str, ...], rank: int) -> None:
        super().__init__()
        self.net, self.layers = net, layers
        with _body(net, "cpu") as body:
            self.adapters = nn.ModuleList(_Adapter(body.get_submodule(n), rank) for n in layers)

    def forward(self, x: InputBatch) -> Any:
        with _body(self.net, x.device) as body, ExitStack() as hooks:
            for name, adapter in zip(self.layers, self.adapters, strict=True):
                hooks.enter_context(body.get_submodule(name).register_forward_hook(adapter))
            return self.net(x)


@checkpoint_tag("_Adapter")
class _Adapter(nn.Module):
    """A forward hook that adds B·A·x to a layer's output."""

    def __init__(self, layer: Any, rank: int) -> None:
        super().__init__()
        outputs, _, *kernel = layer.weight.shape
        inputs, dtype = layer.in_channels if kernel else layer.in_features, layer.weight.dtype
        self.down = nn.Parameter(torch.empty(rank, inputs, *kernel, dtype=dtype))
        self.up = nn.Parameter(torch.zeros(outputs, rank, *[1] * len(kernel), dtype=dtype))
        nn.init.kaiming_uniform_(self.down, nonlinearity="linear")

    def forward(self, layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if isinstance(layer, nn.Linear):
            return output + F.linear(F.linear(inputs[0], self.down), self.up)
        convolve = getattr(F, f"conv{self.down.ndim - 2}d")
        low = convolve(inputs[0], self.down, None, layer.stride, layer.padding, layer.dilation)
        return output + convolve(low, self.up)
