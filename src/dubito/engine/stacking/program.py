"""A trace, rewritten to run all members at once."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dubito.core.tensor_batch import InputBatch, tensors_in
from dubito.engine.devices import drawing_from
from dubito.engine.stacking import layers, tensors
from dubito.engine.stacking.kernels import Kernel, Site, fold, unfold
from dubito.engine.stacking.trace import Op, Trace, Unstackable, Value, found

_RULES = {**tensors.RULES, **layers.RULES}

# No batched form exists, so these calls alone run member by member.
_ONE_BY_ONE = frozenset(
    "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell embedding_bag "
    "multi_head_attention_forward scaled_dot_product_attention".split()
)
_NEEDS_STRIDES = frozenset({"as_strided", "as_strided_", "set_", "resize_"})


# Activations whose gradient needs only their result, and calls whose gradient does not need theirs.
_IN_PLACE = {"relu": torch.relu_, "tanh": torch.tanh_, "sigmoid": torch.sigmoid_}
_FRESH = frozenset({"linear", "conv1d", "conv2d", "conv3d", "batch_norm", "add"})


class _Step(NamedTuple):
    run: Callable[..., Any]
    inputs: list[int]
    results: list[int]
    spent: list[int]


class Program:
    """Maps stacked inputs to stacked outputs, for batches of the traced shape."""

    def __init__(
        self,
        traces: Sequence[Trace],
        state: Mapping[str, Tensor],
        generators: Sequence[torch.Generator],
        one_input: bool,
    ) -> None:
        """`traces` has each member's trace, or only the first if that read no constants.

        With `one_input` every member gets the same batch, and what follows from that and from
        frozen weights alone is computed once.
        """
        trace = traces[0]
        given = set(range(trace.inputs))
        self._members, self._copies_input = len(generators), bool(given & trace.written)
        self._start: list[Any] = [None] * trace.slots
        self._state, self._names = state, list(trace.state.items())
        for slot in trace.constants:
            self._start[slot] = torch.stack([each.constants[slot] for each in traces])
        shared = {slot for slot, name in trace.state.items() if is_shared(state[name])}
        shared = (shared | given if one_input else shared) - trace.written
        self._steps: list[_Step] = []
        self._folded: set[int] = set()
        for op in _reusing_memory(trace):
            inputs, results = ({v.slot for v in each} for each in (op.inputs, op.results))
            if results and inputs <= shared and not (op.random or results & trace.written):
                self._add(op, Kernel(partial(_once, op, self._members), op.inputs))
                shared |= results
            else:
                self._add(op, _kernel(Site(op, generators, self._folded, shared)))
        self._output = self._slot(trace.output, folded=False)
        # Letting go of each tensor after its last use keeps prediction's memory flat.
        needed = {self._output}
        for step in reversed(self._steps):
            step.spent.extend({*step.inputs, *step.results} - needed)
            needed.update(step.inputs)

    def __call__(self, x: InputBatch) -> Tensor:
        values = self._start.copy()
        for slot, name in self._names:
            values[slot] = self._state[name]
        given = tensors_in(x.clone() if self._copies_input else x)
        values[: len(given)] = given
        for run, inputs, results, spent in self._steps:
            result = run(*[values[slot] for slot in inputs])
            if isinstance(result, Tensor):
                values[results[0]] = result
            else:
                for slot, part in zip(results, found(result, Tensor), strict=True):
                    values[slot] = part
            for slot in spent:
                values[slot] = None
        return values[self._output]

    def _add(self, op: Op, kernel: Kernel) -> None:
        inputs = [self._slot(value, folded=True) for value in kernel.folded]
        inputs += [self._slot(value, folded=False) for value in kernel.stacked]
        results = [value.slot for value in op.results]
        self._steps.append(_Step(kernel.run, inputs, results, []))
        if kernel.folded or kernel.folds:
            self._folded.update(results)

    def _slot(self, value: Value, folded: bool) -> int:
        """A slot with the value in that layout. It is converted at each use: it may be written."""
        if (value.slot in self._folded) == folded:
            return value.slot
        convert = fold if folded else partial(unfold, members=self._members)
        self._start.append(None)
        self._steps.append(_Step(convert, [value.slot], [len(self._start) - 1], []))
        return len(self._start) - 1


def is_shared(stacked: InputBatch) -> bool:
    """Whether a stacked tensor or batch is one member's, expanded."""
    first = tensors_in(stacked)[0]
    return len(first) > 1 and first.stride(0) == 0 and not first.requires_grad


def _reusing_memory(trace: Trace) -> Iterator[Op]:
    """The ops, with an activation overwriting its input wherever nothing else can see that."""
    uses = Counter([trace.output.slot, *(value.slot for op in trace.ops for value in op.inputs)])
    spare: set[int] = set()
    for op in trace.ops:
        first = op.inputs[:1]
        owned = any(value.slot in spare and uses[value.slot] == 1 for value in first)
        # A linear layer over sequences returns a view, and autograd copies to write to one.
        view = op.name == "linear" and len(op.results[0].shape) != 2
        if (op.name in _FRESH and not view) or (op.name == "add_" and owned):
            spare.add(op.results[0].slot)
        if (
            owned
            and op.name in _IN_PLACE
            and op.inputs == first
            and first[0].dtype.is_floating_point
        ):
            op = replace(op, func=_IN_PLACE[op.name], args=tuple(first), kwargs={})
        yield op


def _kernel(site: Site) -> Kernel:
    op = site.op
    if op.name in _NEEDS_STRIDES:
        raise Unstackable(f"{op.name} depends on the layout in memory")
    rule = _RULES.get(op.name)
    if rule and (kernel := rule(site)):
        return kernel
    if op.random or op.name in _ONE_BY_ONE or not op.inputs:
        return Kernel(partial(_one_by_one, op, site.generators), op.inputs)
    return Kernel(partial(_mapped, op.name, torch.vmap(partial(_listed, op))), op.inputs)


def _listed(op: Op, *tensors: Tensor) -> list[Tensor]:
    return found(op.call(*tensors), Tensor)


def _mapped(name: str, mapped: Callable[..., Any], *tensors: Tensor) -> Any:
    try:
        return mapped(*tensors)
    except RuntimeError as error:
        raise Unstackable(f"{name} has no batched form here") from error


def _once(op: Op, members: int, *tensors: Tensor) -> list[Tensor]:
    results = _listed(op, *(tensor[0] for tensor in tensors))
    return [result.expand(members, *result.shape) for result in results]


def _one_by_one(op: Op, generators: Sequence[torch.Generator], *tensors: Tensor) -> list[Tensor]:
    results = []
    for member, generator in enumerate(generators):
        with drawing_from(generator):
            results.append(_listed(op, *(tensor[member] for tensor in tensors)))
    return [torch.stack(parts) for parts in zip(*results, strict=True)]
