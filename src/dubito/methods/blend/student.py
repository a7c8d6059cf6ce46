"""One small network that stands in for a whole blend.

It answers many times faster, and it is weights alone, whatever its teachers hold of their rows. It
learns the blend's distribution and epistemic share on made-up rows, and never sees a target.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Architecture
from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.input_spec import InputSpec
from dubito.core.plan import Optimizer, Plan, Runtime, Step
from dubito.core.recording import chunks_of, is_exporting_float32
from dubito.core.rows import TensorRows
from dubito.core.seeds import derive, generator
from dubito.engine.loop import train
from dubito.likelihoods.base import Likelihood
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.regression import RegressionLikelihood
from dubito.likelihoods.scored import Scored
from dubito.methods.blend.made_up_rows import made_up_rows
from dubito.methods.blend.student_inputs import StudentInputs
from dubito.methods.distillation.mixture import StudentMixture, lessons_for_numbers
from dubito.methods.distillation.student import EXTRA, StudentClasses, epistemic_share
from dubito.nets.precision import float32_layers

_WIDTH, _DEPTH, _VECTOR = 64, 3, 8
_BATCH, _EPOCHS, _RATE = 256, 6, 0.02
# The more a teacher knows beyond the base rates, in nats, the more steps it takes to learn that.
_FEWEST_STEPS, _STEPS_A_NAT, _MOST_NATS = 150, 200, 2.25
# With more rows than this a teacher has finer detail, and the student grows with their root.
_USUAL_ROWS, _MOST_GROWTH, _ROWS_FOR_CLASSES = 8000, 6, 3000
# How many rows are made up for each real one, and how few batches of them.
_MOST_A_ROW, _FEWEST_BATCHES = 25, 8
_EXAM_ROWS, _EXAM_DRAWS = 1500, 4
_MOST_VALUES, _ROWS_AT_ONCE = 2**26, 2048


@dataclass(frozen=True, eq=False, repr=False)
class Student(Fitted, kind="table-student", holds_rows=False):
    """A perceptron with SiLU layers, which predicts in float64 so that no batch changes a row."""

    inputs: StudentInputs
    vectors: Tensor
    """For the repeated values."""
    weights: tuple[Tensor, ...]
    biases: tuple[Tensor, ...]
    likelihood: StudentClasses | StudentMixture

    @property
    def members(self) -> int:
        return self.likelihood.components

    @property
    def passes(self) -> int:
        return 1

    @property
    def replays(self) -> bool:
        return True

    def forward(self, x: Tensor) -> Distribution:
        parts = [*map(self._outputs, chunks_of(x.cpu(), _ROWS_AT_ONCE))]
        outputs = parts[0] if len(parts) == 1 else torch.cat(parts)
        return self.likelihood.distribution(outputs[None])

    def _outputs(self, x: Tensor) -> Tensor:
        """As `_Module` gives them, but with the rows last on the way."""
        dtype = torch.float32 if is_exporting_float32() else torch.float64
        vectors, *layers, last = self._tensors[dtype]
        values, places = self.inputs(x.T.contiguous().double(), dtype)
        if places is not None:
            values = torch.cat([values, F.embedding(places.T, vectors).flatten(1).T])
        for weight, bias in layers:
            values = F.silu(torch.addmm(bias, weight, values))
        return torch.addmm(last[1].T, values.T, last[0].T)

    @cached_property
    @torch.inference_mode(False)
    def _tensors(self) -> dict[torch.dtype, list[Any]]:
        """In each type: the vectors, and each layer's weight and bias."""

        def of_type(dtype: torch.dtype) -> list[Any]:
            pairs = zip(self.weights, self.biases, strict=True)
            layers = ((weight.to(dtype), bias.to(dtype)[:, None]) for weight, bias in pairs)
            return [self.vectors.to(dtype).view(-1, _VECTOR), *layers]

        return {dtype: of_type(dtype) for dtype in (torch.float32, torch.float64)}


class _Course(NamedTuple):
    """How much a student is taught, and how large it is."""

    batches: int
    """Of made-up rows."""
    epochs: int
    width: int

    @classmethod
    def of(cls, rows: TensorRows, tested: Scored, likelihood: Likelihood) -> _Course:
        growth = min(max(math.sqrt(len(rows) / _USUAL_ROWS), 1), _MOST_GROWTH)
        steps = (_FEWEST_STEPS + _STEPS_A_NAT * _knowledge(tested, likelihood)) * growth
        if len(
            likelihood.labels
        ):  # A class tells far less than a number, so a few rows show little.
            steps *= np.clip(math.sqrt(len(rows) / _ROWS_FOR_CLASSES), 0.4, 2)
        most = min(_MOST_A_ROW * len(rows), _MOST_VALUES // rows.x.shape[1])
        batches = max(min(math.ceil(steps / _EPOCHS), most // _BATCH), _FEWEST_BATCHES)
        width = max(_WIDTH * round(math.sqrt(growth)), min(2 * likelihood.width, 256))
        return cls(batches, round(steps / batches), width)


def student_of(
    teacher: Fitted, rows: TensorRows, tested: Scored, plan: Plan
) -> tuple[Student, Scored]:
    """`rows` are those that the teacher trained on, and `tested` is how it did on others.

    The student has learned something of every row, so those predictions must stand for its own.
    They come back made to suit it.
    """
    seed, given = derive(plan.seeds[0], "student"), plan.likelihood
    count, epochs, width = _Course.of(rows, tested, given)
    x = made_up_rows(rows, _EXAM_ROWS + count * _BATCH, _EXAM_ROWS, generator(seed, "rows"))
    exam, x = x[:_EXAM_ROWS], x[_EXAM_ROWS:]
    lessons, inputs = _lessons(teacher, x, plan, seed), StudentInputs.of(rows.x[: len(x)], x)
    likelihood: StudentClasses | StudentMixture
    if isinstance(given, RegressionLikelihood):
        likelihood = StudentMixture.like(given, lessons[:_BATCH, :-1])
        outputs = likelihood.width
    else:
        likelihood, outputs = StudentClasses(given.labels), given.width + 1
    parts = (inputs(part.double().T, torch.float32) for part in x.split(_ROWS_AT_ONCE))
    x = torch.cat([torch.cat([each.float() for each in p if each is not None]).T for p in parts])
    net = _Perceptron(
        x.shape[1], len(inputs.repeating), inputs.vectors, width, given.width, outputs
    )
    own = Plan(net, likelihood, (seed,), epochs, _BATCH, loss=_imitation_loss)
    own = replace(own, optimizer=Optimizer(lr=_RATE, soap=True), schedule=_trapezoid)
    # So small a network gains nothing from another device, or from a checkpoint.
    own = replace(own, runtime=Runtime("loop"))
    (found,) = train(own, Data(TensorRows(x, lessons, InputSpec.of(x)), refitting=True)).weights
    layers = *(f"hidden.{number}" for number in range(_DEPTH)), "last"
    weights, biases = (
        tuple(found[f"{layer}.{name}"] for layer in layers) for name in ("weight", "bias")
    )
    student = Student(inputs, found["vectors"], weights, biases, likelihood)
    if isinstance(given, RegressionLikelihood):
        tested = tested.tempered(_narrowing(teacher(exam.to(plan.runtime.device)), student(exam)))
    return student, tested


def _narrowing(teacher: Any, student: Any) -> float:
    """The temperature at which the teacher's conformal scores are as large as the student's.

    The student misses a little of the teacher's mean, and of the far tails that swell its variance.
    """
    draws = teacher.sample(_EXAM_DRAWS, np.random.default_rng(0))
    scores = (torch.cat([*map(each.conformal_score, draws)]) for each in (teacher, student))
    theirs, own = (float(torch.maximum(s[:, 0], -s[:, 1]).quantile(0.9)) for s in scores)
    # A target that is nearly always on a limit has no scores to compare.
    return float(np.clip((theirs / own) ** 2, 0.25, 1)) if min(theirs, own) > 0 else 1.0


def _knowledge(tested: Scored, likelihood: Likelihood) -> float:
    """By how many nats these predictions beat the base rates."""
    baseline = likelihood.baseline(likelihood.summary(tested.y, tested.weight), len(tested.y))
    gains = tested.log_prob() - tested._replace(distribution=baseline).log_prob()
    return float(np.clip(np.nan_to_num(np.average(gains, weights=tested.weight)), 0, _MOST_NATS))


@torch.no_grad()
def _lessons(teacher: Fitted, x: Tensor, plan: Plan, seed: int) -> Tensor:
    """For each row, what the student's distribution learns from, and last the epistemic share."""
    found, rng, likelihood = [], np.random.default_rng(seed), plan.likelihood
    for part in x.split(4 * _ROWS_AT_ONCE):
        wanted = teacher(part.to(plan.runtime.device))
        if isinstance(likelihood, RegressionLikelihood):
            lessons = lessons_for_numbers(likelihood, wanted, rng)
        else:
            lessons = wanted.expectations().float()
        found.append(torch.cat([lessons, epistemic_share(wanted).float()[:, None]], 1))
    return torch.cat(found)


def _imitation_loss(step: Step) -> Tensor:
    (outputs,), (lessons,) = step.outputs, step.y
    if isinstance(step.likelihood, StudentMixture):
        losses = step.likelihood.imitation_loss(outputs, lessons[:, :-1])
    else:
        losses = F.cross_entropy(outputs[:, :-1], lessons[:, :-1], reduction="none")
    of_share = F.binary_cross_entropy_with_logits(outputs[:, -1], lessons[:, -1], reduction="none")
    return (losses + of_share)[None]


def _trapezoid(progress: float) -> float:
    """Up over a tenth of the run, and down to 0 over the last seven."""
    return min(0.02 + progress / 0.1, 1, (1 - progress) / 0.7)


@dataclass(frozen=True, eq=False)
class _Perceptron(Architecture):
    """The student as it trains, on rows whose last few values are the places of vectors."""

    inputs: int
    places: int
    vectors: int
    width: int
    usual_outputs: int
    outputs: int

    def create(self, seed: int) -> nn.Module:
        with float32_layers():
            return _Module(self)


class _Module(nn.Module):
    def __init__(self, sizes: _Perceptron) -> None:
        super().__init__()
        self.sizes = sizes
        # Flat, since SOAP gains nothing from turning them. With none, they get no gradient.
        self.vectors = nn.Parameter(torch.zeros(sizes.vectors * _VECTOR), bool(sizes.vectors))
        first = sizes.inputs + sizes.places * (_VECTOR - 1)
        widths = pairwise([first, *[sizes.width] * _DEPTH])
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in widths)
        self.last = nn.Linear(sizes.width, sizes.outputs)
        with torch.no_grad():  # The likelihood is scaled to start near the teacher.
            self.last.weight.mul_(0.1)
            self.last.bias.zero_()

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        sizes = self.sizes
        if sizes.places:
            x, places = x.split([sizes.inputs - sizes.places, sizes.places], 1)
            own = self.vectors.view(-1, _VECTOR).index_select(0, places.flatten().long())
            x = torch.cat([x, own.view(len(x), -1)], 1)
        for layer in self.hidden:
            x = F.silu(layer(x))
        outputs = self.last(x)
        usual, extra = outputs.split([sizes.usual_outputs, sizes.outputs - sizes.usual_outputs], 1)
        return {"logits": usual, EXTRA: extra}
