"""The frozen parts of a user's module: kept in evaluation mode, and run once for all members."""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dubito.core.tensor_batch import InputBatch
from dubito.engine.runner import Read, in_mode, tensors_of
from dubito.engine.stacking.trace import found, swap, unchanged

# A smaller share of the weights is not worth giving up stacking and the members' own shuffles for.
_LEAST_SHARE = 0.1
_CALLS_KEPT = 4
_LOOK_UPS = (nn.Embedding, nn.EmbeddingBag)


def keep_in_evaluation_mode(part: nn.Module) -> None:
    """From now on, whatever its parents are set to."""
    vars(part)["train"] = partial(_stay_in_evaluation_mode, part)
    part.train()


def _stay_in_evaluation_mode(part: nn.Module, mode: bool = True) -> nn.Module:
    return nn.Module.train(part, False)


def frozen_norms(module: nn.Module) -> list[nn.Module]:
    """The norms whose statistics must stay: those with frozen weights or inside a frozen part, and
    those that the user has set to evaluation mode one by one.
    """
    inside = {layer for _, part in _frozen_parts(module) for layer in part.modules()}
    return [
        layer
        for parent in module.modules()
        for layer in parent.children()
        if isinstance(layer, nn.modules.batchnorm._NormBase) and layer.track_running_stats
        if layer in inside or (parent.training and not layer.training)
    ]


@torch.enable_grad()
def find_trunks(module: nn.Module, read: Read, sample: InputBatch) -> list[str]:
    """The frozen parts that come before anything that trains, if they are much of the module."""
    parts, first = dict(_frozen_parts(module)), dict[str, bool]()
    if not _is_much(list(parts.values()), module) or isinstance(module, torch.jit.ScriptModule):
        return []

    def note(name: str, part: nn.Module, args: Any, kwargs: Any) -> None:
        learned = any(tensor.requires_grad for tensor in found((args, kwargs), Tensor))
        first[name] = first.get(name, True) and not learned

    with ExitStack() as hooks, unchanged(module):
        for name, part in parts.items():
            hook = partial(note, name)
            hooks.enter_context(nn.Module.register_forward_pre_hook(part, hook, with_kwargs=True))
        read(in_mode(module, False)(sample.clone()))
    names = [name for name, is_first in first.items() if is_first]
    return names if _is_much([parts[name] for name in names], module) else []


@torch.no_grad()
def share_trunks(
    modules: Sequence[nn.Module], names: Sequence[str], read: Read, sample: InputBatch
) -> bool:
    """Make each named part run once when the modules get one batch in turn.

    Nothing changes, and the answer is no, if the parts are not the same in every module, or if a
    forward needs more of them than what they return.
    """
    trunks = [[module.get_submodule(name) for module in modules] for name in names]
    if not all(_alike(parts[0], part) for parts in trunks for part in parts[1:]):
        return False

    def run(module: nn.Module, x: InputBatch) -> Tensor:
        with unchanged(module):
            return read(in_mode(module, False)(x.clone()))

    expected = run(modules[-1], sample)
    run(modules[-1], sample[torch.arange(len(sample) + 1) % 2].flip(0))  # So that nothing is left.
    for parts in trunks:
        calls: deque[tuple[Any, Any]] = deque(maxlen=_CALLS_KEPT)
        for part in parts:
            vars(part)["_call_impl"] = partial(_remembered, part._call_impl, calls)
    try:
        run(modules[0], sample)
        if torch.equal(run(modules[-1], sample), expected):
            return True
    except (RuntimeError, LookupError, AttributeError, TypeError, ValueError):
        pass
    for part in (part for parts in trunks for part in parts):
        del vars(part)["_call_impl"]
    return False


def _remembered(call: Callable[..., Any], calls: Any, *args: Any, **kwargs: Any) -> Any:
    """The result of a recent call on equal arguments. It is a copy, which a forward may change."""
    tensors = found((args, kwargs), Tensor)
    if any(tensor.requires_grad for tensor in tensors):
        return call(*args, **kwargs)
    casts = any(torch.is_autocast_enabled(tensor.device.type) for tensor in tensors)
    others = repr((casts, swap((args, kwargs), Tensor, lambda t: (t.shape, t.dtype, t.device))))
    for (earlier_others, earlier), result in calls:
        if others == earlier_others and all(map(torch.equal, tensors, earlier)):
            return copy.deepcopy(result)
    key = others, [tensor.clone() for tensor in tensors]
    result = call(*args, **kwargs)
    if not any(tensor.requires_grad for tensor in found(result, Tensor)):
        calls.append((key, copy.deepcopy(result)))
    return result


def _frozen_parts(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The largest parts that can be called, and that have weights of which none trains."""
    for name, part in module.named_children():
        weights = list(part.parameters())
        callable_ = type(part).forward is not nn.Module.forward
        if weights and callable_ and not any(weight.requires_grad for weight in weights):
            yield prefix + name, part
        else:
            yield from _frozen_parts(part, f"{prefix}{name}.")


def _is_much(parts: Sequence[nn.Module], module: nn.Module) -> bool:
    def size(whole: nn.Module) -> int:
        layers = (layer for layer in whole.modules() if not isinstance(layer, _LOOK_UPS))
        return sum(weight.numel() for layer in layers for weight in layer.parameters(False))

    return sum(map(size, parts)) > _LEAST_SHARE * size(module)


def _alike(first: nn.Module, other: nn.Module) -> bool:
    pairs = zip(tensors_of(first).values(), tensors_of(other).values(), strict=True)
    return all(a.data_ptr() == b.data_ptr() or torch.equal(a, b) for a, b in pairs)
