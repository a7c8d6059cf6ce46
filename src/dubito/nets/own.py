"""A user's own module: a class, a factory or an instance."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from dubito.core.architecture import Architecture
from dubito.core.records import UNSTORED
from dubito.core.seeds import seeded
from dubito.errors import DubitoError


@dataclass(frozen=True, eq=False)
class Own(Architecture, kind="own"):
    """Builds members from a user's code. The code is not stored, so `load` must be given it."""

    label: str
    """The module's class name, for messages."""
    source: Any = field(metadata=UNSTORED)
    """A factory, or a private copy of the user's instance."""
    pretrained: bool = False
    sample: Tensor | None = None
    """Zeros in the shape of a batch, which lazy layers need to size themselves."""
    role: str = "net"
    """The argument of `load` that supplies the code."""

    @classmethod
    def of(cls, net: Any, pretrained: bool = False) -> Self:
        """Check what the user gave as `net=`."""
        if not isinstance(net, nn.Module):
            with seeded(0):
                made = _call(net)
                # `lambda: model` is an instance by another name.
                net = made if pretrained or made is _call(net) else net
            if not isinstance(net, nn.Module):
                return cls(type(made).__name__, net)
        return cls(type(net).__name__, _copy(net).cpu(), pretrained)

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        role = stored.get("role", "net")
        if supplied.get(role) is None:
            raise DubitoError(
                f"This model was trained with your own module ({stored['label']}), and a model "
                f"file holds no code. Load it with dubito.load(path, {role}=...), giving the same "
                "class, factory or instance."
            )
        return cls(**stored, source=cls.of(supplied[role]).source)

    def sized_for(self, sample: Tensor) -> Own:
        """The same, with a batch to size its lazy layers on if it has any."""
        lazy = any(map(is_lazy, self.build(0).parameters()))
        return replace(self, sample=sample) if lazy else self

    def create(self, seed: int) -> nn.Module:
        if not isinstance(self.source, nn.Module):
            # Copied, because a factory may hand every member the same pretrained layers.
            module = _copy(_call(self.source)).cpu()
        else:
            frozen = [p for p in self.source.parameters() if not (p.requires_grad or is_lazy(p))]
            module = _copy(self.source, {id(p): nn.Parameter(p.data, False) for p in frozen})
            if not self.pretrained:
                _redraw(module)
        if self.sample is not None:
            with torch.no_grad():
                module.eval()(self.sample.clone())
        return module

    def input_dtype(self, x: Tensor) -> torch.dtype:
        """Whole numbers stay whole if the module takes them; the rest get its weights' type."""
        module = self.build(0).eval()
        if not x.is_floating_point():
            for dtype in (x.dtype, torch.int64):
                with suppress(RuntimeError, TypeError, ValueError), torch.no_grad(), seeded(0):
                    with suppress(IndexError):  # An index out of range is still an index.
                        module(x.to(dtype, copy=True))
                    return dtype
        floats = (p.dtype for p in module.parameters() if p.is_floating_point())
        return next(floats, torch.float32)


def _call(factory: Any) -> nn.Module:
    if not callable(factory):
        raise DubitoError(
            f"net must be a name, or a module's class, factory or instance; got {factory!r}."
        )
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        name = getattr(factory, "__name__", "make")
        raise DubitoError(
            f"net={name} needs arguments ({error}). Pass net=lambda: {name}(...) instead."
        ) from None
    module = factory()
    if not isinstance(module, nn.Module):
        raise DubitoError(f"net() returned a {type(module).__name__}. Return a torch.nn.Module.")
    return module


def _copy(module: nn.Module, memo: dict[int, Any] | None = None) -> nn.Module:
    memo = memo or {}
    for part in module.modules():
        # An activation that the module kept from its last forward cannot be deep-copied.
        kept = [v for v in vars(part).values() if isinstance(v, Tensor) and not v.is_leaf]
        memo |= {id(tensor): tensor.detach().clone() for tensor in kept}
    module = copy.deepcopy(module, memo)
    module.zero_grad()
    return module


@torch.no_grad()
def _redraw(module: nn.Module) -> None:
    """Give a copy of an instance fresh weights, but for the frozen ones."""
    parameters = [p for p in module.parameters() if not is_lazy(p)]
    frozen = [(p, p.data) for p in parameters if not p.requires_grad]
    trainable = [(p, p.clone()) for p in parameters if p.requires_grad]
    for parameter, data in frozen:
        parameter.data = data.clone()
    # Children first, so that a parent's own scheme has the last word.
    for part in reversed(list(module.modules())):
        reset = getattr(part, "reset_parameters", None) or getattr(part, "_reset_parameters", None)
        own = list(part.parameters())
        if callable(reset) and (not own or any(p.requires_grad for p in own)):
            reset()
    for parameter, data in frozen:
        parameter.data = data
    for parameter, before in trainable:
        # No layer claims this one. Shuffling it keeps whatever scale its author chose.
        if torch.equal(parameter, before):
            parameter.copy_(before.flatten()[torch.randperm(before.numel())].view_as(before))
