"""Distillation of an ensemble's prediction and of its epistemic uncertainty.

The student minimises its cross-entropy against the teacher's mixture, plus the binary cross-entropy
of one more output against the teacher's epistemic share: epistemic over total uncertainty. The
teacher answers every batch anew, so the student also learns what it says on stand-in shifts. A
small network cannot match several on images that it has not seen, so there it learns from the
labels too, on zoomed images.

Sources: Hinton, Vinyals and Dean 2015 for distillation; Malinin, Mlodozeniec and Gales 2020 for
keeping the members' disagreement, and for auxiliary rows. They fit a Dirichlet distribution, which
serves classes only; a share serves regression too.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.architecture import Architecture
from dubito.core.data import Data
from dubito.core.fitted import Fitted, pooled
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan, Step, likelihood_loss
from dubito.core.schedules import one_cycle
from dubito.core.seeds import derive
from dubito.data.transforms import stand_ins
from dubito.data.transforms.augment import Compose
from dubito.engine.networks import Networks
from dubito.errors import DubitoError, check_count, check_number, counted
from dubito.methods.blend.method import Blend
from dubito.methods.distillation.mixture import StudentMixture, lessons_for_numbers
from dubito.methods.distillation.student import (
    StudentClasses,
    StudentGaussian,
    WithUncertaintyHead,
    epistemic_share,
)
from dubito.methods.ensembles.ensemble import Ensemble
from dubito.methods.shift.proxy_shifts import PartialBatchAugment, check_stand_ins
from dubito.methods.single import Single
from dubito.methods.subplans import per_member
from dubito.nets.anatomy import trial_module
from dubito.nets.warm_start import WarmStart
from dubito.storage.archive import digest
from dubito.storage.identity import checkpoint_tag
from dubito.storage.records import UNSTORED, walk
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.regression import RegressionLikelihood


@dataclass(frozen=True)
class Distill(Method):
    """One network that learns the `base` model's prediction and its epistemic uncertainty.

    Parameters
    ----------
    base : Method
        The teacher. It is trained first, and is not kept.
    student_epochs : int or None
        How long the student trains. None is the estimator's `epochs`.
    train : list of str, callable or StandIn, or None
        The stand-in shifts that the student also learns on. None is the usual ones for tables and
        images, and none for other inputs.
    share : float
        The share of each batch that is replaced by stand-ins.
    label_weight : float or None
        The weight on the student's loss on the true targets. None is 1 for classifying images, and
        otherwise 0, which is imitation alone.

    Examples
    --------
    >>> import dubito
    >>> X, y, X_test, _ = dubito.load_dataset("digits")
    >>> clf = dubito.Classifier(method=Distill(), epochs=2).fit(X, y)
    >>> p = clf.predict_dist(X_test)
    >>> p.members, bool(p.epistemic.min() > 0)
    (1, True)
    """

    base: Method = field(default=Ensemble())
    student_epochs: int | None = None
    train: Any = None
    share: float = 0.25
    label_weight: float | None = None

    name = "distill"
    takes_dense_targets = False
    traits = Trait.CHOOSES
    supported_likelihoods = (Categorical, RegressionLikelihood)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("share", self.share, 0, 1, "(]")
        if self.label_weight is not None:
            check_number("label_weight", self.label_weight)
        if self.student_epochs is not None:
            check_count("student_epochs", self.student_epochs)
        if self.train is not None:
            object.__setattr__(self, "train", stand_ins.checked(self.train))
            if stand_ins.CLUSTERS in self.train:
                raise DubitoError("The stand-in 'clusters' changes no row. Leave it out.")

    @property
    def is_post_hoc(self) -> bool:
        return bool(self.student_epochs) and (self.base.is_post_hoc or self._of_plain_ensemble)

    @property
    def _of_plain_ensemble(self) -> bool:
        return isinstance(self.base, Ensemble) and self.base.base == Single()

    def resolve(self, plan: Plan, data: Data) -> Distill:
        train = stand_ins.usual("distill", data.inputs) if self.train is None else self.train
        usual = float(data.inputs.is_image and isinstance(plan.likelihood, Categorical))
        weight = usual if self.label_weight is None else self.label_weight
        base = self.base.resolve(plan, data)
        if plan.as_checkpointed and isinstance(base, Blend):
            base = replace(base, student=False)
        return replace(self, base=base, train=train, label_weight=weight)

    def ignored_options(self, plan: Plan, data: Data) -> dict[str, str]:
        return {} if self.resolve(plan, data).train else {"share": "there are no stand-ins"}

    def fit(self, plan: Plan, data: Data) -> Fitted:
        method = self.resolve(plan, data)
        check_stand_ins(method.train, data, None)
        WithUncertaintyHead.of(plan.architecture, plan.likelihood, data.train.head(2), 1)
        if not plan.epochs and self._of_plain_ensemble:
            _check_trained_members(plan, vars(self.base)["members"])
        students = []
        for alone, rows in per_member(plan, data, self.name):
            teacher = method.base.fit(alone, rows)
            students.append(Single().fit(_student_plan(method, teacher, alone, rows), rows))
        return pooled(students)


def _student_plan(method: Distill, teacher: Fitted, plan: Plan, data: Data) -> Plan:
    """For a `method` that is resolved."""
    likelihood, outputs = _student_likelihood(teacher, plan, data)
    net = WithUncertaintyHead.of(plan.architecture, plan.likelihood, data.train.head(2), outputs)
    if method.label_weight and plan.augment is None and "zooms" in stand_ins.on_offer(data.inputs):
        plan = replace(plan, augment=stand_ins.FOR_IMAGES["zooms"].function)
    if method.train:
        chosen = tuple(stand_ins.look_up(entry, data.inputs) for entry in method.train)
        changed = PartialBatchAugment(chosen, method.share)
        plan = replace(plan, augment=Compose((plan.augment, changed)))
    # The teacher's answers hold no noise to overfit, so it runs to the end and its rate falls.
    plan = plan.using(epochs=method.student_epochs or plan.epochs, patience=None)
    plan = plan.suggesting(schedule=one_cycle)
    if plan.optimizer.name != "sgd" and not plan.architecture.is_trained:
        plan = plan.suggesting(lr=5e-3)
    curves = (curve for run in teacher.runs() for curve in run.curves.values())
    return replace(
        plan,
        architecture=replace(net, base=_started_from(teacher, plan.architecture)),
        likelihood=likelihood,
        seeds=(derive(plan.seeds[0], "student"),),
        loss=_DistillationLoss(teacher, str(method.base), digest(curves), method.label_weight or 0),
        own_loss=None,
    )


def _check_trained_members(plan: Plan, members: int) -> None:
    """With no training, any more members would be copies, and any fewer would waste some."""
    trained = len(net.weights) if isinstance(net := plan.architecture, WarmStart) else 1
    if members != trained:
        raise DubitoError(
            f"With epochs=0 the teacher is net itself, which has {counted(trained, 'member')}. "
            f"Use distill(ensemble(members={trained}), student_epochs=...), or set epochs above 0."
        )


def _started_from(teacher: Fitted, net: Architecture) -> Architecture:
    """The network with the weights of the teacher's first member, if that is such a network."""
    for networks in walk(teacher, Networks):
        if networks.architecture is net:
            return WarmStart(net, "teacher", {0: networks.weights[0]})
    return net


def _student_likelihood(teacher: Fitted, plan: Plan, data: Data) -> tuple[Likelihood, int]:
    """And how many outputs the head must add for it."""
    given, sample = plan.likelihood, data.train.head(256)
    if isinstance(given, Categorical):
        return StudentClasses(given.classes), 1
    if not isinstance(given, Gaussian):
        assert isinstance(given, RegressionLikelihood)
        wanted = teacher(sample.to(plan.runtime.device))
        lessons = lessons_for_numbers(given, wanted, np.random.default_rng(0))
        mixture = StudentMixture.like(given, lessons)
        return mixture, mixture.width - given.width
    student = StudentGaussian(given.centre, given.scale, unit=given.unit)
    with trial_module(plan.architecture, sample) as module:
        if given.read(module(sample[[0, -1]])).shape[1] == 2:
            return student, 1
    # Such a network may work in the target's own units, however large.
    usual = teacher(sample.to(plan.runtime.device)).total_uncertainty().median() / given.scale**2
    return replace(student, noise=float(f"{usual:.1g}")), 2


@checkpoint_tag("DistillationLoss")
@dataclass(frozen=True, eq=False)
class _DistillationLoss:
    teacher: Fitted = field(metadata=UNSTORED)
    method: str
    training: str
    """A hash of the teacher's curves. By this and its `method`, a checkpoint knows it."""
    label_weight: float

    def __call__(self, step: Step) -> Tensor:
        with torch.no_grad():
            wanted = self.teacher(step.x[0].detach())
        (outputs,), student = step.outputs, step.likelihood
        if isinstance(student, StudentMixture):
            rng = np.random.default_rng(int(step.clock.step))
            lessons = lessons_for_numbers(student.base, wanted, rng)
            imitation = student.imitation_loss(outputs, lessons.to(outputs))
        else:
            assert isinstance(student, StudentClasses | StudentGaussian)
            imitation = student.cross_entropy(outputs, wanted)
        share = epistemic_share(wanted).to(outputs)
        of_share = F.binary_cross_entropy_with_logits(outputs[:, -1], share, reduction="none")
        losses = (imitation + of_share)[None]
        return losses + self.label_weight * likelihood_loss(step) if self.label_weight else losses
