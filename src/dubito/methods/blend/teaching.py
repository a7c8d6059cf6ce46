"""Teaching a blend's student: the blend's distribution and epistemic share, on made-up rows.

The student never sees a target.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.input_spec import InputSpec
from dubito.core.plan import Optimizer, Plan, Runtime, Step
from dubito.core.rows import TensorRows
from dubito.core.seeds import derive, generator
from dubito.engine.loop import train
from dubito.errors import Diverged
from dubito.methods.blend.made_up_rows import made_up_rows
from dubito.methods.blend.student import ROWS_AT_ONCE, Student, StudentInTraining
from dubito.methods.blend.student_inputs import StudentInputs
from dubito.methods.distillation.mixture import StudentMixture, lessons_for_numbers
from dubito.methods.distillation.student import StudentClasses, epistemic_share
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.regression import RegressionLikelihood
from dubito.uncertainty.scored import Scored

_WIDTH, _BATCH, _RATE = 64, 256, 0.02
# A longer course gets a lower rate. At the full one, that of a million rows diverged.
_STEPS_AT_FULL_RATE = 900
# The more a teacher knows beyond the base rates, in nats, the more steps it takes to learn that.
_FEWEST_STEPS, _STEPS_A_NAT, _MOST_NATS = 150, 200, 2.25
# With more rows than this a teacher has finer detail, and the steps grow with their root.
_USUAL_ROWS, _ROWS_FOR_CLASSES, _MOST_GROWTH = 8000, 3000, 6
# A small table gets fewer made-up rows, but with more epochs than these it learns them by heart.
_MOST_A_ROW, _EPOCHS, _MOST_EPOCHS, _MOST_VALUES = 25, 6, 12, 2**23
# A student that misses more nats than this on new made-up rows starts again, for longer.
_EXAM_ROWS, _EXAM_DRAWS, _MOST_MISSED, _LONGER = 1500, 4, 0.1, 3
_LINEAR_ROWS, _RIDGE = 10_000, 1e-3


class _Course(NamedTuple):
    """How much a student is taught, and how large it is."""

    batches: int
    """Of made-up rows."""
    epochs: int
    width: int
    rate: float

    @classmethod
    def of(
        cls, rows: TensorRows, tested: Scored, likelihood: Likelihood, length: int, rate: float
    ) -> _Course:
        """So many times the usual `length`."""
        growth = min(max(math.sqrt(len(rows) / _USUAL_ROWS), 1), _MOST_GROWTH)
        steps = (_FEWEST_STEPS + _STEPS_A_NAT * _knowledge(tested, likelihood)) * growth * length
        if len(likelihood.labels):  # A class tells less than a number, so a few rows show little.
            steps *= np.clip(math.sqrt(len(rows) / _ROWS_FOR_CLASSES), 0.4, 2)
        wanted = np.clip(_MOST_A_ROW * len(rows) / _BATCH, steps / _MOST_EPOCHS, steps / _EPOCHS)
        batches = math.ceil(min(wanted, _MOST_VALUES / _BATCH / rows.x.shape[1]))
        width = max(_WIDTH * round(math.sqrt(growth)), min(2 * likelihood.width, 256))
        rate *= math.sqrt(min(_STEPS_AT_FULL_RATE / steps, 1))
        return cls(batches, max(round(steps / batches), 1), width, rate)


def student_of(
    teacher: Fitted, rows: TensorRows, tested: Scored, plan: Plan
) -> tuple[Student, Scored]:
    """`rows` are those that the teacher trained on, and `tested` is how it did on others.

    The student has learned something of every row, so those predictions must stand for its own.
    They come back made to suit it.
    """

    def attempt(length: int, rate: float) -> tuple[float, float, Student]:
        seed = derive(plan.seeds[0], "student", length)
        course = _Course.of(rows, tested, plan.likelihood, length, rate)
        count = _EXAM_ROWS + course.batches * _BATCH
        x = made_up_rows(rows, count, _EXAM_ROWS, generator(seed, "rows"))
        exam, x = x[:_EXAM_ROWS], x[_EXAM_ROWS:]
        student = _trained(x, _lessons(teacher, x, plan, seed), rows, course, plan.likelihood, seed)
        return *examined(teacher(exam.to(plan.runtime.device)), student(exam)), student

    try:
        missed, temperature, student = attempt(1, _RATE)
        if missed > _MOST_MISSED:
            _, temperature, student = attempt(_LONGER, _RATE)
    except Diverged:
        _, temperature, student = attempt(_LONGER, _RATE / 5)
    tested = tested if temperature == 1 else tested.tempered(temperature)
    return student, tested._replace(again=_again(student, tested, plan.likelihood))


def _again(
    student: Student, tested: Scored, likelihood: Likelihood
) -> Callable[[Tensor, Tensor], Distribution]:
    """The student's own answers for the held-out rows with gaps, less what it remembers of each.

    That is taken to be how far its answer for the whole row lies from the out-of-fold one.
    """

    def scaled(predicted: Distribution) -> Tensor:
        if not isinstance(likelihood, RegressionLikelihood):
            return predicted.answers()
        return likelihood.outputs_for((predicted.answers() - likelihood.centre) / likelihood.scale)

    def again(some: Tensor, x: Tensor) -> Distribution:
        moved = scaled(predicted := student(x)) - remembered[some]
        if not isinstance(likelihood, RegressionLikelihood):
            return predicted.matched_to(moved.log_softmax(1))
        return predicted.matched_to(likelihood.in_target_units(likelihood.means_of(moved)))

    assert tested.rows is not None
    remembered = scaled(student(tested.rows.loaded().x)) - scaled(tested.distribution)
    return again


def examined(teacher: Any, student: Distribution) -> tuple[float, float]:
    """How many nats the student misses, and the temperature at which the teacher's conformal
    scores are as large as its own.

    It misses a little of a number's mean, and of the far tails that swell the teacher's variance.
    """
    if not hasattr(teacher, "sample"):
        gaps = (teacher.answers() - student.answers()).nan_to_num()
        return float((teacher.expectations() * gaps).sum(1).mean()), 1.0
    draws = teacher.sample(_EXAM_DRAWS, np.random.default_rng(0))
    missed = torch.stack([teacher.log_prob(y) - student.log_prob(y) for y in draws]).mean()
    scores = (torch.cat([*map(each.conformal_score, draws)]) for each in (teacher, student))
    theirs, own = (float(torch.maximum(s[:, 0], -s[:, 1]).quantile(0.9)) for s in scores)
    # A target that is nearly always on a limit has no scores to compare.
    ratio = theirs / own if min(theirs, own) > 0 else 1.0
    return float(missed), float(np.clip(ratio**2, 0.25, 1))


def _trained(
    x: Tensor, lessons: Tensor, rows: TensorRows, course: _Course, given: Likelihood, seed: int
) -> Student:
    inputs = StudentInputs.of(rows.thinned(len(x)).loaded(), x)
    parts = (inputs(part.double().T, torch.float32) for part in x.split(ROWS_AT_ONCE))
    x = torch.cat([torch.cat([each.float() for each in p if each is not None]).T for p in parts])
    likelihood: StudentClasses | StudentMixture
    if isinstance(given, RegressionLikelihood):
        likelihood = StudentMixture.like(given, lessons[:_BATCH, :-1])
        outputs, wanted = likelihood.width, given.outputs_for(lessons[:, -3:-2].double())
    else:
        likelihood, outputs = StudentClasses(given.labels), given.width + 1
        logs = lessons[:, :-1].double().clamp(min=1e-9).log()
        wanted = logs - logs.mean(1, keepdim=True)
    linear = _linear_start(x[:, : x.shape[1] - len(inputs.repeating)], wanted, outputs)
    net = StudentInTraining(inputs, likelihood, *linear, course.width)
    plan = Plan(net, likelihood, (seed,), course.epochs, _BATCH, loss=_imitation_loss)
    plan = replace(plan, optimizer=Optimizer(lr=course.rate, soap=True), schedule=_trapezoid)
    # So small a network gains nothing from another device, or from a checkpoint.
    plan = replace(plan, runtime=Runtime("loop"))
    trained = train(plan, Data(TensorRows(x, lessons, InputSpec.of(x)), refitting=True))
    return net.finished(trained.weights[0])


def _linear_start(x: Tensor, wanted: Tensor, outputs: int) -> tuple[Tensor, Tensor, Tensor]:
    """Ridge regression's weights and bias for the first of so many outputs, and their gains.

    Where a line nearly suffices, the layers could not otherwise be precise enough.
    """
    x, wanted = x[:_LINEAR_ROWS].double(), wanted[:_LINEAR_ROWS]
    centred, weight = x - x.mean(0), x.new_zeros(x.shape[1], wanted.shape[1])
    if len(x) > 4 * x.shape[1]:  # With fewer rows a line would learn them by heart.
        gram = centred.T @ centred / len(x) + _RIDGE * torch.eye(x.shape[1])
        weight = torch.linalg.solve(gram, centred.T @ wanted / len(x))
    bias = (left := wanted - x @ weight).mean(0)
    gains = (3 * (left - bias).abs().mean(0)).clamp(0.01, 1)
    others = (0, outputs - len(bias))
    return (
        F.pad(weight, others).float(),
        F.pad(bias, others).float(),
        F.pad(gains, others, value=1).float(),
    )


def _knowledge(tested: Scored, likelihood: Likelihood) -> float:
    """By how many nats these predictions beat the base rates."""
    baseline = likelihood.baseline(likelihood.summary(tested.y, tested.weight), len(tested.y))
    gains = tested.log_prob() - tested._replace(distribution=baseline).log_prob()
    return float(np.clip(np.nan_to_num(np.average(gains, weights=tested.weight)), 0, _MOST_NATS))


@torch.no_grad()
def _lessons(teacher: Fitted, x: Tensor, plan: Plan, seed: int) -> Tensor:
    """For each row, what the student's distribution learns from, and last the epistemic share."""
    found, rng, likelihood = [], np.random.default_rng(seed), plan.likelihood
    for part in x.split(4 * ROWS_AT_ONCE):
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
