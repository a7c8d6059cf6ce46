"""A network's outputs as a linear function of some of its weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Architecture
from dubito.core.recording import is_exporting
from dubito.core.tensor_batch import InputBatch, TensorBatch
from dubito.engine.devices import without_cudnn
from dubito.engine.inference import FrozenMember
from dubito.engine.runner import two_rows
from dubito.errors import DubitoError
from dubito.nets.anatomy import final_layers, trial_module
from dubito.storage.records import Record
from dubito.uncertainty.likelihoods.base import Likelihood

_JACOBIAN_VALUES = 2**22


class LinearisedBatch(NamedTuple):
    """Some rows, in float64 on the CPU. The weights move the outputs at `places` only.

    `jacobian` is (rows, features) for a last layer, whose weights are (places, features), and
    otherwise the whole Jacobian, (rows, places, weights).
    """

    outputs: Tensor
    jacobian: Tensor
    places: slice
    weight: Tensor | None = None
    """(rows, 1): how many rows each counts for, in training."""

    def moved(self, offsets: Tensor) -> Tensor:
        """(draws, rows, width): the outputs with each of these offsets added to the weights."""
        equation = "nd,skd->snk" if self.jacobian.ndim == 2 else "nkp,sp->snk"
        return self.outputs + self.placed(torch.einsum(equation, self.jacobian, offsets))

    def placed(self, values: Tensor) -> Tensor:
        """Values at `places`, padded with zeros to the outputs' width."""
        return F.pad(values, (self.places.start, int(self.outputs.shape[1]) - self.places.stop))


class Linearisation(Record, ABC):
    """A choice of weights."""

    @abstractmethod
    def at(
        self, member: FrozenMember, likelihood: Likelihood, x: InputBatch
    ) -> Iterator[LinearisedBatch]:
        """The outputs and their Jacobian, a few rows at a time."""

    @abstractmethod
    def squared_norm(self, member: FrozenMember) -> float:
        """Of the chosen weights."""


@dataclass(frozen=True)
class LastLayer(Linearisation, kind="last-layer", holds_rows=False):
    """`count` units of a linear layer from `unit` on, which are the outputs from `place` on."""

    layer: str
    unit: int
    place: int
    count: int
    size: int
    """How many weights that makes."""

    @classmethod
    def find(cls, architecture: Architecture, likelihood: Likelihood, sample: Tensor) -> LastLayer:
        """The layer that gives the logits or the mean, found by comparing values."""
        for name in final_layers(architecture, likelihood.read, sample):
            with trial_module(architecture, sample) as module, torch.no_grad():
                layer = module.get_submodule(name)
                if not isinstance(layer, nn.Linear):
                    continue
                # A layer that starts at zero would match anything. A frozen one shares its memory.
                layer.weight.data = torch.randn_like(layer.weight)
                outputs, watched = FrozenMember(module, likelihood.read).watch([name], sample)
            calls = watched.get(name, [])
            if len(calls) != 1 or calls[0][1].shape != (len(sample), layer.out_features):
                continue
            units, wanted = calls[0][1], likelihood.expected(outputs)
            # All of the logits, the one logit of two classes, or the mean among other units.
            for place, count in dict.fromkeys([(0, wanted.shape[1]), (wanted.shape[1] - 1, 1)]):
                for unit in range(layer.out_features - count + 1):
                    found = likelihood.expected(F.pad(units[:, unit : unit + count], (place, 0)))
                    if torch.allclose(found, wanted, atol=1e-5):
                        size = count * (layer.in_features + (layer.bias is not None))
                        return cls(name, unit, place, count, size)
        raise DubitoError(
            "laplace found no nn.Linear layer whose output is the network's logits or mean. "
            "End the network with one, or use structure=all-diagonal."
        )

    def at(
        self, member: FrozenMember, likelihood: Likelihood, x: InputBatch
    ) -> Iterator[LinearisedBatch]:
        outputs, calls = member.watch([self.layer], x)
        ((features, units),) = calls[self.layer]
        places = slice(self.place, self.place + self.count)
        # The probit depends on the logits' offset, which a final log-softmax would have changed.
        logits = F.pad(units[:, self.unit : self.unit + self.count], (self.place, 0))
        if places.stop < outputs.shape[1]:
            logits = torch.cat([logits, outputs[:, places.stop :]], 1)
        if member.module.get_submodule(self.layer).bias is not None:
            features = F.pad(features, (0, 1), value=1)
        yield LinearisedBatch(logits.cpu().double(), features.cpu().double(), places)

    def squared_norm(self, member: FrozenMember) -> float:
        weights = member.module.get_submodule(self.layer).parameters()
        return sum(float(w.detach()[self.unit :][: self.count].square().sum()) for w in weights)


@dataclass(frozen=True)
class AllWeights(Linearisation, kind="all-weights", holds_rows=False):
    """Every weight that was trained."""

    def at(
        self, member: FrozenMember, likelihood: Likelihood, x: InputBatch
    ) -> Iterator[LinearisedBatch]:
        if is_exporting():
            raise DubitoError(
                "laplace(structure=all-diagonal) takes the network's gradient for every row, which "
                "ONNX cannot. Use a structure over the last layer, such as laplace(structure=auto)."
            )
        module, weights = member.module, member.trained

        def run(weights: dict[str, Tensor], row: Any) -> Tensor:
            row = TensorBatch(row, torch.Size()) if isinstance(row, dict) else row
            returned = torch.func.functional_call(module, weights, (two_rows(row[None]),))
            return likelihood.read(returned)[0]

        def one_by_one(row: Tensor) -> tuple[Tensor, ...]:
            def flat(*values: Tensor) -> Tensor:
                return run(dict(zip(weights, values, strict=True)), row)[places]

            return torch.autograd.functional.jacobian(flat, tuple(weights.values()))

        # The input's gradient passes through the outputs, and the Jacobian is held constant.
        outputs = member(x)
        places = slice(0, likelihood.expected(outputs).shape[1])
        batched = torch.vmap(torch.func.jacrev(lambda w, row: run(w, row)[places]), (None, 0))
        size = max(_JACOBIAN_VALUES // (places.stop * sum(map(torch.numel, weights.values()))), 1)
        for rows, centre in zip(x.detach().split(size), outputs.split(size), strict=True):
            try:
                with member.lock:
                    jacobian = list(batched(weights, getattr(rows, "entries", rows)).values())
            except RuntimeError:  # An LSTM, a branch on values and the like.
                with without_cudnn(x.device), member.lock:
                    jacobian = [*map(torch.stack, zip(*map(one_by_one, rows), strict=True))]
            flat = torch.cat([part.reshape(len(rows), places.stop, -1) for part in jacobian], -1)
            yield LinearisedBatch(centre.cpu().double(), flat.detach().cpu().double(), places)

    def squared_norm(self, member: FrozenMember) -> float:
        return sum(float(weight.square().sum()) for weight in member.trained.values())
