"""All that a step changes, so that a step can be tried and taken back."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain

import torch
from torch import Tensor

from dubito.core.seeds import restoring_global_generators
from dubito.engine.optimizer import FusedOptimizer
from dubito.engine.replay.tape import Unreplayable
from dubito.engine.runner import in_mode, is_frozen, tensors_of
from dubito.engine.stacking.trace import python_state, unchanged
from dubito.engine.step import TrainStep

# How far a replayed step may end from an eager one, as a share of the step. A GPU adds in no fixed
# order, and Adam magnifies that where a gradient is almost 0.
_SLACK = {"losses": 1e-2, "buffers": 2e-2, "optimiser state": 5e-2, "weights": 0.3}

State = dict[str, list[Tensor]]


def state_of(step: TrainStep) -> State:
    """The tensors themselves, by the names in `_SLACK`."""
    return {
        "losses": [step.total],
        "buffers": [buffer for member in step.members for buffer in member.module.buffers()],
        "optimiser state": [tensor for kind in _fused(step).state[:2] for tensor in kind],
        "weights": _fused(step).tensors,
    }


def copy_of(state: State) -> State:
    return {name: [tensor.detach().clone() for tensor in each] for name, each in state.items()}


@contextmanager
def taken_back(step: TrainStep, more: Sequence[Tensor] = ()) -> Iterator[None]:
    """Undo whatever is trained within it."""
    tensors = [*chain(_fused(step).tensors, *_fused(step).state, [step.total], more)]
    values = [tensor.detach().clone() for tensor in tensors]
    generators = [*step.generators, *torch.cuda.default_generators]
    states = [generator.get_state() for generator in generators]
    with restoring_global_generators(), ExitStack() as stack:
        for member in step.members:
            stack.enter_context(unchanged(member.module))
        try:
            yield
        finally:
            for tensor, value in zip(tensors, values, strict=True):
                tensor.data.copy_(value)
                tensor.grad = None
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)


@contextmanager
def leaving_the_host_alone(step: TrainStep) -> Iterator[None]:
    """Refuse a step that changes anything that replay would not."""

    # The step itself would end the mode that validation left.
    modules = [m.module if m.module.training else in_mode(m.module, True) for m in step.members]

    def host() -> list[object]:
        tensors = [t for module in modules for t in tensors_of(module).values() if not is_frozen(t)]
        drawn = None if step.device.type == "cpu" else torch.get_rng_state().tolist()
        return [*map(python_state, modules), [tensor.data_ptr() for tensor in tensors], drawn]

    before = host()
    yield
    if host() != before:
        raise Unreplayable("a step sets attributes or draws from the host's generators")


def check_alike(before: State, replayed: State, eager: State) -> None:
    """Refuse a replayed step that does not end where an eager one does."""
    for name, slack in _SLACK.items():
        gap, move = (_distance(each[name], eager[name]) for each in (replayed, before))
        if not gap <= slack * move:
            raise Unreplayable(f"a replayed step gave other {name} than an eager one")


def _fused(step: TrainStep) -> FusedOptimizer:
    assert isinstance(step.optimizer, FusedOptimizer)  # Any other is an obstacle to replay.
    return step.optimizer


def _distance(these: list[Tensor], those: list[Tensor]) -> float:
    pairs = zip(these, those, strict=True)
    gaps = ((a.detach().double() - b.detach().double()).nan_to_num() for a, b in pairs)
    return float(sum(gap.square().sum() for gap in gaps)) ** 0.5
