"""A user's training data, read: the rows, their targets and what else is known of each."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from dubito.arrays import class_indices, finite_numbers, to_targets
from dubito.core.method import Method
from dubito.core.rows import RowInfo
from dubito.data import training
from dubito.data.inputs import Inputs
from dubito.data.sampling import Sampling, without_columns
from dubito.data.soft_labels import soft_labels
from dubito.data.sources import InMemory, Stream, draw_weights, open_source
from dubito.data.tables.columns import Number
from dubito.data.tables.frame import Frame
from dubito.errors import DubitoError
from dubito.methods.settings import Settings, likelihood_named
from dubito.model.backbone_choice import MediaReader
from dubito.model.likelihood_choice import PILOT_ROWS, are_explained, choose_likelihood
from dubito.model.model import Model
from dubito.nets.user.module import UserModule
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.limited import LimitedLikelihood
from dubito.uncertainty.likelihoods.several import Several, about, target_names
from dubito.uncertainty.likelihoods.several_mixtures import as_targets_of
from dubito.uncertainty.likelihoods.wild import stray_values
from dubito.use.predict.calibrated import embedded

_PILOT_VALUES = 2**21


class Given(NamedTuple):
    """The user's own validation rows."""

    source: InMemory | Stream
    y: np.ndarray
    info: RowInfo


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """`y`, `info` and `lines` have an entry for each row of `source`."""

    source: InMemory | Stream
    inputs: Inputs
    y: np.ndarray
    names: list[str]
    """Of several targets."""
    info: RowInfo
    lines: pd.Index | None
    """Where each row stands in its file, or in X if some were left out."""
    notes: list[str]
    """What was chosen for the user's images and texts."""
    classes: np.ndarray | None = None
    """Of soft labels. `y` is drawn from those, and may lack a rare class."""
    given: Given | None = None

    @property
    def weight(self) -> np.ndarray | None:
        return None if self.info.weight is None else self.info.weight.numpy()

    def usable(self, kind: type[Likelihood], stray_only: bool = True) -> np.ndarray:
        """Flags the rows that have some weight, and no wild target.

        With `stray_only`, a target that the inputs explain, or that many rows share, is not wild.
        """
        wild = np.zeros(len(self.y), bool)
        for name, y in zip(self.names or [""], self.y.reshape(len(wild), -1).T, strict=True):
            with about(name) if name else nullcontext():
                far = kind.wild(y)
            wild |= self._stray(finite_numbers(y), far) if stray_only and far.any() else far
        return self.weighty & ~wild

    @property
    def weighty(self) -> np.ndarray:
        return np.ones(len(self.y), bool) if self.weight is None else self.weight > 0

    def _stray(self, y: np.ndarray, far: np.ndarray) -> np.ndarray:
        stray = stray_values(y, far)
        if stray.any() and self._is_table:
            some = np.union1d(self._some(~far), np.flatnonzero(far)[:PILOT_ROWS])
            explained = are_explained(self._encoded(some), y[some], far[some])
            stray[some[explained]] = False
            stray &= not explained[far[some]].all()
        return stray

    def likelihood(
        self, kind: type[Likelihood], name: str | None, usable: np.ndarray, as_checkpointed: bool
    ) -> tuple[Likelihood, str | None]:
        """The one of that `name`, or else that `kind`. For "auto", also what it is and why."""
        if self.classes is not None:
            return Categorical(self.classes), None
        reasons = []

        def make(place: Any) -> Likelihood:
            every = self.y if place is None else _typed(self.y[:, place])
            y, weight = every[usable], None if self.weight is None else self.weight[usable]
            if name is None:
                return kind.of(y, weight)
            # The limits must also hold the validation targets.
            more = (
                y[:0]
                if self.given is None
                else self.given.y.reshape(len(self.given.y), -1)[:, place or 0]
            )
            both, chosen = np.concatenate([y, _typed(more)]), name
            if name == "auto":
                sample = partial(self._sample, every, usable)
                chosen, why = choose_likelihood(
                    _typed(both), sample if self._is_table else None, as_checkpointed
                )
            found = likelihood_named(chosen)(y, weight)
            if len(more) and isinstance(found, LimitedLikelihood):
                weight = None if weight is None else np.append(weight, [weight.mean()] * len(more))
                found = likelihood_named(chosen)(both, weight)
            if name == "auto":
                target = "" if place is None else f" for {self.names[place]!r}"
                reasons.append(f"{found}{target}, since {why}")
            return found

        found = Several.made_by(make, self.names) if self.names else make(None)
        return found, "; ".join(reasons) or None

    @property
    def _is_table(self) -> bool:
        return isinstance(self.source, InMemory) and self.inputs.spec.is_table

    def _sample(self, y: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        some = self._some(usable)
        return self._encoded(some), y[some]

    def _some(self, flags: np.ndarray) -> np.ndarray:
        most = min(max(_PILOT_VALUES // self.inputs.shape[0], 200), PILOT_ROWS)
        return np.random.default_rng(0).permutation(np.flatnonzero(flags))[:most]

    def _encoded(self, rows: np.ndarray) -> np.ndarray:
        assert isinstance(self.source, InMemory)
        return self.inputs.encode(self.source.take(rows).x).numpy()


def read_training_set(
    settings: Settings,
    method: Method,
    kind: type[Likelihood],
    X: Any,
    y: Any,
    sampling: Sampling,
    start: Model | UserModule | None,
    lines: pd.Index | None,
    skip_broken: bool,
    as_checkpointed: bool = False,
    reader: type[MediaReader] = MediaReader,
) -> TrainingSet:
    """Learn how to read X, unless the model to `start` from says. A module has its own needs."""
    dictionaries = start.inputs.takes_dictionaries if isinstance(start, Model) else bool(start)
    source, given_y = open_source(X, dictionaries), y
    training.check_targets(source, y)  # Before a pass that may take hours.
    info = sampling.info(source.table, source.rows or (None if y is None else len(y)))
    if (draws := draw_weights(X)) is not None:
        info = info.drawn_by(torch.from_numpy(draws))
    names = () if source.table is None else tuple(map(str, source.table.columns))
    aside = sampling.no_inputs(source.table, takes_dates=isinstance(settings.net, str))
    if not isinstance(start, Model):
        source = without_columns(source, aside)

    def keep(kept: np.ndarray) -> None:
        nonlocal y, info, lines
        lines = pd.RangeIndex(len(kept), name="row") if lines is None else lines
        y = None if y is None else to_targets(y)[kept]
        info, lines = info.take(torch.from_numpy(kept)), lines[kept]

    if isinstance(source, InMemory) and info.weight is not None and not info.weight.all():
        source = source.take(kept := info.weight.numpy() > 0)
        keep(kept)
    notes: list[str] = []
    soft = None
    if isinstance(start, Model):
        inputs = start.inputs.named_after(source.table)
        source = start.embedded(source, verbose=settings.verbose)
        several = list(start.likelihood.each_target)
        y = training.targets_of(source, y)
        soft = start.soft_labels(y, given_y)
        y = soft.drawn() if soft else as_targets_of(several, y, given_y)
    else:
        read = reader(source, settings, method, skip_broken, as_checkpointed).read()
        source, notes, y = read.source, read.notes, read.y if y is None else y
        if read.kept is not None and not read.kept.all():
            keep(read.kept)
        dtype, pretrained = (start.input_dtype, start.pretrained) if start else (None, False)
        weight = None if info.weight is None else info.weight.numpy()
        known = weight if source.rows or y is not None else None
        inputs, y = training.scan(source, y, dtype, pretrained, read.inputs, known)
        if read.grey_range is not None:
            inputs = replace(inputs, grey_range=read.grey_range)
        if kind.task != Gaussian.task and (soft := soft_labels(y, given_y)):
            y = soft.drawn()
        several = target_names(given_y, y.shape[1]) if y.ndim == 2 else []
        if isinstance(inputs, Frame) and names and source.table is not None:
            inputs = with_roles(inputs, source.table, weight, names, aside, sampling)
    if source.rows is None:
        sampling.info(None, len(y))  # Only now is it known how many rows there are.
    if soft and source.rows is None:
        raise DubitoError("Soft labels need rows that can be indexed. Pass such a dataset.")
    info = replace(info, soft_labels=torch.from_numpy(soft.probs).float()) if soft else info
    return TrainingSet(
        source, inputs, y, several, info, lines, notes, soft.classes if soft else None
    )


def with_given(
    found: TrainingSet, X_val: Any, y_val: Any, sampling: Sampling, settings: Settings
) -> TrainingSet:
    """With the user's own validation rows, if there are any."""
    if X_val is None:
        if y_val is not None:
            raise DubitoError("y_val needs its rows. Give X_val too, or leave both out.")
        return found
    try:
        given = open_source(X_val, found.inputs.takes_dictionaries)
        source = embedded(found.inputs, given, settings.device, verbose=settings.verbose)
        y, classes = training.targets_of(source, y_val), found.classes
        soft = None if classes is None else soft_labels(y, y_val, classes)
        y = soft.drawn() if soft else as_targets_of(found.names, y, y_val)
        info = sampling.for_other_rows(given.table).info(given.table, len(y))
        if classes is not None:
            probs = soft.probs if soft else np.eye(len(classes))[class_indices(classes, y)]
            info = replace(info, soft_labels=torch.from_numpy(probs).float())
    except DubitoError as error:
        raise DubitoError(f"In X_val and y_val: {error}") from error
    if isinstance(source, InMemory) and info.weight is not None:
        kept = info.weight > 0
        source, y, info = source.take(kept.numpy()), y[kept.numpy()], info.take(kept)
    return replace(found, given=Given(source, y, info))


def warn_of_one_hot(found: TrainingSet, kind: type[Likelihood]) -> None:
    y = found.y
    if (
        kind.task != Gaussian.task
        and found.names
        and y.dtype.kind in "biuf"
        and (y.sum(1) == 1).all()
    ):
        warnings.warn(
            "Each row of y has a single 1, as one-hot labels do, but its columns are read as "
            "separate yes/no labels. For one class a row, pass y.argmax(1).",
            stacklevel=4,
        )


def with_roles(
    frame: Frame,
    table: pd.DataFrame,
    weight: np.ndarray | None,
    names: tuple[str, ...],
    aside: dict[str, str],
    sampling: Sampling,
) -> Frame:
    """With its column of times, those that are set `aside`, and numbers scaled by the weights."""
    if weight is not None:
        frame = frame.using(
            Number.of(c.name, frame.values_of(c, table), weight) if isinstance(c, Number) else c
            for c in frame.used
        )
    frame = replace(frame, time=sampling.time_column).with_constants(table)
    return replace(frame, names=names, aside=frame.aside | aside) if aside else frame


def _typed(column: np.ndarray) -> np.ndarray:
    """A column of a frame whose columns differ in type comes as objects."""
    return pd.Series(column).infer_objects().to_numpy() if column.dtype == object else column
