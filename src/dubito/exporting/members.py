"""Trained networks, made ready to be traced."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Wrapper
from dubito.engine.networks import Networks
from dubito.errors import DubitoError
from dubito.nets.built_in import BuiltIn
from dubito.nets.reweighted import Reweighted

# In float64 ONNX Runtime has no error function, and some releases fuse x·sigmoid(x) into an
# operator that they lack.
_IN_FLOAT64: dict[type, Callable[[Tensor], Tensor]] = {
    nn.GELU: lambda x: F.gelu(x.float()).double(),
    nn.SiLU: lambda x: x / (1 + (-x).exp()),
}


class Members:
    """The modules of some networks. A trace takes their weights for constants."""

    def __init__(self, networks: Networks) -> None:
        self.networks, self.modules = networks, networks.modules(torch.device("cpu"))
        architecture = networks.architecture
        while isinstance(architecture, Wrapper):
            architecture = architecture.base
        self.built_in = isinstance(architecture, BuiltIn)
        layers = [layer for module in self.modules for layer in module.modules()]
        if any(isinstance(layer, torch.jit.ScriptModule) for layer in layers):
            raise DubitoError("A scripted module cannot be exported. Give it unscripted.")
        shared: dict[Any, Tensor] = {}
        for layer in layers:
            layer.requires_grad_(False)
            if isinstance(layer, Reweighted):
                _settle(layer)
            elif networks.architecture.prediction_dtype and type(layer) in _IN_FLOAT64:
                layer.forward = _IN_FLOAT64[type(layer)]
            # Dropout passes share memory, but a trace knows a tensor by its identity.
            for name, p in list(layer.named_parameters(recurse=False)):
                setattr(layer, name, shared.setdefault((p.data_ptr(), p.shape, p.stride()), p))

    def outputs(self, x: Tensor) -> Tensor:
        """As `Networks.outputs`."""
        return torch.stack([self._run(module, x) for module in self.modules])

    def watched(self, names: Sequence[str], x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """What goes in and out of each named layer of the first member, at its first call."""
        module, calls = self.modules[0], dict[str, tuple[Tensor, Tensor]]()

        def note(name: str) -> Callable[..., None]:
            def hook(layer: nn.Module, inputs: Any, output: Tensor) -> None:
                calls.setdefault(name, (self._trimmed(inputs[0], x), self._trimmed(output, x)))

            return hook

        with ExitStack() as hooks:
            for name in names:
                hooks.enter_context(module.get_submodule(name).register_forward_hook(note(name)))
            self._run(module, x)
        return (calls[name] for name in names)

    def _run(self, module: nn.Module, x: Tensor) -> Tensor:
        x = self.networks.widened(x)
        # A user's `squeeze()` would drop the axis of a single row, so there is always a spare.
        rows = x if self.built_in else torch.cat([x, x[:1]])
        return self._trimmed(self.networks.likelihood.read(module(rows)), x)

    def _trimmed(self, values: Tensor, x: Tensor) -> Tensor:
        """A copy without the spare row."""
        # Unlike a slice, this tells torch that the number of rows is free, where it has lost track.
        return values.clone() if self.built_in else values[torch.arange(x.shape[0])]


def _settle(layer: Reweighted) -> None:
    """Work its weights out once, since `functional_call` cannot be traced."""
    for index, weight in enumerate(layer.originals()):
        weight.data = layer.changed(index, weight)
    layer.forward = layer.net.__call__  # type: ignore[method-assign]
