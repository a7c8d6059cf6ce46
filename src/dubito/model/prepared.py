"""Running a prepared fit: training, calibration, and what the model keeps of its rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple, cast

from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method, check_supported, ignored_settings
from dubito.core.plan import Plan
from dubito.core.rows import RowInfo
from dubito.data.copies import TrainedRows
from dubito.data.inputs import Inputs
from dubito.data.layout import Layout
from dubito.data.sources import InMemory, Stream
from dubito.data.tables.leaks import LeakWarning
from dubito.errors import CheckpointMismatch, DubitoError, listed
from dubito.methods.each_target import EachTarget, one_by_one
from dubito.methods.registry import registry
from dubito.methods.rehearsal import rehearsed
from dubito.methods.settings import Settings
from dubito.methods.shift.alterations import AlterationDetector
from dubito.methods.shift.unlabelled import with_unlabelled
from dubito.model.file import storable_params
from dubito.model.model import MOST_MEMBERS, Model
from dubito.nets.pretrained import Pretrained
from dubito.nets.user.module import UserModule
from dubito.storage.memory import explaining_memory
from dubito.storage.records import walk, with_each
from dubito.uncertainty.calibration.conformal import calibration_of
from dubito.uncertainty.calibration.outcomes import Outcomes
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.likelihoods.several import Several
from dubito.uncertainty.scored import Scored
from dubito.use.adapt.sample import HeldOutSample
from dubito.use.drift.neighbours import Layers
from dubito.use.drift.reference import Reference
from dubito.use.newness.kinds import Newness
from dubito.use.newness.measuring import Measuring

_PLAINLY = (
    "The checkpoint chose neither the likelihood nor the categories by the targets, so this fit "
    "did not either. For those, fit afresh."
)
_AS_CHECKPOINTED = (
    "The checkpoint chose its rows, folds or likelihood otherwise than a new fit would, so this "
    "fit went on with its choices. For today's, fit afresh."
)


class _Trained(NamedTuple):
    method: Method
    fitted: Fitted
    first: Fitted
    """As it was before it learned from the validation rows too."""
    held_out: tuple[Scored, ...]
    """For each target, those with nothing new about them."""
    newness: tuple[Newness, ...]


@dataclass(frozen=True, eq=False)
class PreparedFit:
    """A fit whose data has been read. What it chose and found can be shown before it runs."""

    settings: Settings
    method: Method
    plan: Plan
    data: Data
    inputs: Inputs
    source: InMemory | Stream
    info: RowInfo
    classes: Tensor | None
    """Both for each row of `source`."""
    layout: Layout
    notes: list[str]
    """What was chosen for the user's images, texts and whole numbers."""
    likelihood_choice: str | None
    leaks: list[LeakWarning]
    measuring: Measuring | None
    trained_rows: tuple[TrainedRows, ...]
    as_checkpointed: Callable[[bool], PreparedFit] | None
    """The same fit with the choices of an earlier release, made plainly or not."""

    def run(self, unlabelled: Any = None) -> Model:
        """Train and calibrate. `unlabelled` rows steer the method's stand-in shifts."""
        try:
            return self._run(unlabelled)
        except CheckpointMismatch as error:
            # A checkpoint was made by its own release's choices, and must still resume.
            for plainly, note in (False, _AS_CHECKPOINTED), (True, _PLAINLY):
                if self.as_checkpointed is None:
                    break
                fit = self.as_checkpointed(plainly)
                runtime = replace(self.plan.runtime, runs=count())
                with suppress(CheckpointMismatch):
                    model = replace(fit, plan=replace(fit.plan, runtime=runtime))._run(unlabelled)  # noqa: SLF001
                    warnings.warn(note, stacklevel=3)
                    return model
            if self.method.is_automatic and self.data.inputs.is_image:
                error.cause += " If release 0.1 began it, its auto was method='shift-aware'."
            raise

    def _run(self, unlabelled: Any) -> Model:
        plan, data = self.plan, self.data
        fits = one_by_one(self.method, plan, data)
        each = [self._train(*fit, unlabelled, place) for place, fit in enumerate(fits)]
        each = each or [self._train(plan, data, unlabelled, None)]
        method, fitted, first, *_ = each[0]
        if fits:
            fitted = EachTarget(tuple(one.fitted for one in each), cast(Several, plan.likelihood))
        held_out = tuple(scored for one in each for scored in one.held_out)
        own = isinstance(plan.architecture, Pretrained) or any(walk(plan.architecture, UserModule))
        network = Layers(first, plan.runtime.device, data) if own else None
        known = self.info, self.classes, next(walk(fitted, AlterationDetector), None)
        reference = Reference.of(self.source, self.inputs, network, *known)
        if isinstance(net := plan.architecture, UserModule) and fitted.members > 1:
            _warn_of_undrawn(net)
        rows = data.whole or data.train
        weight = None if rows.info.weight is None else rows.info.weight.numpy()
        inputs, measuring = self.inputs, self.measuring
        outcomes = (
            Outcomes.of(s, measuring.periods_of(s) if measuring else None) for s in held_out
        )
        sample, layers = None, Layers(first, plan.runtime.device)
        if not isinstance(plan.likelihood, Dense):  # It is for `adapt`.
            sample = HeldOutSample.of(held_out, inputs, fitted, layers)
        return Model(
            inputs,
            plan.likelihood,
            str(method),
            with_each(fitted, Fitted, lambda part: part.after_the_fit()),
            calibration_of(held_out, len(plan.likelihood.each_target)),
            tuple(scored._replace(rows=None, again=None) for scored in held_out),
            reference,
            self.layout,
            plan.likelihood.summary(plan.likelihood.decode(rows.y), weight),
            likelihood_choice=self.likelihood_choice,
            held_out_sample=sample,
            outcomes=tuple(outcomes) or None,
            signs=measuring.reader if measuring else None,
            newness=tuple(own for one in each for own in one.newness) or None,
            trained_rows=self.trained_rows or None,
            params=storable_params(vars(self.settings)),
            plugins=registry().needed_for(method),
            device=self.settings.device,
        )

    def _train(self, plan: Plan, data: Data, unlabelled: Any, place: int | None) -> _Trained:
        """For all the targets, or for the one at that `place`."""
        check_supported(self.method, plan, data)
        method = self.method.resolve(plan, data)
        self._check(method, plan, data)
        if unlabelled is not None:
            data = with_unlabelled(data, unlabelled, self.inputs, method)
        with explaining_memory():
            fitted = first = method.fit(plan, data)
            # The user's own rows come before any that a method holds out itself.
            held_out = (
                Fitted.held_out(first, plan, data) if data.given else first.held_out(plan, data)
            )
            if data.whole is not None and plan.epochs:
                fitted = method.refit(first, plan, data)
            ordinary, newness = held_out.each_target() if held_out else (), list[Newness]()
            if self.measuring:
                some = data.validation or data.train
                newness, ordinary = self.measuring.newness(
                    plan.likelihood,
                    ordinary,
                    partial(rehearsed, method, fitted, plan),
                    lambda most: fitted.scored(some.thinned(most), plan),
                    place,
                )
        return _Trained(method, fitted, first, ordinary, tuple(newness))

    def _check(self, method: Method, plan: Plan, data: Data) -> None:
        """Refuse what the resolved method cannot do, and warn of what it will ignore."""
        if not plan.epochs and not method.is_post_hoc:
            raise DubitoError(
                f"With epochs=0 nothing trains, and {self.settings.method} needs training. Use "
                "single, laplace, mc-dropout or temperature, or set epochs above 0."
            )
        if (members := method.member_count) > MOST_MEMBERS:
            raise DubitoError(
                f"That makes {members:,} members, and the limit is {MOST_MEMBERS:,}. Use fewer."
            )
        notes = [*ignored_settings(self.method, plan, data)]
        notes += method.cautions(self.settings.changed_for_training())
        if plan.needs_networks(data.train) and not method.trains_only_networks:
            notes.append(
                "Only networks train on a loss of your own or on soft labels, and this method has "
                "other members, which do not. For networks alone, use method='ensemble'."
            )
        for note in dict.fromkeys(notes):
            warnings.warn(note, stacklevel=6)


def _warn_of_undrawn(net: UserModule) -> None:
    if names := net.undrawn():
        warnings.warn(
            f"Every member starts with the same {listed(names)}, since no layer of this instance "
            "draws them anew. Their disagreement then understates the doubt. Pass the class, or "
            "lambda: the module, as net=.",
            stacklevel=4,
        )
