"""Other ways to make the torch calls that ONNX or ONNX Runtime lacks."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from dubito.nets.trees import find_leaves
from dubito.serving.export.trees import leaves_operator

# π in three parts, of which small multiples are not rounded.
_PI = (3.140625, math.pi - 3.140625, math.sin(math.pi))


class Substitutions(TorchFunctionMode):
    """Within it, each such call is made of operators that a graph can hold."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("generator") is not None:
            # A seeded draw is part of the model, so the graph holds its values.
            with _untraced():
                return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        substitute = _ALWAYS.get(name)
        if args and isinstance(args[0], Tensor) and args[0].dtype == torch.float64:
            substitute = _IN_FLOAT64.get(name, substitute)
        if substitute is None or (result := substitute(*args, **kwargs)) is NotImplemented:
            return func(*args, **kwargs)
        return result


@contextmanager
def _untraced() -> Iterator[None]:
    """What is computed within it becomes a constant of the graph."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return x.clamp(min=0) + (1 + (-(beta * x).abs()).exp()).log() / beta


def _gelu(x: Tensor, **options: Any) -> Tensor:
    return F.gelu(x.float(), **options).double()


def _silu(x: Tensor, inplace: bool = False) -> Tensor:
    """Some releases of ONNX Runtime fuse x·sigmoid(x) into an operator that they lack."""
    return NotImplemented if inplace else x / (1 + (-x).exp())


def _logsumexp(x: Tensor, *args: Any, **options: Any) -> Tensor:
    """With a finite stand-in for minus infinity, which would give NaN."""
    return x.clamp(min=-1e30).logsumexp(*args, **options)


def _asinh(x: Tensor) -> Tensor:
    """In this form infinity stays, and nothing overflows."""
    small, large = x.abs().clamp(max=1), x.abs().maximum(x.new_ones(1))
    return x.sign() * (large.log() + (small + (small**2 + large**-2).sqrt()).log())


def _wave(angle: Tensor, phase: float) -> Tensor:
    """sin(angle + phase·π), with the digits that torch gives near its zeros.

    Trees split on those, telling noon from midnight by 1e-16, and ONNX Runtime's own may differ.
    """
    zero = (angle / math.pi + phase + 0.5).floor()
    for part in _PI:
        angle = angle - (zero - phase) * part
    return angle.sin() * (1 - 2 * (zero - 2 * (zero / 2).floor()))


def _adaptive_pool(axes: int, x: Tensor, output_size: Any) -> Tensor:
    """ONNX has no adaptive pooling, but along each axis that is a matrix."""
    sizes = output_size if isinstance(output_size, Sequence) else [output_size] * axes
    if x.ndim != axes + 2 or all(size == 1 for size in sizes):
        return NotImplemented
    for side, size in zip([int(side) for side in x.shape[2:]], sizes, strict=True):
        with _untraced():
            matrix = F.adaptive_avg_pool1d(torch.eye(side, dtype=x.dtype), int(size or side))
        x = x.permute(0, 1, *range(3, x.ndim), 2) @ matrix
    return x


def _affine_grid(theta: Tensor, size: Sequence[Any], align_corners: bool | None = None) -> Tensor:
    if len(size) != 4:
        return NotImplemented
    shape = [1, *(int(side) for side in size[1:])]
    with _untraced():
        plain = F.affine_grid(torch.eye(2, 3, dtype=theta.dtype)[None], shape, align_corners)
        points = F.pad(plain, (0, 1), value=1)
    return points @ theta.transpose(1, 2)[:, None]


# By the name of the function or the method.
_IN_FLOAT64: dict[str, Callable[..., Tensor]] = {
    "softplus": _softplus,
    "gelu": _gelu,
    "silu": _silu,
    "logsumexp": _logsumexp,
    "sin": partial(_wave, phase=0),
    "cos": partial(_wave, phase=0.5),
}
_ALWAYS: dict[str, Callable[..., Tensor]] = {
    **{f"adaptive_avg_pool{axes}d": partial(_adaptive_pool, axes) for axes in (1, 2, 3)},
    "affine_grid": _affine_grid,
    "asinh": _asinh,
    find_leaves.__name__: leaves_operator,
}
