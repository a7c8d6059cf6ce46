"""Making members out of a user's module, which is never changed."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy


def copy_module(module: nn.Module, memo: dict[int, Any] | None = None) -> nn.Module:
    """A deep copy, without gradients."""
    memo = memo or {}
    for part in module.modules():
        # An activation that the module kept from its last forward cannot be deep-copied.
        kept = [v for v in vars(part).values() if isinstance(v, Tensor) and not v.is_leaf]
        memo |= {id(tensor): tensor.detach().clone() for tensor in kept}
    module = copy.deepcopy(module, memo)
    module.zero_grad()
    return module


@torch.no_grad()
def redraw(module: nn.Module) -> None:
    """Give a copy of an instance fresh weights, but for the frozen ones."""
    parameters = [p for p in module.parameters() if not is_lazy(p)]
    frozen = [(p, p.data) for p in parameters if not p.requires_grad]
    trainable = [(p, p.clone()) for p in parameters if p.requires_grad]
    for parameter, data in frozen:
        parameter.data = data.clone()
    # Children first, so that a parent's own scheme has the last word.
    for part in reversed(list(module.modules())):
        reset = getattr(part, "reset_parameters", None) or getattr(part, "_reset_parameters", None)
        inside = list(part.parameters())
        if callable(reset) and (not inside or any(p.requires_grad for p in inside)):
            reset()
    for parameter, data in frozen:
        parameter.data = data
    if all(torch.equal(parameter, before) for parameter, before in trainable):
        # No layer claims any of them. Shuffling keeps whatever scale their author chose.
        for parameter, before in trainable:
            parameter.copy_(before.flatten()[torch.randperm(before.numel())].view_as(before))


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
