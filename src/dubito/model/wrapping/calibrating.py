"""`calibrate` for a model that dubito does not run itself.

The labelled rows are all that dubito ever sees of such a model's data. So they do the work that
training rows do in `fit`: they show how a row is read, what is ordinary, and what subjects, time
and blanks do to the errors.
"""

from __future__ import annotations

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.arrays import class_places
from dubito.core.predictor import Query
from dubito.core.rows import RowInfo, TensorRows
from dubito.core.splits import folds_of
from dubito.data.copies import find_copies, fingerprints, serial_numbers, with_copies_together
from dubito.data.embedding import Embedder, item_of
from dubito.data.frames import with_blanks
from dubito.data.inputs import Inputs
from dubito.data.layout import Layout
from dubito.data.sampling import Sampling
from dubito.data.sources import InMemory, in_memory
from dubito.data.tables.columns import Category, Number
from dubito.data.tables.frame import Frame
from dubito.data.tables.leaks import find_leaks
from dubito.data.training import targets_of
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError, counted, listed
from dubito.model.model import Model
from dubito.model.training_set import with_roles
from dubito.model.wrapping.class_correction import ClassCorrection
from dubito.model.wrapping.error_model import ErrorModel
from dubito.model.wrapping.foreign import Correction, Examples, Foreign
from dubito.model.wrapping.own_models import OwnModels
from dubito.model.wrapping.reading import described, through
from dubito.model.wrapping.sources import HubSource, SavedPredictions
from dubito.uncertainty.calibration.conformal import calibration_of
from dubito.uncertainty.calibration.outcomes import Outcomes
from dubito.uncertainty.calibration.wild_targets import wild_targets
from dubito.uncertainty.distribution import Distribution, join_rows
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical, ClassMixture, classes_of
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.wild import warn_of_wild
from dubito.uncertainty.scored import Scored
from dubito.use.drift.background import Background, owners
from dubito.use.drift.reference import Reference
from dubito.use.newness.measuring import Measuring

_FOLDS, _FOLDS_IN_A_TRIAL, _FEWEST_ROWS = 5, 3, 5
# A class's probability is lower in its own rows than in others by so many standard errors.
_BACKWARDS = 4
# A model with no skill still misses by about as much as a constant does.
_OFF_THE_SCALE = 1.5


def calibrated_foreign(model: Model, X: Any, opened: Any, y: Any, sampling: Sampling) -> Model:
    """With all that it knows taken from the rows of X, in place of any earlier ones."""
    foreign, given = cast(Foreign, model.predictor), in_memory(opened, False)
    targets = targets_of(given, y)
    if targets.ndim > 1:
        raise DubitoError("A wrapped model has one target. Give y as one column.")
    info = sampling.info(given.table, len(targets))
    likelihood = _likelihood(foreign, targets)
    rows = _own_columns(model, given.x, y, targets)
    inputs, embedded = _described(model, rows, sampling, info)
    if isinstance(foreign.source, OwnModels):
        foreign = replace(foreign, source=foreign.source.taking(X, rows, inputs))
    foreign = replace(foreign, likelihood=likelihood, features=_plain_width(inputs))
    device = resolve_device(model.device)
    parts = InMemory(embedded).chunks()
    own = join_rows(foreign.own_distribution(chunk, device) for chunk, _ in parts)
    kept = _usable(likelihood, Scored(own, targets), info)
    index = torch.from_numpy(np.flatnonzero(kept))
    source = InMemory(embedded).take(kept)
    found = _Calibration(
        foreign, inputs, source, own[index], targets[kept], info.take(index), sampling, device
    )
    layout = model.layout if model.layout.targets else Layout.for_targets(y)
    return found.of(replace(model, layout=layout))


def _likelihood(foreign: Foreign, y: np.ndarray) -> Likelihood:
    if not isinstance(known := foreign.likelihood, Categorical):
        return Gaussian.of(y)
    if not len(known.labels):
        if y.dtype.kind == "f" and (y[np.isfinite(y)] % 1).any():
            raise DubitoError("y holds fractions, and so no classes. Give wrap task='regression'.")
        return Categorical(foreign.source.in_order(Categorical.of(y).classes))
    if (class_places(known.labels, y) < 0).all():
        raise DubitoError(
            f"y holds {listed(pd.unique(y))}, but the model's classes are {listed(known.labels)}. "
            "Use those, or give wrap classes=[...] with your names for them in that order."
        )
    return known


def _own_columns(model: Model, rows: Any, y: Any, targets: np.ndarray) -> Any:
    """Of a table, those that the model reads or that later tables will have too."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    source, labels = cast(Foreign, model.predictor).source, {str(c): c for c in rows.columns}
    if isinstance(source, OwnModels) and (read := source.columns_read(list(labels))):
        return rows[[labels[name] for name in read]]
    if not isinstance(source, SavedPredictions):
        return rows
    # A log has the target too, which the model of the errors must not see.
    names = {getattr(y, "name", None), *model.layout.targets}
    others = ((label, column) for label, column in rows.items() if str(label) not in source.columns)
    leaks = [label for label, column in others if label in names or _equal(column, targets)]
    return rows.drop(columns=leaks)


def _equal(column: pd.Series, targets: np.ndarray) -> bool:
    return not column.hasnans and np.array_equal(column.to_numpy(object), targets.astype(object))


def _described(model: Model, rows: Any, sampling: Sampling, info: RowInfo) -> tuple[Inputs, Any]:
    """How the rows are read, and the rows with any features found."""
    source, before = cast(Foreign, model.predictor).source, model.inputs
    if isinstance(source, HubSource):
        return through(source.classifier, rows, Embedder(resolve_device(model.device)))
    if not isinstance(rows, pd.DataFrame):
        if isinstance(source, SavedPredictions):
            raise DubitoError(
                f"X must be a table with the column {listed(source.columns)}. Give a DataFrame."
            )
        inputs, embedded = described(rows)
        return inputs, embedded if inputs.backbones else rows
    table = rows.set_axis([*map(str, rows.columns)], axis=1)
    table = table.assign(
        **{name: table[name].map(item_of) for name in before.backbones if name in table}
    )
    aside = sampling.no_inputs(table, takes_dates=True)
    if set(aside) >= set(table):
        aside = {}  # They are all that there is to compare rows by.
    aside = {name: why for name, why in aside.items() if name in table}
    # A file's reader gives a category as text, which might now be taken for numbers.
    read = table.drop(columns=list(aside))
    categories = (c.name for c in getattr(before, "used", ()) if isinstance(c, Category))
    read = read.astype({name: "category" for name in categories if name in read})
    inputs, embedded = described(read, getattr(source, "columns", ()))
    assert isinstance(inputs, Frame)
    weight = None if info.weight is None else info.weight.numpy()
    inputs = with_roles(inputs, embedded, weight, tuple(table.columns), aside, sampling)
    inputs = replace(inputs, forms=inputs.forms | getattr(before, "forms", {}))
    return inputs, table.assign(**{name: embedded[name] for name in inputs.backbones})


def _plain_width(inputs: Inputs) -> int:
    """Pixels, n-grams and very wide arrays would tell a few small trees nothing."""
    return inputs.plain_width if isinstance(inputs, Frame) else 0


def _usable(likelihood: Likelihood, own: Scored, info: RowInfo) -> np.ndarray:
    """Flags the rows that have some weight, and no wild target."""
    if isinstance(own.distribution, ClassMixture):
        _check_classes(own.distribution, own.targets)
    else:
        _check_numbers(own.distribution.answers()[:, 0], own.targets)
    wild = wild_targets(likelihood, own)
    warn_of_wild(own.y, wild, "the calibration")
    kept = ~wild if info.weight is None else ~wild & (info.weight.numpy() > 0)
    if kept.sum() < _FEWEST_ROWS:
        raise DubitoError(
            f"calibrate was given {counted(kept.sum(), 'row')}, and a level of 0.9 needs at least "
            "9. Label more; a few hundred give steady coverage."
        )
    return kept


def _check_numbers(predicted: Tensor, y: Tensor) -> None:
    if set(y.tolist()) == {0, 1} and ((predicted > 0) & (predicted < 1)).all():
        raise DubitoError(
            "y holds only 0 and 1, and the predictions look like probabilities. Give wrap "
            "task='classification'."
        )
    if (y - predicted).abs().median() > _OFF_THE_SCALE * (y - y.median()).abs().mean() > 0:
        warnings.warn(
            f"The predictions lie around {float(predicted.median()):.3g}, and y around "
            f"{float(y.median()):.3g}. They miss it by more than a constant would. If the model "
            "predicts a transform of y, such as its logarithm, wrap a function that undoes that.",
            stacklevel=6,
        )


def _check_classes(own: ClassMixture, y: Tensor) -> None:
    """Calibrating would hide either mistake, and flatten the probabilities to base rates."""
    if len(y.unique()) == 1:
        raise DubitoError(
            f"Every calibration row is of class {listed(own.classes[y[:1].numpy()])}, so the model "
            "would learn to answer only that. Give rows with the shares of the classes that you "
            "will meet."
        )
    truth = torch.nn.functional.one_hot(y, len(own.classes)).double()
    probs, truth = (each - each.mean(0) for each in (own.probs, truth))
    correlations = (probs * truth).sum(0) / (probs.norm(dim=0) * truth.norm(dim=0)).clamp(
        min=1e-300
    )
    if len(wrong := own.classes[(correlations * len(y) ** 0.5 < -_BACKWARDS).numpy()]) > 1:
        raise DubitoError(
            f"The probabilities of {listed(wrong)} are lowest in those classes' own rows, so the "
            "classes seem to be in another order than the outputs. Name them in the outputs' "
            "order with classes=[...]; one output alone is the probability of the second."
        )


@dataclass(frozen=True, eq=False)
class _Calibration:
    """The usable rows, with what the model itself predicts for them."""

    foreign: Foreign
    inputs: Inputs
    source: InMemory
    own: Distribution
    y: np.ndarray
    given_info: RowInfo
    sampling: Sampling
    device: torch.device

    def of(self, model: Model) -> Model:
        likelihood, measuring = self.foreign.likelihood, self._measuring
        self._warn_of_leaks()
        every = torch.arange(len(self.y))
        correction, tested, predicted = self._learned(every, self._rows.info, _FOLDS)
        foreign = replace(self.foreign, correction=correction)
        held_out: tuple[Scored, ...] = (self._scored(foreign, tested, predicted),)
        newness = None
        if measuring:
            rehearsed = [self._rehearsed(*division) for division in measuring.rehearsal.divisions]
            newness, held_out = measuring.newness(likelihood, held_out, lambda trials: rehearsed)
        periods = measuring.periods_of(held_out[0]) if measuring else None
        reference = self._reference()
        if isinstance(own := foreign.source, OwnModels):
            background = reference.background if reference else None
            foreign = replace(
                foreign, source=own.with_sample(self.source.x, self.inputs, background)
            )
        return replace(
            model,
            inputs=self.inputs,
            likelihood=likelihood,
            predictor=foreign,
            conformal=calibration_of(held_out, 0),
            held_out=(held_out[0]._replace(rows=None, again=None),),
            reference=reference,
            outcomes=(Outcomes.of(held_out[0], periods),),
            signs=measuring.reader if measuring else None,
            newness=tuple(newness) if newness else None,
            scores=None,
        )

    @cached_property
    def _encoded(self) -> tuple[Tensor, Tensor | None]:
        each = [self.inputs.encode_with_values(x) for x, _ in self.source.chunks(self.inputs.shape)]
        x, values = zip(*each, strict=True)
        return torch.cat(x), None if values[0] is None else torch.cat(values)

    @cached_property
    def _rows(self) -> TensorRows:
        """With copies of a row in one group."""
        (x, values), y, info = (
            self._encoded,
            self.foreign.likelihood.encode(self.y),
            self.given_info,
        )
        ignored = serial_numbers(values, self.inputs)
        copies = find_copies(fingerprints(self.inputs, x, values, ignored), y, values, ignored)
        info = info if copies is None else with_copies_together(info, copies)
        return TensorRows(x, y, self.inputs.spec, info)

    @cached_property
    def _examples(self) -> Examples:
        x, weights = self.foreign.plain_features(self._rows.x), self._rows.weights.double().numpy()
        return Examples(self.own, x, self.own.targets(self.y), weights, self._numbers())

    def _numbers(self) -> Tensor:
        """Flags the features of plain numbers. A new level, subject or date is measured apart."""
        found = torch.zeros(self.foreign.features, dtype=torch.bool)
        if isinstance(frame := self.inputs, Frame):
            subjects = self._measuring and self._measuring.reader.subjects
            apart = {frame.time, subjects.name if subjects else None}
            for column, start in frame.starts().items():
                found[start] = isinstance(column, Number) and column.name not in apart
        return found

    def _learned(
        self, among: Tensor, info: RowInfo, folds: int
    ) -> tuple[Correction, Tensor, Distribution]:
        """From the rows at these positions. And for some of those, out-of-fold predictions."""
        likelihood = self.foreign.likelihood
        divided = folds_of(info.take(among), likelihood.strata(self._rows.y[among]), folds, 0)
        kind = ClassCorrection if isinstance(likelihood, Categorical) else ErrorModel
        correction, predicted = kind.learned(self._examples.take(among), divided.pairs())
        tested = divided.tested(0).sort().values
        return correction, among[tested], predicted[tested]

    def _rehearsed(self, kept: Tensor, held: Tensor) -> Distribution:
        """What a calibration on the `kept` rows alone would give for the `held` ones."""
        try:
            correction = self._learned(kept, self._rows.info, _FOLDS_IN_A_TRIAL)[0]
        except DubitoError:  # Too few groups or times are left to make folds of.
            correction = self._learned(kept, RowInfo(), _FOLDS_IN_A_TRIAL)[0]
        tested = self._examples.take(held)
        return correction(tested.own, tested.x)

    def _scored(self, foreign: Foreign, tested: Tensor, predicted: Distribution) -> Scored:
        rows, raw = self._rows.take(tested), self.source.take(tested.numpy())
        names, places = owners(self.inputs, rows.x.shape[1])

        def again(some: Tensor, x: Tensor) -> Distribution:
            """A column whose features were changed is blank."""
            changed = torch.zeros(len(x), len(names)).index_add_(
                1, places, 1.0 * (x != rows.x[some])
            )
            blanks = pd.DataFrame(changed.numpy() > 0, columns=names)[self._may_be_blank]
            return foreign.distribution_for(Query(x, with_blanks(raw.take(some.numpy()).x, blanks)))

        scored = rows.scored_by(predicted, foreign.likelihood)
        return scored._replace(y=self.y[tested.numpy()], again=again)

    @cached_property
    def _may_be_blank(self) -> list[str]:
        """The columns for whose blanks the model still has an answer."""
        found, first = [], self.source.take(np.arange(2)).x
        for name in owners(self.inputs, self.inputs.shape[0])[0]:
            with suppress(DubitoError), warnings.catch_warnings(action="ignore"):
                blanks = pd.DataFrame({name: [True, False]})
                self.foreign.own_distribution(with_blanks(first, blanks), self.device)
                found.append(name)
        return found

    @cached_property
    def _measuring(self) -> Measuring | None:
        """Subjects and times are looked for in the model's errors, and not in the target."""
        if (values := self._encoded[1]) is None or not isinstance(self.inputs, Frame):
            return None
        targets = self.own.targets(self.y)
        if isinstance(self.own, ClassMixture):
            errors = 1 - self.own.log_prob(targets).exp().numpy()
        else:
            errors = (targets - self.own.answers()[:, 0]).numpy()
        of_errors = Gaussian.of(errors)
        rows = replace(self._rows, y=of_errors.encode(errors))
        has_gaps = self.foreign.can_be_called
        found = Measuring.of(self.inputs, rows, values, None, of_errors, self.sampling, 0, has_gaps)
        return found and replace(found, rehearsal=replace(found.rehearsal, rows=self._rows))

    def _reference(self) -> Reference | None:
        classes = classes_of(self.foreign.likelihood, self.y)
        found = Reference.of(self.source, self.inputs, None, self._rows.info, classes)
        if found is None or found.background is None:
            return found
        return replace(found, background=Background.as_given(self.source, self.inputs))

    def _warn_of_leaks(self) -> None:
        """A log may have columns that were filled in once the target was known."""
        if isinstance(source := self.foreign.source, SavedPredictions):
            frame = cast(Frame, self.inputs)
            others = frame.plain().using(c for c in frame.used if c.name not in source.columns)
            task = self.foreign.likelihood.task
            for leak in find_leaks(others, self.source.x, self.y, task) if others.used else ():
                warnings.warn(leak, stacklevel=6)
