"""Recording the torch calls that a module's forward makes on one batch.

The forward really runs, so its Python may do anything with shapes. Whatever a replay would get
wrong, such as a branch on a tensor's values, is noticed and raises `Unstackable`.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dubito.core.tensor_batch import InputBatch, tensors_in
from dubito.engine.devices import drawing_from, random_state
from dubito.engine.runner import Read, tensors_of


class Unstackable(Exception):
    """The module must run through the loop; the message says why."""


@dataclass(frozen=True)
class Value:
    """A tensor in a trace, as one member has it."""

    slot: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    strides: tuple[int, ...] = field(compare=False)


@dataclass(frozen=True)
class Op:
    """One call, with a `Value` in place of each tensor."""

    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[Value, ...]
    random: bool

    @property
    def name(self) -> str:
        return _name(self.func)

    @property
    def inputs(self) -> list[Value]:
        return found((self.args, self.kwargs), Value)

    def call(self, *tensors: Tensor) -> Any:
        """Make the call again, with these tensors for its `inputs`."""
        supply = iter(tensors)
        args, kwargs = swap((self.args, self.kwargs), Value, lambda _: next(supply))
        return self.func(*args, **kwargs)


@dataclass
class Trace:
    """A forward as a list of calls. The first slots are its inputs: one, or a dictionary's."""

    inputs: int
    ops: list[Op] = field(default_factory=list)
    state: dict[int, str] = field(default_factory=dict)
    """The slots of parameters and buffers, with their names."""
    constants: dict[int, Tensor] = field(default_factory=dict)
    """The slots of other tensors that the forward read."""
    slots: int = 0
    output: Value = field(init=False)
    result: Tensor = field(init=False)
    written: set[int] = field(default_factory=set)
    """The slots whose memory a later call changed."""


def swap(item: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """A copy of nested arguments with everything of one kind replaced."""
    if isinstance(item, kind):
        return replace(item)
    if isinstance(item, list):
        return [swap(part, kind, replace) for part in item]
    if isinstance(item, tuple) and not isinstance(item, torch.Size):
        return tuple(swap(part, kind, replace) for part in item)
    if isinstance(item, dict):
        return {key: swap(part, kind, replace) for key, part in item.items()}
    if isinstance(item, slice):
        return slice(*swap((item.start, item.stop, item.step), kind, replace))
    return item


def found(item: Any, kind: type) -> list[Any]:
    """Everything of one kind in nested arguments, in order."""
    items: list[Any] = []
    swap(item, kind, items.append)
    return items


def trace(module: nn.Module, read: Read, x: InputBatch, generator: torch.Generator) -> Trace:
    """Record one forward, in the module's present mode. Module and generator stay unchanged."""
    _check_plain_python(module)
    rng = torch.Generator(generator.device)
    rng.set_state(generator.get_state())
    with torch.autocast(x.device.type, enabled=False), drawing_from(rng), unchanged(module):
        x = x.detach().clone()
        recorder = _Recorder(x, tensors_of(module))
        before = python_state(module)
        with recorder:
            result = read(module(x))
        if recorder.refusal:
            raise Unstackable(recorder.refusal)
        if python_state(module) != before:
            raise Unstackable("its forward sets attributes or draws from Python's generators")
    return recorder.finish(result)


@contextmanager
def unchanged(module: nn.Module) -> Iterator[None]:
    """Undo what a trial forward does to the module's buffers and attributes."""
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    attributes = [
        (vars(part), dict(vars(part)), [(box, box.copy()) for box in _containers(part)])
        for part in module.modules()
    ]
    try:
        yield
    finally:
        for buffer, value in buffers:
            # Through .data, so that a backward pass still to come does not see a change.
            buffer.data.copy_(value)
        for current, saved, containers in attributes:
            current.clear()
            current.update(saved)
            for box, content in containers:
                box.clear()
                (box.extend if isinstance(box, list) else box.update)(content)


# Questions whose answers are the same for every batch of one shape.
_METADATA = frozenset(
    "shape size dim ndim ndimension numel nelement __len__ dtype device layout is_cuda is_cpu "
    "is_mps is_meta is_sparse is_nested is_quantized is_floating_point is_complex is_contiguous "
    "requires_grad element_size stride data_ptr get_device type _has_compatible_shallow_copy_type "
    "cudnn_is_acceptable".split()
)
# Written in Python from calls that do stack, so worth recording from the inside.
_OPENED = frozenset({"multi_head_attention_forward"})
_CONTAINERS = (list, dict, set)


class _Recorder(TorchFunctionMode):
    def __init__(self, x: InputBatch, state: dict[str, Tensor]) -> None:
        super().__init__()
        self.trace = Trace(len(tensors_in(x)))
        self.refusal = ""
        self.names = {id(tensor): name for name, tensor in state.items()}
        self.device, self.grad = x.device, torch.is_grad_enabled()
        self.values: dict[int, Value] = {}
        # By slot. Holding every tensor also keeps its id from being used again.
        self.versions: list[tuple[Tensor, int]] = []
        for tensor in tensors_in(x):
            self.add(tensor)

    def add(self, tensor: Tensor) -> Value:
        strides = tensor.stride() if tensor.layout == torch.strided else ()
        value = Value(self.trace.slots, tuple(tensor.shape), tensor.dtype, strides)
        self.trace.slots += 1
        self.values[id(tensor)] = value
        self.versions.append((tensor, 0 if tensor.is_inference() else tensor._version))
        return value

    def value(self, tensor: Tensor) -> Value:
        if id(tensor) in self.values:
            return self.values[id(tensor)]
        value = self.add(tensor)
        if id(tensor) in self.names:
            self.trace.state[value.slot] = self.names[id(tensor)]
        elif tensor.requires_grad:
            self.refuse("it uses a custom autograd function or an unregistered parameter")
        else:
            self.trace.constants[value.slot] = tensor
        return value

    def refuse(self, reason: str) -> None:
        # Noted, not raised, because the forward may catch exceptions.
        self.refusal = self.refusal or reason

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, _name(func)
        if name in _OPENED and hasattr(torch.overrides, "redispatch_function"):
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        before = random_state(self.device)
        result = func(*args, **kwargs)
        tensors = found(result, Tensor)
        if not tensors and name in _METADATA:
            return result
        if torch.is_grad_enabled() != self.grad or torch.is_autocast_enabled(self.device.type):
            self.refuse("its forward switches gradients or autocast, or has a custom backward")
        elif not tensors and name != "__setitem__":
            self.refuse(f"its forward takes a value out of a tensor ({name})")
        elif found((args, kwargs), np.ndarray) or found(kwargs, torch.Generator):
            self.refuse(f"its forward passes a NumPy array or a generator to {name}")
        args, kwargs = swap((tuple(args), kwargs), Tensor, self.value)
        drew = not torch.equal(before, random_state(self.device))
        self.trace.ops.append(Op(func, args, kwargs, tuple(map(self.add, tensors)), drew))
        return result

    def finish(self, result: Tensor) -> Trace:
        trace = self.trace
        trace.output, trace.result = self.value(result), result.detach().clone()
        for slot, (tensor, version) in enumerate(self.versions):
            if not tensor.is_inference() and tensor._version != version:
                trace.written.add(slot)
        if trace.written & trace.constants.keys():
            self.refuse("its forward changes a tensor that is not a buffer")
        if self.refusal:
            raise Unstackable(self.refusal)
        return trace


def is_metadata(func: Any) -> bool:
    """Whether the call asks only about a tensor's shape, type or place."""
    return _name(func) in _METADATA


def _name(func: Any) -> str:
    name = getattr(func, "__name__", str(func))
    return getattr(func.__self__, "__name__", name) if name == "__get__" else name


def _check_plain_python(module: nn.Module) -> None:
    for part in module.modules():
        if isinstance(part, torch.jit.ScriptModule) or hasattr(part, "_orig_mod"):
            raise Unstackable("it is scripted or compiled")
        if reason := getattr(part, "unstackable", None):
            raise Unstackable(reason)
        # A hook that only makes torch calls may say so, and is then recorded like the rest.
        forward = [*part._forward_pre_hooks.values(), *part._forward_hooks.values()]
        opaque = any(not getattr(hook, "traceable", False) for hook in forward)
        if opaque or part._backward_hooks or part._backward_pre_hooks:
            raise Unstackable("it has hooks")
    if any(parameter._backward_hooks for parameter in module.parameters()):
        raise Unstackable("it has hooks")


def _containers(module: nn.Module) -> list[Any]:
    return [value for value in vars(module).values() if isinstance(value, _CONTAINERS)]


def python_state(module: nn.Module) -> list[Any]:
    """What a replay could not reproduce: attributes by identity, and Python's generators."""
    state: list[Any] = [random.getstate(), swap(np.random.get_state(), np.ndarray, bytes)]
    for part in module.modules():
        attributes = vars(part)
        state.append(([*attributes], [*map(id, attributes.values())]))
        for name, value in attributes.items():
            if isinstance(value, _CONTAINERS):
                if value:  # Most are torch's empty tables of hooks.
                    state += name, [*map(id, value.values() if isinstance(value, dict) else value)]
            elif isinstance(value, np.random.Generator):
                state.append(value.bit_generator.state)
            elif isinstance(value, random.Random):
                state.append(value.getstate())
    return state
