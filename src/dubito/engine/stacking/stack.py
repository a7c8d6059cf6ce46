"""Several modules of one architecture, run as one."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from dubito.core.tensor_batch import InputBatch, layout_of
from dubito.engine.devices import drawing_from
from dubito.engine.runner import Leaf, Read, in_mode, is_frozen, tensors_of, two_rows
from dubito.engine.stacking.program import Program, is_shared
from dubito.engine.stacking.trace import Trace, Unstackable, trace
from dubito.process import taking_turns


@dataclass
class TraceCache:
    """What the stacks of one architecture share."""

    calls: set[str]
    """The calls that a survey has shown to stack."""
    traces: dict[tuple[object, ...], Trace] = field(default_factory=dict)


class Stack:
    """A runner whose tensors have a leading axis for the members.

    The modules' own parameters and buffers become views of those tensors, so each module stays
    a true, current copy of its member. `verify_stackable` must have passed for these modules.
    """

    def __init__(
        self,
        modules: Sequence[nn.Module],
        read: Read,
        generators: Sequence[torch.Generator],
        trace_cache: TraceCache,
    ) -> None:
        self.modules, self.read, self.generators = modules, read, generators
        self.members = len(modules)
        self.state = _stack_state(modules)
        self._bind()
        self.leaves = [
            Leaf(name, tensor, range(self.members), stacked=True)
            for name, tensor in self.state.items()
            if tensor.requires_grad
        ]
        self._trace_cache = trace_cache
        self._programs: dict[tuple[object, ...], Callable[[Tensor], Tensor]] = {}

    def _bind(self) -> None:
        for member, module in enumerate(self.modules):
            for name, tensor in tensors_of(module).items():
                tensor.data = self.state[name].data[member]

    def __call__(self, x: InputBatch, training: bool) -> Tensor:
        if x.shape[1] == 1:
            return Stack.__call__(self, two_rows(x, 1), training)[:, :1]
        key = (layout_of(x), training, torch.is_grad_enabled(), is_shared(x))
        if key not in self._programs:
            if len(self._programs) >= 64:
                self._programs.clear()
                self._trace_cache.traces.clear()
            self._programs[key] = self._compile(x, training)
        return self._programs[key](x)

    def _compile(self, x: InputBatch, training: bool) -> Callable[[Tensor], Tensor]:
        """A forward may depend on the batch's shape, so each shape is traced anew."""

        def record(member: int) -> Trace:
            module = in_mode(self.modules[member], training)
            return trace(module, self.read, x[member], self.generators[member])

        try:
            trace_cache, key = (
                self._trace_cache,
                (layout_of(x, 1), training, torch.is_grad_enabled()),
            )
            first = trace_cache.traces[key] = trace_cache.traces.get(key) or record(0)
            traces = [*map(record, range(self.members))] if first.constants else [first]
            if all(op.name in trace_cache.calls for op in first.ops):
                return Program(traces, self.state, self.generators, is_shared(x))
        except Unstackable:
            pass
        return lambda x: self._one_by_one(x, training)

    def _one_by_one(self, x: InputBatch, training: bool) -> Tensor:
        """For the rare shape on which the forward does something that the survey did not see."""
        outputs = []
        for member, module in enumerate(self.modules):
            state = {name: tensor[member] for name, tensor in self.state.items()}
            buffers = {name: state[name] for name, _ in module.named_buffers()}
            state |= {name: buffer.clone() for name, buffer in buffers.items()}
            with drawing_from(self.generators[member]):
                module.train(training)
                returned = torch.func.functional_call(module, state, x[member].clone())
            for name, buffer in buffers.items():
                buffer.data.copy_(state[name])
            outputs.append(self.read(returned))
        return torch.stack(outputs)


class GatheringStack(Stack):
    """A stack of modules that keep their own tensors, which it gathers for every call."""

    def _bind(self) -> None:
        pass

    def __call__(self, x: InputBatch, training: bool) -> Tensor:
        states = [tensors_of(module) for module in self.modules]
        for name, first in states[0].items():
            if not is_frozen(first):
                self.state[name] = torch.stack([state[name] for state in states])
        outputs = super().__call__(x, training)
        for member, module in enumerate(self.modules):
            for name, buffer in module.named_buffers():
                buffer.data.copy_(self.state[name][member])
        return outputs


def verify_stackable(
    modules: Sequence[nn.Module], read: Read, x: InputBatch, training: bool
) -> Trace:
    """Show on a few rows that the stack gives what the modules give, or raise `Unstackable`."""
    shapes = [
        {name: (t.shape, t.dtype, t.requires_grad) for name, t in tensors_of(module).items()}
        for module in modules
    ]
    with torch.set_grad_enabled(training):
        pairs = zip(modules, _generators(x, len(modules)), strict=True)
        traces = [trace(in_mode(module, training), read, x, rng) for module, rng in pairs]
        first = traces[0]
        if any(shape != shapes[0] for shape in shapes) or any(
            (each.ops, each.state) != (first.ops, first.state) for each in traces
        ):
            raise Unstackable("its members differ in more than their weights")
        if trace(modules[0], read, x, _generators(x, 1)[0]).ops != first.ops:
            raise Unstackable("its forward changes from one call to the next")
        x = x.expand(len(modules), *x.shape)
        for batch in (x, x.contiguous()) if training else (x,):
            _compare(traces, _stack_state(modules), batch)
    return first


def _generators(x: InputBatch, members: int) -> list[torch.Generator]:
    return [torch.Generator(x.device).manual_seed(seed) for seed in range(members)]


def _compare(traces: Sequence[Trace], state: dict[str, Tensor], x: InputBatch) -> None:
    try:
        with taking_turns(), warnings.catch_warnings():
            # vmap warns where it loops inside, which is still right.
            warnings.filterwarnings("ignore", ".*batching rule")
            outputs = Program(traces, state, _generators(x, len(x)), is_shared(x))(x).detach()
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise Unstackable(f"its batched form fails ({error})") from error
    expected = torch.stack([each.result for each in traces])
    if not agree(outputs, expected):
        raise Unstackable("its batched form gives other results")


def agree(outputs: Tensor, expected: Tensor) -> bool:
    """Whether a quicker way to run some members gave their own results, but for rounding."""
    # A GPU's convolutions round to TensorFloat-32 by default.
    slack = (1e-3 if expected.is_cpu else 2e-2) * float(expected.abs().max())
    alike = (outputs.shape, outputs.dtype) == (expected.shape, expected.dtype)
    return alike and torch.allclose(outputs, expected, rtol=0, atol=slack)


def _stack_state(modules: Sequence[nn.Module]) -> dict[str, Tensor]:
    states = [tensors_of(module) for module in modules]
    stacked = {}
    for name, first in states[0].items():
        each = [state[name].detach() for state in states]
        if is_frozen(first) and all(torch.equal(first, other) for other in each):
            tensor = each[0].expand(len(each), *first.shape)
        else:
            tensor = torch.stack(each).contiguous()
        stacked[name] = tensor.requires_grad_(first.requires_grad)
    return stacked
