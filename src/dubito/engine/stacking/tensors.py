"""Rules for calls without weights. `torch.vmap` could do these too, but at twice the overhead."""

from functools import partial

import torch
from torch import Tensor

from dubito.engine.stacking.kernels import Kernel, Rule, Site
from dubito.engine.stacking.trace import Value, found

_POINTWISE = (
    "relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign hardtanh hardswish "
    "hardsigmoid log_sigmoid tanh sigmoid exp expm1 log log1p sqrt rsqrt square abs neg sign sin "
    "cos erf reciprocal clamp clamp_min clamp_max pow add sub mul div true_divide maximum minimum "
    "masked_fill detach clone float double long to eq ne lt le gt ge"
).split()
_OPERATORS = "add sub mul truediv div pow and or".split()
_DROPOUTS = ("dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")


def pointwise(site: Site) -> Kernel | None:
    op = site.op
    inputs = op.inputs
    if op.random or "out" in op.kwargs or found((op.args, op.kwargs), torch.memory_format):
        return None
    alone = len(inputs) == 1 and op.args[:1] == (inputs[0],)
    # A common case, and the one where rebuilding the arguments would cost more than the call.
    func, rest, kwargs = op.func, op.args[1:], op.kwargs
    run = (lambda x: func(x, *rest, **kwargs)) if alone else op.call
    if all(value.shape == inputs[0].shape for value in inputs):
        folded = inputs[0].slot in site.folded
        return Kernel(run, folded=inputs) if folded else Kernel(run, inputs)
    # A tensor without axes is promoted differently from one that has the members' axis.
    if any(not value.shape and value.dtype != op.results[0].dtype for value in inputs):
        return None
    axes = max(len(value.shape) for value in inputs)
    if op.name == "to" or axes != len(op.results[0].shape):
        return None
    places = [(slice(None), *[None] * (axes - len(value.shape))) for value in inputs]
    return Kernel(
        lambda *tensors: run(*(x[place] for x, place in zip(tensors, places, strict=True))), inputs
    )


def reshape(site: Site) -> Kernel | None:
    x, (result,) = site.op.inputs[0], site.op.results
    if result.dtype != x.dtype:
        # A view as another type, for which vmap has no rule in older versions of torch.
        fresh = partial(Tensor.clone, memory_format=torch.contiguous_format)
        return Kernel(lambda x: fresh(x).view(result.dtype), [x]) if x.shape else None
    # Never `view`: a stacked tensor's strides are not the ones that the forward expects.
    shape = (site.members, *result.shape)
    return Kernel(lambda x: x.reshape(shape), [x])


def contiguous(site: Site) -> Kernel:
    x = site.op.inputs[0]
    return Kernel(lambda x: x, folded=[x]) if x.slot in site.folded else Kernel(lambda x: x, [x])


def index(site: Site) -> Kernel | None:
    x, place = site.op.args
    place = place if isinstance(place, tuple) else (place,)
    basic = all(part in (None, ...) or type(part) in (int, slice) for part in place)
    if not basic or len(site.op.inputs) > 1:
        return None
    whole = slice(None)
    if x.slot in site.folded and place[:2] == (whole, whole):
        return Kernel(lambda x: x[place], folded=[x])
    return Kernel(lambda x: x[(whole, *place)], [x])


def along_axis(site: Site) -> Kernel | None:
    """Calls that begin (tensors, dim)."""
    op = site.op
    if not op.args or "out" in op.kwargs or "axis" in op.kwargs:
        return None
    first, dim = site.arguments("input", "dim")
    dims = dim if isinstance(dim, tuple | list) else [dim]
    if not dims or not all(type(d) is int for d in dims) or not all(v.shape for v in op.inputs):
        return None
    shifted = [d + (d >= 0) for d in dims]
    moved = shifted if isinstance(dim, tuple | list) else shifted[0]
    func, rest = op.func, op.args[2:]
    kwargs = {key: value for key, value in op.kwargs.items() if key != "dim"}

    def run(*tensors: Tensor) -> Tensor:
        return func(tensors[0] if isinstance(first, Value) else tensors, moved, *rest, **kwargs)

    return Kernel(run, op.inputs)


RULES: dict[str, Rule] = {
    **{f"{name}{suffix}": pointwise for name in _POINTWISE for suffix in ("", "_")},
    **{f"__{prefix}{name}__": pointwise for name in _OPERATORS for prefix in ("", "r", "i")},
    **dict.fromkeys(("__eq__", "__invert__", *_DROPOUTS), pointwise),
    **dict.fromkeys(
        "view reshape flatten unflatten squeeze unsqueeze view_as reshape_as".split(), reshape
    ),
    "contiguous": contiguous,
    "__getitem__": index,
    **dict.fromkeys(
        "cat concat stack unbind softmax log_softmax sum mean amax amin logsumexp".split(),
        along_axis,
    ),
}
