"""Trained networks: what the loop returns, and what most methods build on."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from dubito.core.answers import answers_from, mixed
from dubito.core.architecture import Architecture
from dubito.core.fitted import Fitted, Run
from dubito.core.seeds import derive
from dubito.engine import heap
from dubito.engine.execution import SAMPLE_ROWS, explained, plan_execution
from dubito.engine.runner import (
    ChainedRunners,
    copy_tensors,
    in_mode,
    is_number,
    set_tensors,
    tensors_of,
    two_rows,
)
from dubito.errors import DubitoError, listed
from dubito.likelihoods.base import Likelihood
from dubito.likelihoods.prediction import Prediction
from dubito.storage.memory import AllocationLimit
from dubito.storage.records import UNSTORED

_SLACK = 2**20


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

    @classmethod
    def as_built(
        cls, architecture: Architecture, likelihood: Likelihood, seeds: tuple[int, ...]
    ) -> Networks:
        """Members that were trained elsewhere, with the weights that they come with."""
        weights = tuple(copy_tensors(architecture.build(seed)) for seed in seeds)
        run = Run("loop", "the modules were trained elsewhere", {})
        return cls(architecture, likelihood, seeds, weights, run, stackable=False)

    @property
    def members(self) -> int:
        return len(self.seeds)

    @property
    def is_trainable(self) -> bool:
        """Whether any weight is free to learn, as those of dropout passes are not."""
        return any(p.requires_grad for p in self.architecture.build(self.seeds[0]).parameters())

    def member(self, index: int) -> Networks:
        """One of the members alone."""
        return replace(self, seeds=(self.seeds[index],), weights=(self.weights[index],))

    def predict(self, x: Tensor) -> Prediction:
        return self.likelihood.predict(self.outputs(x))

    @torch.inference_mode(False)
    def outputs(self, x: Tensor) -> Tensor:
        """(members, rows, width), on the CPU."""
        x = self.widened(x)
        if x.device not in self.cache:
            self.cache[x.device] = _Predictor(self, x[:SAMPLE_ROWS])
        with explained(x):
            outputs = self.cache[x.device](x)
        if not outputs.amax(-1).isfinite().all():
            raise DubitoError(
                "The network's output is NaN or infinite for some rows. Check them for values "
                "far beyond those that it was trained on."
            )
        return outputs

    def answers(self, x: Tensor) -> Tensor:
        return mixed(self.member_answers(x))

    def member_answers(self, x: Tensor) -> Tensor:
        """As `answers`, for each member alone."""
        if (key := ("modules", x.device)) not in self.cache:
            self.cache[key] = [module.requires_grad_(False) for module in self.modules(x.device)]
        rows, read = two_rows(self.widened(x)), self.likelihood.read
        outputs = torch.stack([read(module(rows.clone())) for module in self.cache[key]])
        return answers_from(outputs[:, : len(x)], self.likelihood)

    def widened(self, x: Tensor) -> Tensor:
        """Inputs in the type that `modules` on their device take."""
        return x.to(dtype=self._dtype(x.device))

    def modules(self, device: torch.device) -> list[nn.Module]:
        """New modules that hold the members' weights, in evaluation mode, to predict with."""
        dtype, modules = self._dtype(device), []
        distinct = {
            id(t): t for weights in self.weights for n, t in weights.items() if not is_number(n)
        }
        moved = {
            key: t.to(device, dtype if t.is_floating_point() else None)
            for key, t in distinct.items()
        }
        for seed, stored in zip(self.seeds, self.weights, strict=True):
            module = self.architecture.build(seed).to(device, dtype)
            names = {name for name in stored if not is_number(name)}
            wrong = sorted(names ^ tensors_of(module).keys()) or [
                name for name, p in module.named_parameters() if p.shape != stored[name].shape
            ]
            if wrong:
                raise DubitoError(
                    f"The network does not match the saved weights at {listed(wrong)}. "
                    "Pass the same net= that the model was trained with."
                )
            set_tensors(module, {name: moved.get(id(t), t) for name, t in stored.items()})
            modules.append(in_mode(module, False))
        return modules

    def _dtype(self, device: torch.device) -> torch.dtype | None:
        return self.architecture.prediction_dtype if device.type == "cpu" else None

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        networks = cls(**stored)
        if supplied.get("net") is None and supplied.get("gate") is None:
            # Here the file alone says how large the network is.
            with AllocationLimit(_SLACK + 4 * sum(t.numel() for t in networks.weights[0].values())):
                networks.architecture.build(networks.seeds[0])
        # A wrong net= fails here, not at the first prediction.
        networks.member(0).modules(torch.device("cpu"))
        return networks


def share_equal(members: Sequence[Mapping[str, Tensor]]) -> tuple[dict[str, Tensor], ...]:
    """Move members' tensors to the CPU, keeping one copy of those that equal the first member's."""
    first = {name: tensor.cpu() for name, tensor in members[0].items()}

    def shared(name: str, tensor: Tensor) -> Tensor:
        return first[name] if name in first and torch.equal(first[name], tensor) else tensor

    return tuple({name: shared(name, t.cpu()) for name, t in each.items()} for each in members)


class _Predictor:
    """The members on one device, ready to run."""

    def __init__(self, networks: Networks, sample: Tensor) -> None:
        self.seeds, read = networks.seeds, networks.likelihood.read
        modules = networks.modules(sample.device)
        # A fixed number of rows makes the path the same whatever is predicted first.
        sample = sample[torch.arange(SAMPLE_ROWS) % len(sample)]
        self.generators = [torch.Generator(sample.device) for _ in modules]
        execution = plan_execution(modules, read, sample, "auto" if networks.stackable else "loop")
        self.runner, self.chunk = (
            ChainedRunners(execution.runners(modules, read, self.generators)),
            execution.chunk,
        )
        self.lock = threading.Lock()

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        with self.lock, heap.retained() if len(x) > 4 * self.chunk else nullcontext():
            for seed, generator in zip(self.seeds, self.generators, strict=True):
                generator.manual_seed(derive(seed, "prediction"))
            parts = x.expand(len(self.seeds), *x.shape).split(self.chunk, 1)
            return torch.cat([self.runner(part, training=False) for part in parts], 1).cpu()
