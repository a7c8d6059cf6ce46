"""Finding out what a trained module takes and returns, with no data to try it on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dubito.core.seeds import seeded
from dubito.engine.runner import in_mode
from dubito.nets.anatomy import WEIGHTED
from dubito.nets.user.module import FORWARD_ERRORS, UserModule, returned_tensors
from dubito.process import ignoring_warnings

_SIDES = (28, 32, 8, 16, 64, 224)


class Probe(NamedTuple):
    dtype: str
    sample: Tensor | None
    """Rows that it accepted, if any guess was right."""
    width: int
    """How many numbers it returns for a row; without a sample, its last layer's width, or 0."""
    parts: Sequence[Tensor] = ()
    """What it returned for the sample."""
    axes: int = 0
    """2 if it answers for each pixel, and 1 for each token."""


@torch.no_grad()
def probe(architecture: UserModule) -> Probe:
    """Try inputs that would suit the module's first layer."""
    module = in_mode(architecture.build(0), False)
    kinds = (*WEIGHTED, nn.Embedding, nn.EmbeddingBag, nn.RNNBase)
    layers: list[Any] = [layer for layer in module.modules() if isinstance(layer, kinds)]
    floats = (p.dtype for p in module.parameters() if p.is_floating_point())
    indexed = layers and isinstance(layers[0], nn.Embedding | nn.EmbeddingBag)
    dtype = torch.int64 if indexed else next(floats, torch.float32)
    name = str(dtype).removeprefix("torch.")
    for shape in _shapes(layers[0]) if layers else ():
        # Three rows, so that a forward which folds them into two columns does not pass.
        sample = torch.zeros(3, *shape, dtype=dtype)
        with suppress(*FORWARD_ERRORS), seeded(0), ignoring_warnings():
            parts = returned_tensors(module(sample.clone()))
            if all(len(part) == 3 and part.ndim <= 2 for part in parts):
                return Probe(name, sample, sum(part[0].numel() for part in parts), parts)
            convolves = hasattr(layers[0], "in_channels")
            if axes := _dense_axes(sample, parts, 2 if convolves else 1):
                width_axis = 1 if convolves else 2
                width = sum(p.shape[width_axis] if p.ndim > axes + 1 else 1 for p in parts)
                return Probe(name, sample, width, parts, axes)
    last = layers[-1] if layers else None
    return Probe(name, None, getattr(last, "out_features", getattr(last, "out_channels", 0)))


def _dense_axes(sample: Tensor, parts: Sequence[Tensor], tokens: int) -> int:
    """Whether it returned something for each pixel or token, and along how many axes.

    `tokens` is the axis that a sequence would have those on.
    """
    if any(len(part) != 3 for part in parts):
        return 0
    if sample.ndim == 4:
        return 2 * all(part.ndim in (3, 4) and part.shape[-1] > 1 for part in parts)
    return int(all(part.ndim == 3 and part.shape[tokens] == sample.shape[tokens] for part in parts))


def _shapes(layer: Any) -> Iterator[tuple[int, ...]]:
    if hasattr(layer, "in_channels"):
        axes = len(layer.kernel_size)
        yield from ((layer.in_channels, *[side] * axes) for side in _SIDES if side**axes < 2**17)
    elif width := getattr(layer, "in_features", getattr(layer, "input_size", 0)):
        yield from [(width,), (8, width)]
    else:
        yield (8,)
