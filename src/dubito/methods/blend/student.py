"""One small network that stands in for a whole blend. `teaching.py` trains it.

It answers many times faster, and it is weights alone, whatever its teachers hold of their rows.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Architecture
from dubito.core.fitted import Fitted
from dubito.core.recording import chunks_of, is_exporting_float32
from dubito.methods.blend.student_inputs import StudentInputs
from dubito.methods.distillation.mixture import StudentMixture
from dubito.methods.distillation.student import EXTRA, StudentClasses
from dubito.nets.precision import float32_layers
from dubito.uncertainty.distribution import Distribution

ROWS_AT_ONCE = 2048
_DEPTH, _VECTOR = 3, 8


@dataclass(frozen=True, eq=False, repr=False)
class Student(Fitted, kind="table-student", holds_rows=False):
    """A perceptron with SiLU layers, which predicts in float64 so that no batch changes a row."""

    inputs: StudentInputs
    vectors: Tensor
    """For the repeated values."""
    shortcut: Tensor
    """(features and ramps, outputs): a linear model, to which the layers add."""
    weights: tuple[Tensor, ...]
    biases: tuple[Tensor, ...]
    likelihood: StudentClasses | StudentMixture

    @property
    def members(self) -> int:
        return self.likelihood.components

    passes = 1
    replays = True

    def forward(self, x: Tensor) -> Distribution:
        parts = [*map(self._outputs, chunks_of(x.cpu(), ROWS_AT_ONCE))]
        outputs = parts[0] if len(parts) == 1 else torch.cat(parts)
        return self.likelihood.distribution(outputs[None])

    def _outputs(self, x: Tensor) -> Tensor:
        """As `_Module` gives them, but with the rows last on the way."""
        dtype = torch.float32 if is_exporting_float32() else torch.float64
        vectors, shortcut, *layers, last = self._tensors[dtype]
        values, places = self.inputs(x.T.contiguous().double(), dtype)
        linear = torch.addmm(last[1], shortcut.T, values)
        if places is not None:
            values = torch.cat([values, F.embedding(places.T, vectors).flatten(1).T])
        for weight, bias in layers:
            values = F.silu(torch.addmm(bias, weight, values))
        return torch.addmm(linear, last[0], values).T.contiguous()

    @cached_property
    @torch.inference_mode(False)
    def _tensors(self) -> dict[torch.dtype, list[Any]]:
        """In each type: the vectors, the shortcut, and each layer's weight and bias."""

        def of_type(dtype: torch.dtype) -> list[Any]:
            pairs = zip(self.weights, self.biases, strict=True)
            layers = ((weight.to(dtype), bias.to(dtype)[:, None]) for weight, bias in pairs)
            return [self.vectors.to(dtype).view(-1, _VECTOR), self.shortcut.to(dtype), *layers]

        return {dtype: of_type(dtype) for dtype in (torch.float32, torch.float64)}


@dataclass(frozen=True, eq=False)
class StudentInTraining(Architecture):
    """It takes what its `inputs` give, side by side. The linear model stays as it is."""

    inputs: StudentInputs
    likelihood: StudentClasses | StudentMixture
    shortcut: Tensor
    bias: Tensor
    gains: Tensor
    """(outputs,): factors on what the layers add, which set how finely they can learn."""
    width: int

    def create(self, seed: int) -> nn.Module:
        with float32_layers():
            return _Module(self)

    def finished(self, trained: dict[str, Tensor]) -> Student:
        """From the weights of its module."""
        weights, biases = (
            tuple(trained[f"hidden.{layer}.{name}"] for layer in range(_DEPTH))
            for name in ("weight", "bias")
        )
        weights += (trained["last.weight"] * self.gains[:, None],)
        biases += (trained["last.bias"] * self.gains + self.bias,)
        vectors = trained["vectors"]
        return Student(self.inputs, vectors, self.shortcut, weights, biases, self.likelihood)


class _Module(nn.Module):
    def __init__(self, net: StudentInTraining) -> None:
        super().__init__()
        self.net, self.places, vectors = net, len(net.inputs.repeating), net.inputs.vectors
        # Flat, since SOAP gains nothing from turning them. With none, they get no gradient.
        self.vectors = nn.Parameter(torch.zeros(vectors * _VECTOR), bool(vectors))
        widths = pairwise([len(net.shortcut) + self.places * _VECTOR, *[net.width] * _DEPTH])
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in widths)
        self.last = nn.Linear(net.width, len(net.bias))
        with torch.no_grad():  # So that it starts as the linear model.
            self.last.weight.mul_(0.1)
            self.last.bias.zero_()

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        net = self.net
        x, places = x.split([len(net.shortcut), self.places], 1)
        linear = torch.addmm(net.bias, x, net.shortcut)
        if self.places:
            own = self.vectors.view(-1, _VECTOR).index_select(0, places.flatten().long())
            x = torch.cat([x, own.view(len(x), -1)], 1)
        for layer in self.hidden:
            x = F.silu(layer(x))
        outputs = torch.addcmul(linear, self.last(x), net.gains)
        usual = getattr(net.likelihood, "base", net.likelihood).width
        logits, extra = outputs.split([usual, len(net.bias) - usual], 1)
        return {"logits": logits, EXTRA: extra}
