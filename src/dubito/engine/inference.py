"""Running trained members: all at once for speed, or one by one so that torch can record it."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dubito.core.recording import is_exporting, needs_gradient
from dubito.core.seeds import derive
from dubito.core.tensor_batch import InputBatch
from dubito.engine import heap
from dubito.engine.execution import SAMPLE_ROWS, explained, plan_execution, plan_sharing
from dubito.engine.runner import ChainedRunners, Read
from dubito.engine.trunk import Branches, TrunkRunner
from dubito.errors import DubitoError

LayerCalls = dict[str, list[tuple[Tensor, Tensor]]]
"""For each layer, in the order of their first calls: what went in and out at each call."""

# In bytes. A stack gains nothing on such images, and its trial would hold all their activations.
_LARGE_ROW = 2**20


class StackedMembers:
    """The members on one device, on the fastest path that gives their own results."""

    def __init__(
        self,
        modules: Sequence[nn.Module],
        seeds: Sequence[int],
        read: Read,
        sample: InputBatch,
        stackable: bool,
        may_share_frozen: bool = False,
        trunk: Sequence[str] | None = None,
    ) -> None:
        # A fixed number of rows makes the path the same whatever is predicted first.
        is_large = sample[:1].nbytes > _LARGE_ROW
        sample = sample[torch.arange(2 if is_large else SAMPLE_ROWS) % len(sample)]
        with explained(sample), torch.set_grad_enabled(torch.is_grad_enabled() and not is_large):
            asked, execution = "auto" if stackable and not is_large else "loop", None
            if may_share_frozen and len(modules) > 1:
                execution = plan_sharing(modules, read, sample, asked, training=False)
            branches = Branches.verified(modules, trunk, read, sample) if trunk else None
            # With a trunk, only the size of a chunk is wanted, which is then that of one member.
            execution = execution or plan_execution(
                modules[: 1 if branches else None], read, sample, asked
            )
        self.seeds, self.chunk = seeds, 2 if is_large else execution.chunk
        self.generators = [torch.Generator(sample.device) for _ in modules]
        self.runner = ChainedRunners(
            [TrunkRunner(branches, self.generators[0])]
            if branches
            else execution.runners(modules, read, self.generators)
        )
        self.lock = threading.Lock()

    @torch.no_grad()
    def __call__(self, x: InputBatch) -> Tensor:
        """(members, rows, width), on the CPU."""
        many = len(x) > 4 * self.chunk
        with self.lock, explained(x), heap.retained() if many else nullcontext():
            for seed, generator in zip(self.seeds, self.generators, strict=True):
                generator.manual_seed(derive(seed, "prediction"))
            parts = x.expand(len(self.seeds), *x.shape).split(self.chunk, 1)
            first = self.runner(parts[0], training=False)
            if len(parts) == 1:
                return first.cpu()
            # Small results that were kept apart would each pin a large freed block of the heap.
            outputs = first.new_empty(len(first), len(x), *first.shape[2:])
            for number, place in enumerate(outputs.split(self.chunk, 1)):
                place.copy_(self.runner(parts[number], training=False) if number else first)
            return outputs.cpu()


class Foldable(nn.Module):
    """A module that works its weights out at each call, in a way that cannot be traced."""

    def fold(self) -> None:
        """Work them out once and for all."""
        raise NotImplementedError


class FrozenMember:
    """One member's module, called plainly. Gradients reach its inputs and not its weights."""

    def __init__(self, module: nn.Module, read: Read, keeps_row_axis: bool = False) -> None:
        self.trained = {n: p.detach() for n, p in module.named_parameters() if p.requires_grad}
        """The weights that training moved."""
        self.module, self.read = module, read
        self.keeps_row_axis, self.lock = keeps_row_axis, threading.Lock()
        for parameter in module.parameters():
            if parameter.is_leaf:  # Those of a copied scripted module are not.
                parameter.requires_grad_(False)

    def __call__(self, x: InputBatch) -> Tensor:
        """(rows, width)."""
        return self.watch((), x)[0]

    def watch(self, layers: Iterable[str], x: InputBatch) -> tuple[Tensor, LayerCalls]:
        """The outputs, and the calls of the named layers."""
        calls: LayerCalls = {}
        # A user's `squeeze()` would drop the axis of a single row, which a graph may also be given.
        spare = not self.keeps_row_axis and (is_exporting() or len(x) == 1)

        def trimmed(values: Tensor) -> Tensor:
            # A copy, since a later layer may write to it. Unlike a slice, an index tells a trace
            # that the number of rows is free, where it has lost track.
            return values[torch.arange(x.shape[0])] if spare else values.clone()

        def note(name: str, layer: nn.Module, inputs: Any, output: Tensor) -> None:
            calls.setdefault(name, []).append((trimmed(inputs[0]), trimmed(output)))

        with (
            self.lock,
            explained(x),
            torch.set_grad_enabled(needs_gradient(x)),
            ExitStack() as hooks,
        ):
            for name in layers:
                layer = self.module.get_submodule(name)
                hooks.enter_context(layer.register_forward_hook(partial(note, name)))
            returned = self.module(torch.cat([x, x[:1]]) if spare else x.clone())
            return checked_outputs(trimmed(self.read(returned))), calls


def make_traceable(modules: Sequence[nn.Module]) -> None:
    """Ready some members' modules for export, which takes their weights for constants."""
    layers = [layer for module in modules for layer in module.modules()]
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in layers):
        raise DubitoError("A scripted module cannot be exported. Give it unscripted.")
    shared: dict[Any, Tensor] = {}
    for layer in layers:
        if isinstance(layer, Foldable):
            layer.fold()
        # Dropout passes share memory, but a trace knows a tensor by its identity.
        for name, p in list(layer.named_parameters(recurse=False)):
            setattr(layer, name, shared.setdefault((p.data_ptr(), p.shape, p.stride()), p))


def checked_outputs(outputs: Tensor) -> Tensor:
    """The outputs, unless they cannot stand for a prediction."""
    if not is_exporting() and not outputs.amax(-1).isfinite().all():
        raise DubitoError(
            "The network's output is NaN or infinite for some rows. Check them for values "
            "far beyond those that it was trained on."
        )
    return outputs
