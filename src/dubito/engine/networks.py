"""Trained networks: what the loop returns, and what most methods build on."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture
from dubito.core.fitted import Fitted, Run
from dubito.core.recording import is_exporting, is_recorded
from dubito.core.tensor_batch import InputBatch
from dubito.engine.inference import FrozenMember, StackedMembers, checked_outputs, make_traceable
from dubito.engine.runner import Read, copy_tensors, in_mode, is_number, set_tensors, tensors_of
from dubito.engine.trunk import own_tensors, run_sharing
from dubito.errors import DubitoError, listed
from dubito.storage.memory import AllocationLimit
from dubito.storage.records import OPTIONAL, UNSTORED
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood

_SLACK = 2**20


class OfNetworks(Fitted):
    """A model whose members are plain networks, however it stores them."""

    @property
    @abstractmethod
    def networks(self) -> Networks:
        """The members."""

    @abstractmethod
    def with_statistics(self, each: Sequence[Mapping[str, Tensor]]) -> Self:
        """With these running means and variances for each member's norms."""


@dataclass(frozen=True, eq=False, repr=False)
class Networks(OfNetworks, kind="networks", holds_rows=False):
    """Equally weighted members of one architecture. Their tensors stay on the CPU."""

    architecture: Architecture
    likelihood: Likelihood
    seeds: tuple[int, ...]
    weights: tuple[dict[str, Tensor], ...]
    run: Run
    stackable: bool = True
    collected: tuple[dict[str, Tensor], ...] = field(default=(), metadata=UNSTORED)
    """Each member's collector memory, for the method that asked for it."""
    trunk: tuple[str, ...] | None = field(default=None, metadata=OPTIONAL)
    """The tensors that all members begin with, whose calls are then made once."""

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
        return len(self.seeds) * self.likelihood.components

    @property
    def passes(self) -> int:
        return len(self.seeds)

    @property
    def networks(self) -> Networks:
        return self

    def with_statistics(self, each: Sequence[Mapping[str, Tensor]]) -> Self:
        weights = [{**old, **new} for old, new in zip(self.weights, each, strict=True)]
        return replace(self, weights=tuple(weights))

    def member(self, index: int) -> Networks:
        """One of the members alone."""
        return replace(self, seeds=(self.seeds[index],), weights=(self.weights[index],))

    def first(self, count: int) -> Networks:
        """The first few members alone."""
        return replace(self, seeds=self.seeds[:count], weights=self.weights[:count])

    def forward(self, x: InputBatch) -> Distribution:
        return self.likelihood.distribution(self.outputs(x))

    def outputs(self, x: InputBatch) -> Tensor:
        """(members, rows, width), on the CPU."""
        x = self.widened(x)
        if is_recorded(x):
            members = self.frozen(x.device)
            if self.trunk:
                return run_sharing(members, own_tensors(members[0].module, self.trunk), x).cpu()
            return torch.stack([member(x) for member in members]).cpu()
        with torch.inference_mode(False):
            if x.device not in self._stacks:
                self._stacks[x.device] = self.stacked(x, self.likelihood.read)
            return checked_outputs(self._stacks[x.device](x))

    def stacked(self, sample: InputBatch, read: Read) -> StackedMembers:
        """The members, newly made ready for `widened` inputs like these."""
        modules, shared = self.modules(sample.device), self.architecture.may_share_frozen
        return StackedMembers(modules, self.seeds, read, sample, self.stackable, shared, self.trunk)

    @torch.inference_mode(False)
    def frozen(self, device: torch.device) -> list[FrozenMember]:
        """The members one by one, for `widened` inputs. They are made once."""
        if (key := (device, is_exporting())) not in self._frozen:
            modules, read = self.modules(device), self.likelihood.read
            members = [FrozenMember(m, read, self.architecture.keeps_row_axis) for m in modules]
            if is_exporting():
                make_traceable(modules)
            self._frozen[key] = members
        return self._frozen[key]

    @cached_property
    def trained_names(self) -> tuple[str, ...]:
        """The parameters that training moves. Dropout passes have none."""
        parameters = self.architecture.build(self.seeds[0]).named_parameters()
        return tuple(name for name, parameter in parameters if parameter.requires_grad)

    @cached_property
    def _stacks(self) -> dict[torch.device, StackedMembers]:
        return {}

    @cached_property
    def _frozen(self) -> dict[tuple[torch.device, bool], list[FrozenMember]]:
        return {}

    def widened(self, x: InputBatch) -> InputBatch:
        """Inputs in the type that `modules` on their device take."""
        dtype = self._dtype(x.device)
        return x if dtype is None else x.to(dtype)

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
