"""A predictor with all that turns raw rows into its final answers."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.core.fitted import Fitted, Run
from dubito.core.predictor import Predictor, Query
from dubito.core.tensor_batch import InputBatch
from dubito.data.dense.embedded import takes_words
from dubito.data.dense.rows import as_rows
from dubito.data.embedded import EmbeddedFrame
from dubito.data.embedding import Embedder
from dubito.data.inputs import UNCALIBRATED, Inputs, Unread
from dubito.data.layout import Layout
from dubito.data.sampling import GROUPS
from dubito.data.soft_labels import SoftLabels, soft_labels
from dubito.data.sources import InMemory, Stream, open_source
from dubito.data.tables.frame import Frame, UnseenValues
from dubito.data.training import targets_of
from dubito.engine.devices import resolve_device
from dubito.errors import ColumnWarning, DubitoError
from dubito.storage.records import OPTIONAL, UNSTORED, Record, stored_as, walk
from dubito.uncertainty.calibration.conformal import Calibration, Conformal, each_calibrated
from dubito.uncertainty.calibration.outcomes import Outcomes
from dubito.uncertainty.distribution import Distribution, Threshold, join_rows
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.likelihoods.limited import LimitedLikelihood
from dubito.uncertainty.likelihoods.several_mixtures import as_targets_of
from dubito.uncertainty.prediction import Prediction, prediction_of
from dubito.uncertainty.scored import Scored
from dubito.use.drift.outliers import FALSE_ALARMS
from dubito.use.drift.reference import Reference
from dubito.use.drift.watch import DriftMonitor
from dubito.use.newness.kinds import NAMED, Kind, Newness
from dubito.use.newness.signs import SignReader
from dubito.use.predict.one_row import OneRow


@dataclass(frozen=True, eq=False, repr=False)
class Calibrated(Record):
    """What the features in `use` work on. `Model` adds their own records to it."""

    inputs: Inputs
    likelihood: Likelihood
    method: str
    """With every automatic choice made."""
    predictor: Predictor = field(metadata=stored_as("fitted"))
    conformal: Calibration = field(default_factory=Conformal)
    """Of the rows that have nothing new about them. `calibration` is that of all."""
    held_out: tuple[Scored, ...] = field(default=(), metadata=UNSTORED)
    """For each target, the predictions that `conformal` was made from, until the model is saved."""
    reference: Reference | None = None
    layout: Layout = field(default_factory=Layout)
    target_summary: tuple[Any, ...] | None = field(default=None, metadata=OPTIONAL)
    """Of the training rows, for a baseline. Wrapped modules and older files have none."""
    outcomes: tuple[Outcomes, ...] | None = field(default=None, metadata=OPTIONAL)
    """For each target, what `max_error` and `estimate` rest on."""
    signs: SignReader | None = field(default=None, metadata=OPTIONAL)
    newness: tuple[Newness, ...] | None = field(default=None, metadata=OPTIONAL)
    """For each target, what it does with rows that have any of the `signs`."""
    device: Any = field(default="auto", metadata=UNSTORED)
    """Where it predicts."""
    owner: str = field(default="the model", metadata=UNSTORED)
    """What messages call it."""

    @property
    def fitted(self) -> Fitted:
        """Its predictor, for work that runs torch on encoded rows."""
        if not isinstance(self.predictor, Fitted):
            raise DubitoError(
                "That needs a model that dubito runs itself, and this one predicts with other "
                "code. Fit a Classifier or Regressor, or wrap PyTorch modules."
            )
        return self.predictor

    @property
    def runs_in_torch(self) -> bool:
        return isinstance(self.predictor, Fitted)

    @property
    def dense(self) -> Dense | None:
        """Its likelihood, if it answers for each pixel or word. `maps.py` then predicts."""
        return self.likelihood if isinstance(self.likelihood, Dense) else None

    def check_not_dense(self, feature: str) -> None:
        if self.dense:
            raise DubitoError(
                f"{feature} takes one answer for each row, and this model gives one for each "
                f"{'pixel' if self.dense.of_images else 'word'}. It can predict, evaluate, "
                "calibrate, monitor and export."
            )

    @property
    def is_adapted(self) -> bool:
        """Whether `adapt` has moved it away from the rows that its `outcomes` tell of."""
        return False

    @property
    def calibration(self) -> Calibration:
        """For every kind of row."""
        if not self.newness:
            return self.conformal
        pairs = zip(self.newness, self.conformal.each_target(), strict=True)
        each = [newness.calibration(ordinary) for newness, ordinary in pairs]
        return each_calibrated(each, len(self.likelihood.each_target))

    def judged(self, x: InputBatch, signs: Tensor | None, raw: Any = None) -> Distribution:
        """The final answer for encoded rows that have these signs. Export traces this."""
        subjects = self.signs.subjects if self.signs else None
        predicted = self.predictor.distribution_for(
            Query(subjects.in_range(x) if subjects else x, raw)
        )
        if self.newness and signs is not None:
            pairs = zip(self.newness, predicted.marginals or [predicted], strict=True)
            predicted = predicted.with_marginals([newness(own, signs) for newness, own in pairs])
        return predicted.calibrated_by(self.calibration)

    def judged_in_parts(
        self, x: InputBatch, signs: Tensor | None, raw: Any = None
    ) -> Iterator[Distribution]:
        """The same for some rows at a time, on its device."""
        device, size = resolve_device(self.device), self.rows_at_once
        for place, part in enumerate(Query(x, raw).split(size)):
            own_signs = None if signs is None else signs[place * size : (place + 1) * size]
            with torch.no_grad():
                predicted = self.judged(part.encoded.to(device), own_signs, part.raw)
            yield predicted

    def signs_of(self, values: Tensor | None) -> Tensor | None:
        return None if self.signs is None or values is None else self.signs(values)

    def opened(self, X: Any) -> InMemory | Stream:
        """Rows in any form that this model takes."""
        return open_source(self.as_rows(X), self.inputs.takes_dictionaries)

    def as_rows(self, X: Any) -> Any:
        """X in a form that any model takes. Only a dense one has forms of its own."""
        return as_rows(X, takes_words(self.inputs)) if self.dense else X

    def distributions(self, X: Any) -> Iterator[Distribution]:
        """The predictions for some rows of X at a time, in order."""
        if isinstance(self.inputs, Unread):
            raw = X.x if isinstance(X, InMemory) else X
            nothing = torch.zeros(0, device=resolve_device(self.device))
            return iter([self.predictor.distribution_for(Query(nothing, raw))])
        source = self.opened(X)
        quick = self._one_row if isinstance(source, InMemory) else None
        if quick and (predicted := quick.distribution(cast(InMemory, source).x)):
            return iter([predicted])
        return (predicted for predicted, _ in self.flagged(source, None))

    def distribution(self, X: Any) -> Distribution:
        """The predictions for all rows of X."""
        if not self.predictor.knows_its_doubt:
            raise DubitoError(UNCALIBRATED)
        source = X if isinstance(self.inputs, Unread) else self.opened(X)
        return join_rows(self.distributions(source), getattr(source, "rows", None))

    def predict(self, X: Any) -> Prediction:
        """The same, in NumPy."""
        return prediction_of(self.distribution(X))

    @cached_property
    def _one_row(self) -> OneRow | None:
        if self.dense or not (self.runs_in_torch and self.fitted.replays):
            return None
        return OneRow(self.inputs, self.signs, self.judged, self._quiet_threshold)

    def _quiet_threshold(self, level: float) -> Threshold | None:
        """None if there is anything to tell the user about that level."""
        needs_a_word = self.conformal.shortfall(level) or self.cautions(level)
        return None if needs_a_word else self.calibration.threshold(level)

    def used_by(self, owner: str, device: Any) -> Self:
        """With these two. It is the same object each time, so what it caches lasts."""
        if (key := (owner, str(device))) not in self._users:
            self._users[key] = replace(self, owner=owner, device=device)
        return self._users[key]

    @cached_property
    def _users(self) -> dict[tuple[str, str], Self]:
        return {}

    def embedded(
        self, X: Any, skip_broken: bool = False, verbose: bool = False
    ) -> InMemory | Stream:
        """X with any backbone's one pass made, so that it can be used again and again."""
        return embedded(self.inputs, self.opened(X), self.device, skip_broken, verbose)

    def chunks(self, X: Any) -> Iterator[Any]:
        """Some rows of X at a time, with any backbone's work done."""
        how = Embedder(resolve_device(self.device))
        for chunk, _ in self.opened(X).chunks(self.inputs.shape):
            self.inputs.check_kind(chunk)
            yield self.inputs.embed(chunk, how)

    def encoded_chunks(self, X: Any) -> Iterator[tuple[InputBatch, Any]]:
        """The same, encoded, and with a table's values."""
        start = 0
        for chunk in self.chunks(X):
            yield self.inputs.encode_with_values(chunk, start, self.owner)
            start += len(chunk)

    @cached_property
    def by_class(self) -> Self:
        """The model with sets whose level holds within each true class."""
        if self.conformal.of_classes():
            return self
        if not len(next(iter(self.views().values())).likelihood.labels):
            raise DubitoError("This model predicts a number, which has no classes to cover.")
        newness = self.newness and tuple(own.by_class() for own in self.newness)
        return replace(self, conformal=self.conformal.by_class(), newness=newness)

    def with_sets(self, by_class: bool | None) -> Self:
        """By default they hold within each class only for dense targets, where nearly all
        positions are of a few classes.
        """
        is_usual = by_class is None and self.dense and len(self.likelihood.labels)
        return self.by_class if by_class or is_usual else self

    def cautions(self, level: float) -> list[str]:
        """What a user should know of its regions at this level."""
        views = self.views().items()
        each = {name: v.conformal.caution(level, v.likelihood.labels) for name, v in views}
        return [f"For {name!r}: {text}" if name else text for name, text in each.items() if text]

    def checked_threshold(self, level: float) -> Threshold:
        """With an error if there is none, and any `cautions` as warnings."""
        if shortfall := self.conformal.shortfall(level):
            raise DubitoError(shortfall)
        for caution in self.cautions(level):
            warnings.warn(caution, stacklevel=4)
        return self.calibration.threshold(level)

    def regions(self, X: Any, level: float) -> dict[str, np.ndarray]:
        """Each row's conformal "set", or its "lower" and "upper"."""
        if region := self._one_row and self._one_row.region(X, level):
            return {name: values.numpy() for name, values in region.items()}
        threshold = self.checked_threshold(level)
        parts = [part.region(threshold) for part, _ in self.flagged(self.opened(X), None)]
        return {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}

    @property
    def group_column(self) -> str | None:
        """The one that named each training row's group."""
        aside = self.inputs.aside if isinstance(self.inputs, Frame) else {}
        return next((name for name, why in aside.items() if why == GROUPS), None)

    def targets(self, source: InMemory | Stream, y: Any) -> np.ndarray:
        """New rows' targets, in the order and the units of the model's."""
        found = targets_of(source, y)
        if soft := self.soft_labels(found, y):
            return soft.drawn()
        return self.likelihood.as_trained(as_targets_of([*self.likelihood.each_target], found, y))

    def soft_labels(self, y: np.ndarray, given: Any) -> SoftLabels | None:
        """New targets, if they are a probability for each of the model's classes."""
        classes = self.likelihood.labels
        return soft_labels(y, given, classes) if classes.ndim == 1 and classes.size else None

    def each_target(self) -> dict[Any, Self]:
        """By name, a view of each of several targets, to score it by. A single one has none."""
        views, calibrations = {}, self.conformal.each_target()
        for place, (name, likelihood) in enumerate(self.likelihood.each_target.items()):
            views[name] = replace(
                self,
                likelihood=likelihood,
                predictor=self.fitted.of_target(place),
                conformal=calibrations[place],
                held_out=self.held_out[place : place + 1],
                outcomes=self.outcomes and self.outcomes[place : place + 1],
                newness=self.newness and self.newness[place : place + 1],
                layout=replace(self.layout, target=name, more_targets=None),
                target_summary=self.target_summary and self.target_summary[place],
            )
        return views

    def views(self) -> dict[Any, Self]:
        """As `each_target`, with a single one as itself under None."""
        return self.each_target() or {None: self}

    def held_out_outcomes(self, purpose: str) -> Outcomes:
        """Of its one target, or an error that says what needs them."""
        if not self.outcomes:
            raise DubitoError(
                f"{purpose} rests on how the model did on held-out rows, and it has kept none. "
                "Calibrate it on labelled rows that it did not train on, or fit it again with "
                "some held out."
            )
        return self.outcomes[0]

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """Of its one target: the kinds of row beside the ordinary one."""
        return self.newness[0].kinds if self.newness else ()

    def scores_by_kind(self) -> dict[str, dict[str, float]]:
        """Of its one target: those for new subjects and for later rows, if it has such kinds."""
        return {NAMED[kind.sign]: kind.scores for kind in self.kinds if kind.sign in NAMED}

    def baseline(self, y: np.ndarray, weight: np.ndarray | None = None) -> Distribution:
        """One answer for every row: the best for the training rows, or failing those, for y."""
        summary = self.target_summary or self.likelihood.summary(y, weight)
        return self.likelihood.baseline(summary, len(y))

    def monitor(self, rate: float = FALSE_ALARMS) -> DriftMonitor:
        """A new monitor, which compares rows with the training rows."""
        return DriftMonitor(self.inputs, self.reference, rate, resolve_device(self.device))

    def monitor_if_any(self) -> DriftMonitor | None:
        """The same, unless it has no summary of those."""
        return self.monitor() if self.reference else None

    def execution(self) -> str:
        """Which paths its training took, and why."""
        if not self.runs_in_torch:
            return "wrapped: dubito trains nothing"
        paths = (f"{run.execution}: {run.reason}" for run in walk(self.predictor, Run))
        return " / ".join(dict.fromkeys(paths)) or "solved: no network is trained"

    def history(self) -> dict[str, np.ndarray]:
        """The curves of its first run, each (members, epochs)."""
        curves = next((run.curves for run in walk(self.predictor, Run)), {})
        return {name: curve.numpy().copy() for name, curve in curves.items()}

    def mean_curves(self) -> dict[str, list[float]]:
        """The same, averaged over the members that were still training."""
        return {name: np.nanmean(curve, 0).tolist() for name, curve in self.history().items()}

    def facts(self) -> dict[str, str]:
        """How it was trained, for a report."""
        facts = {"Method": self.method, "Execution": self.execution()}
        if isinstance(self.likelihood, LimitedLikelihood):
            facts["Likelihood"] = str(self.likelihood)
        return facts | {"Backbone": names} if (names := _backbone_names(self.inputs)) else facts

    @property
    def rows_at_once(self) -> int:
        return self.predictor.rows_at_once(self.likelihood)

    def flagged(
        self, X: Any, monitor: DriftMonitor | None
    ) -> Iterator[tuple[Distribution, np.ndarray]]:
        """As `distributions`, each with which of its rows the monitor finds unfamiliar."""
        self.check_not_dense("That")
        unseen, start = UnseenValues(self.inputs) if isinstance(self.inputs, Frame) else None, 0
        for chunk in self.chunks(X):
            x, values = (unseen or self.inputs).encode_with_values(chunk, start, self.owner)
            flags = monitor.add(chunk) if monitor else np.zeros(len(x), bool)
            raw = None if self.runs_in_torch else chunk
            for predicted in self.judged_in_parts(x, self.signs_of(values), raw):
                yield predicted, flags[: len(predicted)]
                flags = flags[len(predicted) :]
            start += len(x)
        for note in unseen.notes() if unseen else ():
            warnings.warn(note, ColumnWarning, stacklevel=3)


def embedded(
    inputs: Inputs, X: Any, device: Any, skip_broken: bool = False, verbose: bool = False
) -> InMemory | Stream:
    """As `Calibrated.embedded`, before there is a model."""
    source = open_source(X, inputs.takes_dictionaries)
    if not isinstance(inputs, EmbeddedFrame):
        return source
    from dubito.report.progress import counting_rows  # rich takes a while to import

    total = source.rows and source.rows * len(inputs.backbones)
    with counting_rows(_backbone_names(inputs), total, verbose) as advance:
        how = Embedder(resolve_device(device), skip_broken, advance)
        tables, ys = zip(*((inputs.embed(x, how), y) for x, y in source.chunks()), strict=True)
    return InMemory(pd.concat(tables), None if ys[0] is None else np.concatenate(ys))


def _backbone_names(inputs: Inputs) -> str:
    return ", ".join(dict.fromkeys(map(str, inputs.backbones.values())))
