"""`monitor`: a model's estimated scores and the drift of its rows, period by period."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from dubito.arrays import class_indices, class_places, to_numpy
from dubito.data.sampling import times_of
from dubito.data.sources import InMemory
from dubito.data.tables.frame import Frame
from dubito.data.tables.reading import DATES
from dubito.errors import ColumnWarning, DubitoError, counted, listed
from dubito.process import ignoring_warnings
from dubito.report.text import show_score
from dubito.uncertainty.distribution import Distribution, join_rows
from dubito.uncertainty.likelihoods.several_mixtures import as_targets_of
from dubito.uncertainty.scored import Scored
from dubito.use.drift.watch import DriftMonitor
from dubito.use.monitor.dense import errors_by_row
from dubito.use.monitor.effects import Effects
from dubito.use.monitor.estimate import (
    UNTRUSTED,
    Estimate,
    by_target,
    caution_on_weights,
    forecasters,
)
from dubito.use.monitor.findings import Drifted, Monitoring, Period
from dubito.use.monitor.forecast import Forecaster
from dubito.use.monitor.periods import Periods, periods_of
from dubito.use.predict.calibrated import Calibrated
from dubito.use.predict.maps import targets_for

# An error is worse once it is this many times as large, and for classes a point larger too.
_WORSE, _WORSE_BY = 1.25, 0.01
# In standard deviations of the target.
_LARGE_EFFECT = 0.25
_ALPHA, _MOST_RANKED = 0.01, 30


def own_time(model: Calibrated) -> str | None:
    """The column that ordered its training rows, if it reads that."""
    inputs = model.inputs
    used = inputs.used if isinstance(inputs, Frame) else ()
    return next((column.name for column in used if column.name == cast(Frame, inputs).time), None)


def monitored(model: Calibrated, rows: InMemory, y: Any, time: Any, period: str) -> Monitoring:
    """The work of `monitor`."""
    each = forecasters(model)
    time = own_time(model) if time is None and rows.table is not None else time
    if time is None:
        if period != "auto":
            raise DubitoError(f"Periods of a {period} need each row's date. Name the time column.")
        periods, column = Periods({"all": np.arange(rows.rows)}), None
    else:
        times = times_of(_as_the_model_reads(model, rows, time), rows.table, rows.rows)
        periods, column = periods_of(times, period), str(times.name)
    rows = cast(InMemory, model.embedded(InMemory(rows.x)))
    if y is not None and model.dense:
        y = _row_errors(model, rows, y)
    elif y is not None:
        # NumPy would turn a NaN among texts into "nan".
        array = np.array(y, object) if isinstance(y, list | tuple) else to_numpy(y, "y")
        y = as_targets_of(list(model.likelihood.each_target), array, y)
        if len(y) != rows.rows:
            raise DubitoError(
                f"X has {rows.rows} rows but y has {len(y)}. Give None where a label is not known."
            )
    rows = InMemory(rows.x, y)
    background = model.reference and model.reference.background
    effects = Effects(model, background, column) if background else None
    notes = [f"There are no rows in {listed(periods.empty)}."] if periods.empty else []
    notes += () if y is None or model.dense else _on_new_classes(model, y)
    with ignoring_warnings(ColumnWarning):
        found = [
            _Check(model, each, effects, rows.take(places), len(periods.rows)).period(name)
            for name, places in periods.rows.items()
        ]
    notes += filter(None, [caution_on_weights(model)])
    if model.reference is None:
        notes.append("No row was checked for drift: the model has no summary of its training rows.")
    facts = {"Target": ", ".join(model.layout.targets)} if model.layout.targets else {}
    if len(classes := model.likelihood.labels) == 2 and not (
        model.likelihood.each_target or model.dense
    ):
        facts["Second class"] = str(classes[1])
    held_out = by_target({name: forecaster.held_out() for name, forecaster in each.items()})
    return Monitoring(found, held_out, periods.unit, tuple(notes), facts | model.facts())


def _row_errors(model: Calibrated, rows: InMemory, y: Any) -> np.ndarray:
    """For dense targets, these stand in for y. A row whose targets are None gets NaN."""
    if len(y) != rows.rows:
        raise DubitoError(
            f"X has {rows.rows} rows but y has {len(y)}. Give None where a label is not known."
        )
    errors, known = np.full(rows.rows, np.nan), np.array([own is not None for own in y])
    if known.any():
        targets = targets_for(model, rows.take(known), [own for own in y if own is not None])
        errors[known] = errors_by_row(model, rows.take(known).x, targets)
    return errors


def _as_the_model_reads(model: Calibrated, rows: InMemory, time: Any) -> Any:
    """A column of dates as text, since the model knows whether its days come first."""
    if isinstance(time, str) and isinstance(model.inputs, Frame) and rows.table is not None:
        for column in model.inputs.by_kind.get(DATES, ()):
            if column.name == time and time in rows.table and rows.table[time].dtype.kind != "M":
                return model.inputs.values_of(column, rows.table)
    return time


@dataclass(frozen=True, eq=False)
class _Check:
    """One period's rows, with any labels. For dense targets, each row's error stands for those."""

    model: Calibrated
    forecasters: dict[str | None, Forecaster]
    effects: Effects | None
    rows: InMemory
    periods: int
    """How many are checked, which share the chance of a false alarm."""

    def period(self, name: str) -> Period:
        found = self._estimate
        actual = by_target(self._actual) if self._actual else np.nan
        alarms = [
            *self._unfamiliar(),
            *self._worse(),
            *self._moved(),
            *self._worse_than_estimated(),
        ]
        return Period(
            name,
            self.rows.rows,
            max((len(rows) for rows, _ in self._labelled.values()), default=0),
            found.frame().assign(actual=actual),
            float(found.unfamiliar.mean()) if found.monitor else None,
            found.trusted,
            [each for each, _ in self._drifted],
            alarms,
        )

    @cached_property
    def _watch(self) -> DriftMonitor | None:
        return self.model.monitor_if_any()

    @cached_property
    def _predicted(self) -> list[tuple[Distribution, np.ndarray]]:
        return list(self.model.flagged(self.rows.x, self._watch))

    @cached_property
    def _estimate(self) -> Estimate:
        if self.model.dense or not self._labelled:  # Then the predictions need not be kept.
            return Estimate.of(self.model, self.rows.x)
        return Estimate.of_parts(self.model, self._predicted, self._watch)

    @cached_property
    def _labelled(self) -> dict[str | None, tuple[np.ndarray, np.ndarray]]:
        """For each target that has any labels, their positions and the labels."""
        if self.rows.y is None:
            return {}
        found, columns = {}, self.rows.y.reshape(self.rows.rows, -1).T
        for (name, view), y in zip(self.model.views().items(), columns, strict=True):
            if not (blank := _are_blank(view, y)).all():
                found[name] = np.flatnonzero(~blank), view.likelihood.as_trained(y[~blank])
        return found

    @cached_property
    def _actual(self) -> dict[str | None, pd.Series]:
        if not self._labelled:
            return {}
        if self.model.dense:
            errors = self._labelled[None][1]
            return {None: self.forecasters[None].scores(errors, errors, np.ones(len(errors)))}
        found, whole = {}, join_rows(part for part, _ in self._predicted)
        each = dict(zip(self.forecasters, whole.marginals or [whole], strict=True))
        for name, (rows, y) in self._labelled.items():
            known, errors = ~_of_new_classes(self.model.views()[name], y), np.ones(len(y))
            if known.any():
                errors[known] = Scored(each[name][torch.from_numpy(rows[known])], y[known]).errors()
            scores, positive = self.forecasters[name].scores, self._estimate.expected[name].positive
            found[name] = scores(errors, positive[rows], np.ones(len(y)))
            if "recall" in found[name] and known.any():  # A new class is no missed second class.
                found[name]["recall"] = scores(errors, positive[rows], 1.0 * known)["recall"]
        return found

    @cached_property
    def _drifted(self) -> list[tuple[Drifted, float]]:
        """With the p-value of each, the greatest effect first."""
        if not (watch := self._estimate.monitor):
            return []
        table, effects = watch.drift().query("drifted"), self.effects
        moves = effects.of(self.rows, [*table.index[:_MOST_RANKED]]) if effects else {}
        found = []
        for name, row in table.iterrows():
            shares = row["rows"], float(row["training"]), float(row["new"])
            calendar = bool(effects and name in effects.calendar)
            effect, change = moves.get(name, (None, ""))
            found.append((Drifted(name, *shares, effect, change, calendar), row["p"]))
        return sorted(found, key=lambda pair: -(pair[0].effect or 0))

    def _unfamiliar(self) -> Iterator[str]:
        watch, flags = self._estimate.monitor, self._estimate.unfamiliar
        if watch is None or self._estimate.trusted:
            return
        count = watch.unfamiliar
        if self.effects and self.effects.calendar:
            count = round(count * self.effects.unfamiliar_at_any_time(self.rows.take(flags), watch))
        if watch.too_many(count, UNTRUSTED, self.periods) or watch.share_from_elsewhere(
            self.periods
        ):
            yield self._estimate.distrust
            yield from watch.unseen_values.notes() if watch.unseen_values else ()

    def _worse(self) -> Iterator[str]:
        for place, (name, forecaster) in enumerate(self.forecasters.items()):
            usual, found = forecaster.held_out(), self._estimate.forecasts[name]
            # A few held-out rows may have been lucky, and the estimate may lean one way.
            limit = _beyond(max(forecaster.error_of(usual), forecaster.usual_error()), usual)
            if np.quantile(found.draws, 0.05) <= limit:
                continue
            if self.effects and self.effects.calendar:
                at_any_time = forecaster(self.effects.out_of_season(self.rows)[place])
                if at_any_time.error <= limit:
                    continue
            yield (
                f"The estimated {_told(name, found.scores['estimate'])}, against {_shown(usual)} "
                "on held-out rows."
            )

    def _moved(self) -> Iterator[str]:
        for each, p in self._drifted:
            large = (each.effect or 0) >= _LARGE_EFFECT
            if large and not each.calendar and p < _ALPHA / self.periods:
                yield (
                    f"{each.column!r} has drifted ({each.new:.0%} of rows are {each.rows}, against "
                    f"{each.training:.0%} in training), and moves the predictions by {each.change}."
                )

    def _worse_than_estimated(self) -> Iterator[str]:
        for name, actual in self._actual.items():
            forecaster = self.forecasters[name]
            found = forecaster(self._estimate.expected[name].take(self._labelled[name][0]))
            by_chance = np.quantile(found.draws, 1 - _ALPHA / self.periods)
            if forecaster.error_of(actual) > max(by_chance, _beyond(found.error, actual)):
                yield (
                    f"Labels show that the {_told(name, actual)}, where "
                    f"{_shown(found.scores['estimate'])} was expected."
                )


def _are_blank(view: Calibrated, y: np.ndarray) -> np.ndarray:
    return pd.isna(y) | pd.Series(y).isin({""} - {*view.likelihood.labels}).to_numpy()


def _of_new_classes(view: Calibrated, y: np.ndarray) -> np.ndarray:
    """Flags the labels that the model can never give."""
    classes = view.likelihood.labels
    return class_places(classes, y) < 0 if len(classes) else np.zeros(len(y), bool)


def _on_new_classes(model: Calibrated, y: np.ndarray) -> Iterator[str]:
    """A note on any, or an error if no label is a known one, and so all may be misspelled."""
    for view, column in zip(model.views().values(), y.reshape(len(y), -1).T, strict=True):
        given = column[~_are_blank(view, column)]
        if (new := _of_new_classes(view, given)).any():
            if new.all():
                class_indices(view.likelihood.labels, given)
            yield (
                f"The model lacks the class of {counted(new.sum(), 'labelled row')}, which count "
                f"as mistakes: {listed(pd.unique(given[new]))}."
            )


def _beyond(error: float, scores: pd.Series) -> float:
    """The error above which a model has grown worse."""
    return max(_WORSE * error, error + _WORSE_BY * ("accuracy" in scores))


def _shown(scores: pd.Series) -> str:
    return show_score(scores.index[0], scores.iloc[0])


def _told(target: str | None, scores: pd.Series) -> str:
    name = scores.index[0].replace("rmse", "typical error") + (f" for {target!r}" if target else "")
    return f"{name} is {_shown(scores)}"
