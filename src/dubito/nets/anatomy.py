"""Finding out by a trial run where a module's layers sit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture
from dubito.core.seeds import seeded
from dubito.engine.path import explained
from dubito.engine.runner import Read, in_mode, two_rows

WEIGHTED = (nn.Linear, nn.modules.conv._ConvNd)


@contextmanager
def specimen(architecture: Architecture, sample: Tensor) -> Iterator[nn.Module]:
    """A throwaway module in evaluation mode, to try on the sample."""
    with seeded(0), explained(sample), torch.inference_mode(False), torch.enable_grad():
        yield in_mode(architecture.build(0), False)


def final_layers(architecture: Architecture, read: Read, sample: Tensor) -> list[str]:
    """The linear and convolutional layers that reach the output through no other such layer."""
    with specimen(architecture, sample) as module:
        ends: list[tuple[str, Tensor]] = []

        def cut(name: str) -> Callable[..., Tensor]:
            def hook(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
                ends.append((name, output.detach().requires_grad_()))
                return ends[-1][1].clone()

            return hook

        for name, layer in module.named_modules():
            if isinstance(layer, WEIGHTED):
                layer.register_forward_hook(cut(name))
        outputs = read(module(two_rows(sample).clone()))
        if outputs.requires_grad:
            outputs.sum().backward()
    return list(dict.fromkeys(name for name, end in ends if end.grad is not None))
