"""What a model's `forward` must know when it is recorded: for a gradient, or for ONNX export."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import torch

from dubito.core.tensor_batch import InputBatch
from dubito.errors import DubitoError

_EXPORTING = ContextVar("exporting", default=False)
_MAY_ROUND = ContextVar("may round", default=False)


class NoGradient(DubitoError):
    """A model cannot be differentiated with respect to its inputs."""


@contextmanager
def _setting(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def exporting() -> AbstractContextManager[None]:
    """Within it, `forward` is being traced, or run once before that."""
    return _setting(_EXPORTING)


def is_exporting() -> bool:
    return _EXPORTING.get()


def allowing_float32() -> AbstractContextManager[None]:
    """Within it, an export may take float32 for float64, which is slow in ONNX Runtime."""
    return _setting(_MAY_ROUND)


def is_exporting_float32() -> bool:
    return _EXPORTING.get() and _MAY_ROUND.get()


def needs_gradient(x: InputBatch) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def is_recorded(x: InputBatch) -> bool:
    """Whether only plain torch calls will do, with no shortcut that hangs on the rows' values."""
    return is_exporting() or needs_gradient(x)


def chunks_of(x: InputBatch, rows: int) -> Sequence[InputBatch]:
    """So many rows at a time. A graph takes any number of rows, and so all at once."""
    return [x] if is_exporting() else x.split(rows)


def no_gradient(part: str) -> NoGradient:
    """The error for a part of a model that gradients do not pass through."""
    return NoGradient(
        f"fgsm needs the gradient with respect to the inputs, and a part of this model ({part}) "
        "gives none. Leave fgsm out, or use a method made of networks."
    )
