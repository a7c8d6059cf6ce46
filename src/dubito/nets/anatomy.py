"""Finding out by a trial run where a module's layers sit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture
from dubito.core.seeds import seeded
from dubito.engine.execution import explained
from dubito.engine.runner import Read, in_mode, two_rows

WEIGHTED = (nn.Linear, nn.modules.conv._ConvNd)


@contextmanager
def trial_module(architecture: Architecture, sample: Tensor) -> Iterator[nn.Module]:
    """A throwaway module in evaluation mode, to try on the sample."""
    with seeded(0), explained(sample), torch.inference_mode(False), torch.enable_grad():
        yield in_mode(architecture.build(0), False)


class Layer(NamedTuple):
    """A linear or convolutional layer that a forward calls."""

    name: str
    weight: str
    """The name of its weight, which is another layer's if the two are tied."""
    inputs: int
    """Its input features or channels."""
    first: bool
    """Whether it reads the inputs through no other weights."""


def trainable_layers(architecture: Architecture, sample: Tensor) -> list[Layer]:
    """The layers whose weights training moves, in the order of their first calls."""
    with trial_module(architecture, sample) as module:
        names = {id(p): name for name, p in module.named_parameters() if p.requires_grad}
        found: dict[str, Layer] = {}

        def note(name: str) -> Callable[..., None]:
            def hook(layer: Any, inputs: Any) -> None:
                width = inputs[0].shape[1 - layer.weight.ndim]
                first = not inputs[0].requires_grad
                found.setdefault(name, Layer(name, names[id(layer.weight)], width, first))

            return hook

        for name, layer in module.named_modules():
            if isinstance(layer, WEIGHTED) and id(layer.weight) in names:
                layer.register_forward_pre_hook(note(name))
            if isinstance(layer, (*WEIGHTED, nn.Embedding)):
                layer.requires_grad_()
        module(two_rows(sample).clone())
    return list(found.values())


def final_layers(architecture: Architecture, read: Read, sample: Tensor) -> list[str]:
    """The linear and convolutional layers that reach the output through no other such layer."""
    with trial_module(architecture, sample) as module:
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
