"""Whether bfloat16 would train a network sooner, and as well. The rule times nothing."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from dubito.core.seeds import seeded
from dubito.core.tensor_batch import InputBatch
from dubito.engine.runner import Read, in_mode, two_rows
from dubito.engine.stacking.trace import unchanged

# Narrow convolutions and linear layers gain less than their casts cost: LeNet5 gets slower, and a
# wide MLP no quicker. ResNet-20 has 40 million multiplications a row.
_WIDE, _LEAST_WORK, _LEAST_SHARE = 16, 10**7, 0.8
# Of the largest output. bfloat16 has 8 bits, and the errors of many layers add up.
_MOST_ROUNDING = 0.1


def is_native(device: torch.device) -> bool:
    """Whether this is a CPU with instructions for it. Others emulate it, slowly."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001


@torch.no_grad()
def pays(module: nn.Module, read: Read, sample: InputBatch) -> bool:
    """Whether most of much work is in wide convolutions, and bfloat16 keeps the outputs."""
    sample, work = two_rows(sample[:2]), {True: 0, False: 0}

    def count(layer: Any, inputs: Any, output: Tensor) -> None:
        convolves = isinstance(layer, nn.Conv2d) and min(layer.weight.shape[:2]) >= _WIDE
        work[convolves] += output.numel() * layer.weight[0].numel() // len(sample)

    def outputs() -> Tensor:
        with seeded(0), unchanged(module):
            return read(in_mode(module, False)(sample.clone())).float()

    with ExitStack() as hooks:
        for layer in module.modules():
            if isinstance(layer, nn.modules.conv._ConvNd | nn.Linear):
                hooks.enter_context(layer.register_forward_hook(count))
        exact = outputs()
    if work[True] < max(_LEAST_WORK, _LEAST_SHARE * sum(work.values())):
        return False
    try:
        with torch.autocast("cpu", torch.bfloat16):
            rounded = outputs()
    except (RuntimeError, TypeError):  # Some call lacks a form for it.
        return False
    return bool((rounded - exact).abs().max() <= _MOST_ROUNDING * exact.abs().max())
