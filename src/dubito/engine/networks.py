"""Trained networks: what the loop returns, and what most methods build on."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture
from dubito.core.fitted import Fitted, Run
from dubito.core.likelihood import Likelihood
from dubito.core.prediction import Prediction
from dubito.core.records import UNSTORED
from dubito.core.seeds import derive
from dubito.engine import heap
from dubito.engine.path import SAMPLE_ROWS, choose_path, explained
from dubito.engine.runner import Chain, set_tensors, tensors_of
from dubito.errors import DubitoError, listed


@dataclass(frozen=True, eq=False, repr=False)
class Networks(Fitted, kind="networks"):
    """Equally weighted members of one architecture. Their tensors stay on the CPU."""

    architecture: Architecture
    likelihood: Likelihood
    seeds: tuple[int, ...]
    weights: tuple[dict[str, Tensor], ...]
    run: Run
    stackable: bool = True
    collected: tuple[dict[str, Tensor], ...] = field(default=(), metadata=UNSTORED)
    """Each member's collector memory, for the method that asked for it."""

    def predict(self, x: Tensor) -> Prediction:
        return self.likelihood.predict(self.outputs(x))

    @torch.inference_mode(False)
    def outputs(self, x: Tensor) -> Tensor:
        """(members, rows, width), on the CPU."""
        dtype = self.architecture.prediction_dtype if x.device.type == "cpu" else None
        x = x if dtype is None else x.to(dtype)
        if x.device not in self._predictors:
            self._predictors[x.device] = _Predictor(self, x[:SAMPLE_ROWS], dtype)
        with explained(x):
            outputs = self._predictors[x.device](x)
        if not outputs.amax(-1).isfinite().all():
            raise DubitoError(
                "The network's output is NaN or infinite for some rows. Check them for values "
                "far beyond those that it was trained on."
            )
        return outputs

    def module(self, index: int) -> nn.Module:
        """A new module that holds one member's weights, in evaluation mode."""
        module = self.architecture.build(self.seeds[index])
        stored, built = self.weights[index], tensors_of(module)
        wrong = sorted(stored.keys() ^ built.keys()) or [
            name for name, tensor in module.named_parameters() if tensor.shape != stored[name].shape
        ]
        if wrong:
            raise DubitoError(
                f"The network does not match the saved weights at {listed(wrong)}. "
                "Pass the same net= that the model was trained with."
            )
        set_tensors(module, stored)
        return module.eval()

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        networks = cls(**stored)
        networks.module(0)  # A wrong net= fails here, not at the first prediction.
        return networks

    @cached_property
    def _predictors(self) -> dict[torch.device, _Predictor]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictors"}


def share_equal(members: Sequence[Mapping[str, Tensor]]) -> tuple[dict[str, Tensor], ...]:
    """Move members' tensors to the CPU, keeping one copy of those that equal the first member's."""
    first = {name: tensor.cpu() for name, tensor in members[0].items()}

    def shared(name: str, tensor: Tensor) -> Tensor:
        return first[name] if name in first and torch.equal(first[name], tensor) else tensor

    return tuple({name: shared(name, t.cpu()) for name, t in each.items()} for each in members)


class _Predictor:
    """The members on one device, ready to run."""

    def __init__(self, networks: Networks, sample: Tensor, dtype: torch.dtype | None) -> None:
        self.seeds, read = networks.seeds, networks.likelihood.read
        modules = [networks.module(i).to(sample.device, dtype) for i in range(len(self.seeds))]
        # A fixed number of rows makes the path the same whatever is predicted first.
        sample = sample[torch.arange(SAMPLE_ROWS) % len(sample)]
        self.generators = [torch.Generator(sample.device) for _ in modules]
        path = choose_path(modules, read, sample, "auto" if networks.stackable else "loop")
        self.runner, self.chunk = Chain(path.runners(modules, read, self.generators)), path.chunk
        self.lock = threading.Lock()

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        with self.lock, heap.retained() if len(x) > 4 * self.chunk else nullcontext():
            for seed, generator in zip(self.seeds, self.generators, strict=True):
                generator.manual_seed(derive(seed, "prediction"))
            parts = x.expand(len(self.seeds), *x.shape).split(self.chunk, 1)
            return torch.cat([self.runner(part, training=False) for part in parts], 1).cpu()
