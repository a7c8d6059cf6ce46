"""A member's trainable weights as one vector."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from dubito.engine.networks import Networks


def trainable(module: nn.Module) -> dict[str, Tensor]:
    """The parameters that training moves, in the order of a flat vector of weights."""
    return {name: p for name, p in module.named_parameters() if p.requires_grad}


def _trained_tensors(member: Networks) -> dict[str, Tensor]:
    return {name: member.weights[0][name] for name in member.trained_names}


def flat_weights(member: Networks) -> Tensor:
    """One member's trainable weights, as a new vector."""
    return torch.cat([tensor.float().flatten() for tensor in _trained_tensors(member).values()])


def with_weights(member: Networks, flat: Tensor) -> Networks:
    """The reverse of `flat_weights`."""
    old = _trained_tensors(member)
    parts = flat.split([tensor.numel() for tensor in old.values()])
    new = {n: part.view_as(t).to(t) for (n, t), part in zip(old.items(), parts, strict=True)}
    return replace(member, weights=(member.weights[0] | new,), collected=())
