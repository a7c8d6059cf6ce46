"""Making members out of a user's module, which is never changed."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedBuffer, is_lazy
from torch.nn.utils import parametrize

from dubito.engine.frozen import frozen_norms
from dubito.nets.user.pretrained import pretrained_layers


def copy_module(module: nn.Module, memo: dict[int, Any] | None = None) -> nn.Module:
    """A deep copy, without gradients."""
    memo = memo or {}
    for part in module.modules():
        # An activation that the module kept from its last forward cannot be deep-copied.
        kept = [v for v in vars(part).values() if isinstance(v, Tensor) and not v.is_leaf]
        memo |= {id(tensor): tensor.detach().clone() for tensor in kept}
    for buffer in filter(is_lazy, module.buffers()):
        memo[id(buffer)] = cast(Any, UninitializedBuffer)(device=buffer.device, dtype=buffer.dtype)
    module = copy.deepcopy(module, memo)
    module.zero_grad()
    return module


@torch.no_grad()
def redraw(module: nn.Module) -> None:
    """Give a copy of an instance fresh weights, but for the frozen and the pretrained ones."""
    layers = {*pretrained_layers(module), *frozen_norms(module)}
    kept = {id(p) for layer in layers for p in layer.parameters(recurse=False)}
    parameters = [p for p in module.parameters() if not is_lazy(p)]
    frozen: list[tuple[Tensor, Tensor]] = [
        (p, p.data) for p in parameters if not p.requires_grad or id(p) in kept
    ]
    frozen += [(b, b.data) for layer in layers for b in layer.buffers(False) if not is_lazy(b)]
    trainable = [(p, p.clone()) for p in parameters if p.requires_grad and id(p) not in kept]
    for parameter, data in frozen:
        parameter.data = data.clone()
    # Children first, so that a parent's own scheme has the last word.
    for part in reversed(list(module.modules())):
        reset = getattr(part, "reset_parameters", None) or getattr(part, "_reset_parameters", None)
        inside = list(part.parameters())
        if (
            callable(reset)
            and part not in layers
            and (not inside or any(p.requires_grad for p in inside))
        ):
            _reset(part, reset)
    for parameter, data in frozen:
        parameter.data = data
    # An orthogonal layer's draw is in a buffer.
    derived = any(map(parametrize.is_parametrized, module.modules()))
    if not derived and all(torch.equal(parameter, before) for parameter, before in trainable):
        # No layer claims any of them. Shuffling keeps whatever scale their author chose.
        for parameter, _ in trainable:
            _shuffle(parameter)


def _reset(layer: nn.Module, reset: Callable[[], None]) -> None:
    """Call a layer's reset. Where a weight is worked out from others, that alone does nothing."""
    if parametrize.is_parametrized(layer):
        _reset_parametrized(layer, reset)
        return
    reset()
    # The older weight_norm, spectral_norm and pruning keep the source under a suffix.
    for name, parameter in layer.named_parameters(recurse=False):
        stem, _, suffix = name.rpartition("_")
        if not isinstance(fresh := vars(layer).get(stem), Tensor):
            continue
        if suffix in ("v", "orig"):
            parameter.copy_(fresh)
        elif suffix == "g":
            parameter.copy_(fresh.square().sum_to_size(parameter.shape).sqrt())


def _reset_parametrized(layer: Any, reset: Callable[[], None]) -> None:
    """Draw plain weights, and work back from them to their sources."""
    derived, with_properties = layer.parametrizations, type(layer)
    vars(layer).update({name: getattr(layer, name).clone() for name in derived})
    layer.__class__ = parametrize.type_before_parametrizations(layer)
    reset()
    layer.__class__ = with_properties
    for name, steps in derived.items():
        fresh, sources = vars(layer).pop(name), list(steps.parameters(recurse=False))
        if not any(source.requires_grad for source in sources):
            continue
        if all(hasattr(step, "right_inverse") for step in steps):
            with suppress(NotImplementedError):
                setattr(layer, name, fresh)
                continue
        for source in sources:
            _shuffle(source)


def _shuffle(weight: Tensor) -> None:
    weight.copy_(weight.flatten()[torch.randperm(weight.numel())].view_as(weight))


def copy_sharing_frozen(module: nn.Module) -> nn.Module:
    """A copy whose frozen parameters take no memory of their own."""
    frozen = [p for p in module.parameters() if not (p.requires_grad or is_lazy(p))]
    return copy_module(module, {id(p): nn.Parameter(p.data, False) for p in frozen})


def register_tensors(module: nn.Module) -> None:
    """Turn tensors kept as plain attributes into buffers, so that they are moved and saved."""
    for part in module.modules():
        # Weight norm and its kin keep the weight in an attribute that a hook rewrites.
        for name, value in [] if part._forward_pre_hooks else list(vars(part).items()):
            if type(value) is Tensor and not value.requires_grad and value.layout == torch.strided:
                delattr(part, name)
                part.register_buffer(name, value)
