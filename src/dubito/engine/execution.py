"""The rule that picks how members run. It never times anything, so a seed gives one result."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import nn

from dubito.core.seeds import seeded
from dubito.core.tensor_batch import InputBatch, TensorBatch
from dubito.engine.devices import drawing_from
from dubito.engine.frozen import find_trunks, keep_in_evaluation_mode, share_trunks
from dubito.engine.runner import ModuleRunner, Read, Runner, in_mode, two_rows
from dubito.engine.stacking.stack import Stack, TraceCache, verify_stackable
from dubito.engine.stacking.trace import Unstackable, unchanged
from dubito.errors import DubitoError, listed

SAMPLE_ROWS = 8
"""How many rows a network is tried on."""

# The largest activation that a stack may hold. On a CPU a larger one falls out of the cache,
# and members run faster one at a time; on a GPU it only bounds memory.
_CPU_BYTES, _GPU_BYTES = 15 * 2**20, 512 * 2**20


@dataclass(frozen=True)
class ExecutionPlan:
    """How to run a set of members."""

    name: str
    reason: str
    group: int = 1
    """The most members in one stack."""
    chunk: int = 256
    """Rows to predict at a time."""
    trace_cache: TraceCache | None = None
    """None where the modules themselves are called."""
    shares_batches: bool = False
    """Whether members take each batch in turn, since they have a frozen part in common."""
    random: bool = True
    """Whether a forward may draw from its member's generator."""

    def replayed(self, obstacles: Sequence[str], device: torch.device) -> "ExecutionPlan":
        """As it turned out, where a graph was asked for."""
        if obstacles:
            return replace(self, reason=f"{self.reason}; steps ran eagerly, since {obstacles[0]}")
        graph = "a CUDA graph" if device.type == "cuda" else "a slow stand-in for a CUDA graph"
        reason = f"steps that repeat are replayed as {graph}; {self.name}, since {self.reason}"
        return replace(self, name="graph", reason=reason)

    def groups(self, members: int) -> list[slice]:
        """The members, split into stacks of even size."""
        count = math.ceil(members / self.group)
        return [slice(i * members // count, (i + 1) * members // count) for i in range(count)]

    def runners(
        self,
        modules: Sequence[nn.Module],
        read: Read,
        generators: Sequence[torch.Generator],
        stack: type[Stack] = Stack,
    ) -> list[Runner]:
        """One runner for each of the `groups`."""
        if self.trace_cache is None:
            return [ModuleRunner(m, read, g) for m, g in zip(modules, generators, strict=True)]
        groups = self.groups(len(modules))
        return [
            stack(modules[group], read, generators[group], self.trace_cache) for group in groups
        ]


class Composite(nn.Module):
    """A module that stacks its own parts, and so is simply called."""

    def execution_plan(self, sample: InputBatch, training: bool) -> ExecutionPlan:
        """How its main parts run."""
        raise NotImplementedError


def plan_sharing(
    modules: Sequence[nn.Module], read: Read, sample: InputBatch, execution: str, training: bool
) -> ExecutionPlan | None:
    """The plan for modules that begin with a large frozen part, which this makes them share."""
    sample = two_rows(sample[:2])
    with seeded(0), explained(sample):
        if not (names := find_trunks(modules[0], read, sample)):
            return None
        for module, name in itertools.product(modules, names) if training else ():
            keep_in_evaluation_mode(module.get_submodule(name))
        if execution != "stacked" and share_trunks(modules, names, read, sample):
            reason = f"the members share their frozen {listed(names, 3)}, which runs once a batch"
            return ExecutionPlan("loop", reason, chunk=64, shares_batches=True)
    found = plan_execution(modules, read, sample, execution, training=training)
    return replace(found, shares_batches=True)


def plan_execution(
    modules: Sequence[nn.Module],
    read: Read,
    sample: InputBatch,
    execution: str,
    batch_size: int = 128,
    training: bool = False,
) -> ExecutionPlan:
    """Stack where that is possible and no slower, or where `execution` demands it."""
    sample = two_rows(sample)
    with seeded(0):
        _try_out(modules[0], read, sample, training)
        if isinstance(modules[0], Composite):
            return replace(modules[0].execution_plan(sample, training), group=1, trace_cache=None)
        if execution == "loop":
            return ExecutionPlan("loop", "as asked")
        try:
            modes = (True, False) if training else (False,)
            traces = tuple(verify_stackable(modules, read, sample, mode) for mode in modes)
        except Unstackable as refusal:
            if execution == "stacked":
                raise DubitoError(
                    f"The network cannot be stacked: {refusal}. "
                    "Use execution='auto' to train its members through the loop."
                ) from refusal
            return ExecutionPlan("loop", str(refusal))
    sizes = [
        math.prod(value.shape) * value.dtype.itemsize
        for op in traces[0].ops
        for value in op.results
        if any(side % len(sample) == 0 for side in value.shape)
    ]
    row_bytes = max([sample.nbytes, *sizes]) / len(sample)
    budget = _CPU_BYTES if sample.device.type == "cpu" else _GPU_BYTES
    group = min(max(int(budget / (row_bytes * batch_size)), 1), len(modules))
    if execution == "stacked":
        name, reason, group = "stacked", "as asked", len(modules)
    elif group > 1:
        name, reason = "stacked", "every operation in the network batches over members"
    elif len(modules) == 1:
        name, reason = "loop", "there is only one member to run"
    else:
        name, reason = "loop", "activations this large run faster one member at a time"
    chunk = min(max(int(budget / 2 / (row_bytes * group)), 8), 4096)
    trace_cache = TraceCache({op.name for trace in traces for op in trace.ops})
    random = any(op.random for trace in traces for op in trace.ops)
    chunk = 2 ** int(math.log2(chunk))
    return ExecutionPlan(name, reason, group, chunk, trace_cache, random=random)


@contextmanager
def explained(x: InputBatch) -> Iterator[None]:
    """Turn a network's failure on these inputs into a clear error."""
    try:
        yield
    except (DubitoError, torch.OutOfMemoryError):
        raise
    except (RuntimeError, ValueError, LookupError, TypeError, AssertionError) as error:
        if isinstance(x, TensorBatch):
            batch = "a dictionary of inputs"
        else:
            batch = f"a batch of shape {tuple(x.shape)} and type {x.dtype}"
        reason = f"it finds no {error}" if isinstance(error, KeyError) else error
        raise DubitoError(
            f"The network fails on {batch}: "
            f"{reason}. Reshape X to what its forward expects, or change the network."
        ) from error


def _try_out(module: nn.Module, read: Read, sample: InputBatch, training: bool) -> None:
    """Find out before any work is done whether the network fits the data."""
    with explained(sample), unchanged(module), drawing_from(torch.Generator(sample.device)):
        outputs = read(in_mode(module, training)(sample.clone()))
    if len(outputs) != len(sample):
        raise DubitoError(
            f"The network returned {len(outputs)} rows for a batch of {len(sample)}. "
            "Keep the first axis for the rows."
        )
