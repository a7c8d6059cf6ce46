"""Running any module on weights that are worked out from its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture, Wrapper, weights_under
from dubito.engine.inference import Foldable
from dubito.engine.networks import Networks
from dubito.errors import DubitoError


def matrices(architecture: Architecture, who: str) -> tuple[str, ...]:
    """The names of the trainable matrices, kernels and embeddings, but not biases or norms."""
    weights = architecture.build(0).named_parameters()
    if names := tuple(name for name, p in weights if p.requires_grad and p.ndim > 1):
        return names
    raise DubitoError(
        f"{who} works on weight matrices, and the network has none to train. Unfreeze a layer."
    )


class Reweighted(Foldable):
    """Runs `net` with each of the named weights passed through `changed`."""

    def __init__(self, net: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.net, self.names = net, tuple(names)

    def originals(self) -> list[nn.Parameter]:
        """The named weights as `net` holds them."""
        return [self.net.get_parameter(name) for name in self.names]

    def changed(self, index: int, weight: Tensor) -> Tensor:
        """What to use in place of the weight at this position in `names`."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Any:
        weights = [self.changed(index, weight) for index, weight in enumerate(self.originals())]
        return torch.func.functional_call(self.net, dict(zip(self.names, weights, strict=True)), x)

    def fold(self) -> None:
        for index, weight in enumerate(self.originals()):
            weight.data = self.changed(index, weight)
        self.forward = self.net.__call__  # type: ignore[method-assign]


def unwrapped(networks: Networks) -> list[Networks]:
    """Each of some `Reweighted` members alone, as the plain network inside."""
    assert isinstance(networks.architecture, Wrapper)
    plain = (weights_under("net.", weights) for weights in networks.weights)
    inner = replace(networks, architecture=networks.architecture.base, weights=tuple(plain))
    return [inner.member(index) for index in range(inner.members)]
