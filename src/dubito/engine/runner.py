"""Running members on a batch: the interface, and the plain loop that is the reference."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor, nn

from dubito.core.tensor_batch import InputBatch
from dubito.engine.devices import drawing_from

M = TypeVar("M", bound=nn.Module)

Read = Callable[[Any], Tensor]
"""Turns what a module returned into (rows, width)."""


def in_mode(module: M, training: bool) -> M:
    """`module.train(training)`, whose overrides often forget to return the module."""
    module.train(training)
    return module


def two_rows(x: InputBatch, axis: int = 0) -> InputBatch:
    """A single row twice over, because a forward's `squeeze()` would drop its axis."""
    return torch.cat([x, x], axis) if x.shape[axis] == 1 else x


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Every parameter and buffer by name, tied ones once."""
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def copy_tensors(module: nn.Module) -> dict[str, Tensor]:
    """A module's state, as a copy that training will not change. Frozen parameters are shared.

    Numbers that a user's class keeps, such as a warm-up counter, are there too, marked by "@".
    """
    tensors = {name: _detached(tensor, tensor) for name, tensor in tensors_of(module).items()}
    for key, part, name in _numbers(module):
        value = getattr(part, name)
        tensors[key] = torch.tensor(value, dtype=torch.float64 if type(value) is float else None)
    return tensors


def set_tensors(module: nn.Module, values: Mapping[str, Tensor]) -> None:
    """The reverse of `copy_tensors`."""
    for name, tensor in tensors_of(module).items():
        tensor.data = _detached(tensor, values[name].to(tensor.device))
    for key, part, name in _numbers(module):
        if key in values:
            setattr(part, name, values[key].item())


def is_number(name: str) -> bool:
    """Whether an entry of `copy_tensors` stands for a Python number."""
    return name.endswith("@")


def _numbers(module: nn.Module) -> list[tuple[str, nn.Module, str]]:
    return [
        (f"{prefix}.{name}@".lstrip("."), part, name)
        for prefix, part in module.named_modules()
        if not type(part).__module__.startswith(("torch.", "dubito."))
        for name, value in vars(part).items()
        if name != "training" and type(value) in (bool, int, float) and abs(value) < 2**63
    ]


def is_frozen(tensor: Tensor) -> bool:
    """Whether this is a parameter that training leaves alone."""
    return isinstance(tensor, nn.Parameter) and not tensor.requires_grad


def _detached(tensor: Tensor, value: Tensor) -> Tensor:
    if is_frozen(tensor):
        return value.detach()
    return value.detach().clone(memory_format=torch.contiguous_format)


class Leaf(NamedTuple):
    """A tensor for the optimiser, holding parameter `name` for some of a runner's members."""

    name: str
    tensor: Tensor
    members: range
    stacked: bool

    def each(self, like: Tensor) -> Sequence[Tensor]:
        """Each member's view of a tensor that is laid out as this one."""
        return like.unbind(0) if self.stacked else [like]


class Runner(Protocol):
    """Maps inputs (members, rows, ...) to outputs (members, rows, width)."""

    members: int
    leaves: list[Leaf]

    def __call__(self, x: InputBatch, training: bool) -> Tensor: ...


class ModuleRunner:
    """One member, run by calling its module."""

    members = 1

    def __init__(self, module: nn.Module, read: Read, generator: torch.Generator) -> None:
        self.module, self.read, self.generator = in_mode(module, module.training), read, generator
        self.leaves = [
            Leaf(name, parameter, range(1), stacked=False)
            for name, parameter in module.named_parameters()
            if parameter.requires_grad
        ]

    def __call__(self, x: InputBatch, training: bool) -> Tensor:
        if training != self.module.training:
            self.module.train(training)
        with drawing_from(self.generator):
            # A forward may write to its input, which the user or other members share.
            return self.read(self.module(two_rows(x[0].clone())))[None, : x.shape[1]]


class ChainedRunners:
    """Several runners, one after another, as one."""

    def __init__(self, runners: Sequence[Runner]) -> None:
        self.runners = runners
        self.members = 0
        self.leaves: list[Leaf] = []
        for runner in runners:
            span = range(self.members, self.members + runner.members)
            self.leaves += [leaf._replace(members=span) for leaf in runner.leaves]
            self.members = span.stop

    def __call__(self, x: InputBatch, training: bool) -> Tensor:
        parts = x.split([runner.members for runner in self.runners])
        pairs = zip(self.runners, parts, strict=True)
        return torch.cat([runner(part, training) for runner, part in pairs])
