"""A user's own module: a class, a factory or an instance."""

from __future__ import annotations

import inspect
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from dubito.core.architecture import Architecture, Wrapper
from dubito.core.dictionary import DictionaryLayout
from dubito.core.input_spec import InputSpec
from dubito.core.seeds import seeded
from dubito.core.tensor_batch import InputBatch
from dubito.engine.execution import explained
from dubito.engine.runner import in_mode, tensors_of
from dubito.errors import DubitoError
from dubito.nets.user.copies import copy_module, copy_sharing_frozen, redraw, register_tensors
from dubito.nets.user.pretrained import new_heads, pretrained_models
from dubito.storage.archive import digest
from dubito.storage.identity import NOT_HASHED, checkpoint_tag
from dubito.storage.records import UNSTORED, stored_as
from dubito.uncertainty.likelihoods.base import logits_of

# A module that does not fit the data is reported when training starts, with the real rows.
FORWARD_ERRORS = (RuntimeError, TypeError, ValueError, LookupError, AttributeError, AssertionError)


@checkpoint_tag("Own")
@dataclass(frozen=True, eq=False)
class UserModule(Architecture, kind="own", holds_rows=False):
    """Builds members from a user's code. The code is not stored, so `load` must be given it."""

    label: str
    """The module's class name, for messages."""
    source: Any = field(metadata=UNSTORED)
    """A factory, or a private copy of the user's instance."""
    pretrained: bool = False
    shape: tuple[int, ...] = ()
    """Of a row. With `dtype`, it gives lazy layers their size."""
    dtype: str = "float32"
    signature: tuple[float, ...] = ()
    """Its outputs under made-up weights, which tell one forward from another."""
    start: str = ""
    """A hash of the pretrained weights."""
    built: dict[int, nn.Module] = field(default_factory=dict, metadata=UNSTORED)
    """What the factory gave for each seed. A lambda may give something else later."""
    role: str = "net"
    """The argument of `load` that supplies the code."""
    place: int = field(default=0, metadata=NOT_HASHED)
    """Which of a list of modules it is, where their outputs do not tell."""
    dictionary: DictionaryLayout | None = field(
        default=None, metadata=NOT_HASHED | stored_as("packing")
    )
    """For a module that may be given a dictionary."""
    redraws_heads: bool = field(default=False, metadata=UNSTORED)
    """Whether members that start `pretrained` still draw their own new heads, to train them."""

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
        start = digest(p for p in net.parameters() if not is_lazy(p)) if pretrained else ""
        return cls(type(net).__name__, copy_module(net).cpu(), pretrained, start=start)

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        role = stored.get("role", "net")
        if supplied.get(role) is None:
            raise DubitoError(
                f"This model was trained with your own module ({stored['label']}), and a model "
                f"file holds no code. Load it with dubito.load(path, {role}=...), giving the same "
                "class, factory or instance."
            )
        nets = supplied[role] if isinstance(supplied[role], list | tuple) else [supplied[role]]
        options = [cls(**stored, source=cls.of(net).source) for net in nets or [None]]
        fits = [option.matches() for option in options]
        best = max(range(len(options)), key=lambda i: (fits[i] is True, i == options[i].place))
        found = options[best]
        if fits[best] is False:
            warnings.warn(
                f"This {role} computes something other than the {found.label} that was trained, so "
                "predictions may be wrong. Pass the same code, with the same settings.",
                stacklevel=2,
            )
        return found

    @property
    def is_trained(self) -> bool:
        return self.pretrained

    may_share_frozen = True

    def sized_for(self, spec: InputSpec, beside: Architecture | None = None) -> UserModule:
        """The same, for rows like these, which it reads as any network `beside` it does."""
        while isinstance(beside, Wrapper):
            beside = beside.base
        dictionary = beside.dictionary if isinstance(beside, UserModule) else self.dictionary
        shape, dtype = spec.shape, str(spec.dtype).removeprefix("torch.")
        if spec.entries:
            # Checkpoints know a dictionary's rows by their size in bytes.
            shape, dtype = (np.dtype(list(spec.entries)).itemsize,), "int8"
        sized = replace(self, shape=shape, dtype=dtype, dictionary=dictionary)
        return replace(sized, signature=sized.compute_signature())

    def endings(self) -> list[str]:
        """For each tensor that it returns, the last function before any reshaping."""
        with suppress(*FORWARD_ERRORS), seeded(0), torch.enable_grad():
            parts = returned_tensors(in_mode(self.build(0), False)(self._sample()))
            return [_ending(getattr(part, "grad_fn", None)) for part in parts] or [""]
        return [""]

    def answers_each_token(self) -> bool:
        """Whether it returns three axes."""
        with suppress(*FORWARD_ERRORS), seeded(0), torch.no_grad():
            return returned_tensors(in_mode(self.build(0), False)(self._sample()))[0].ndim == 3
        return False

    def undrawn(self) -> list[str]:
        """An instance's matrices that start alike in every member, if they are a tenth of it."""
        if self.pretrained or not isinstance(self.source, nn.Module):
            return []
        first, second = (dict(self.build(seed).named_parameters()) for seed in (0, 1))
        trained = {n: p for n, p in first.items() if p.requires_grad and not is_lazy(p)}
        # A pretrained body is meant to start alike. One whose biases are all still 0 is not one.
        for model in pretrained_models(self.source):
            if any(len(p.unique()) > 1 for p in model.parameters() if p.ndim == 1):
                return []
        # One that is all zeros or an identity would start alike from a factory too.
        alike = [
            n
            for n, p in trained.items()
            if p.ndim > 1 and p.equal(second[n]) and len(p.unique()) > 2
        ]
        size = sum(trained[name].numel() for name in alike)
        return alike if 10 * size > sum(p.numel() for p in trained.values()) else []

    def create(self, seed: int) -> nn.Module:
        if isinstance(self.source, nn.Module):
            module = copy_sharing_frozen(self.source)
            if not self.pretrained:
                redraw(module)
            for head in new_heads(module) if self.pretrained and self.redraws_heads else ():
                head.reset_parameters()
        else:
            if seed not in self.built:
                self.built[seed] = self._from_factory()
            module = copy_sharing_frozen(self.built[seed])
        register_tensors(module)
        if self.dictionary:
            # Through the base class, since a scripted module refuses hooks that it can run.
            nn.Module.register_forward_pre_hook(
                module, self.dictionary, prepend=True, with_kwargs=True
            )
        if self.shape and any(map(is_lazy, tensors_of(module).values())):
            with torch.no_grad(), seeded(seed, "lazy"), explained(self._sample()):
                in_mode(module, False)(self._sample())
        return module

    def matches(self) -> bool | None:
        """Whether the code computes what was trained; None if that cannot be told."""
        found = self.compute_signature()
        if not found or len(found) != len(self.signature):
            return None
        return np.allclose(found, self.signature, atol=0.025)

    def _from_factory(self) -> nn.Module:
        before = torch.initial_seed()
        # Copied, because a factory may hand every member the same pretrained layers.
        module = copy_module(_call(self.source)).cpu()
        if torch.initial_seed() != before:
            # It seeded torch itself, which would make every member start alike.
            torch.default_generator.manual_seed(before)
            redraw(module)
        return module

    def _sample(self) -> InputBatch:
        if self.dictionary and self.dictionary.entries:
            return self.dictionary.encode(np.ones(2, list(self.dictionary.entries)))
        return (
            _probe_values(torch.empty(2, *self.shape, dtype=torch.float32))
            .abs()
            .to(getattr(torch, self.dtype))
        )

    @torch.no_grad()
    def compute_signature(self) -> tuple[float, ...]:
        with suppress(*FORWARD_ERRORS), seeded(0):
            module = in_mode(self.build(0), False)
            for weight in module.parameters():
                weight.data = (
                    _probe_values(weight) * 2 / math.sqrt(max(math.prod(weight.shape[1:]), 4))
                )
            for buffer in module.buffers():
                buffer.data = (
                    _probe_values(buffer) / 2 + 1 if buffer.is_floating_point() else buffer
                )
            parts = returned_tensors(module(self._sample()))
            values = torch.cat([part.flatten() for part in parts])[:8].double()
            return tuple((values / values.abs().max()).nan_to_num().round(decimals=2).tolist())
        return ()

    def input_dtype(self, x: Tensor) -> torch.dtype:
        """Whole numbers stay whole if the module takes them; the rest get its weights' type."""
        module = in_mode(self.build(0), False)
        if not x.is_floating_point():
            # Signed bytes would overflow in almost any arithmetic.
            for dtype in (torch.int64,) if x.dtype == torch.int8 else (x.dtype, torch.int64):
                with suppress(RuntimeError, TypeError, ValueError), torch.no_grad(), seeded(0):
                    with suppress(IndexError):  # An index out of range is still an index.
                        module(x.to(dtype, copy=True))
                    return dtype
        floats = (p.dtype for p in module.parameters() if p.is_floating_point())
        return next(floats, torch.float32)


def returned_tensors(returned: Any) -> Sequence[Any]:
    """What a module returned, as a sequence."""
    return found if isinstance(found := logits_of(returned), tuple | list) else [found]


def _call(factory: Any) -> nn.Module:
    if isinstance(factory, list | tuple):
        raise DubitoError(
            "Several modules cannot be trained as one net. Give one; dubito.wrap combines trained "
            "ones, and method='stacking' trains unlike ones."
        )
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


def _probe_values(like: Tensor) -> Tensor:
    """Values without a pattern that matters, the same on every machine."""
    return (
        (torch.arange(like.numel(), dtype=torch.float64) * 2.4 + 1).sin().view(like.shape).to(like)
    )


def _ending(node: Any) -> str:
    name = re.sub(r"Backward\d*$", "", type(node).__name__).lower()
    reshapes = name in ("view", "reshapealias", "squeeze", "unsqueeze")
    return _ending(node.next_functions[0][0]) if reshapes else name
