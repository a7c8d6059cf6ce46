"""One dense model on labelled rows. Counts are of every position, and the rest of a sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from dubito.data.sources import InMemory
from dubito.errors import listed
from dubito.evaluation.dense.examples import examples_of
from dubito.evaluation.one_model.assessing import assess_predictions
from dubito.evaluation.one_model.breakdown import breakdown
from dubito.evaluation.one_model.findings import Assessment, Breakdown, Scores
from dubito.model.model import Model
from dubito.uncertainty.distribution import Threshold
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.maps import FOR_SCORES, Map, sampled
from dubito.uncertainty.metrics.dense import (
    auroc_for_mistakes,
    confusion_of,
    entities_in,
    iou_of,
    mark_entities,
)
from dubito.uncertainty.scored import Scored
from dubito.use.predict.maps import answers, with_targets

# A class is named if its coverage is so far under the level, in at least so many rows.
_SHORT, _FEWEST_ROWS = 0.05, 10


def assess_densely(
    model: Model,
    rows: InMemory,
    targets: Sequence[np.ndarray],
    level: float = 0.9,
    weight: np.ndarray | None = None,
) -> Assessment:
    """Any backbone's pass should have been made, since a few rows are predicted again."""
    likelihood, monitor = model.dense, model.monitor_if_any()
    assert likelihood
    threshold, flags = model.calibration.threshold(level), list[bool]()
    counts = _Counts(likelihood, threshold) if len(likelihood.labels) else None

    def counting() -> Iterator[tuple[Map, Tensor]]:
        each = with_targets(model, answers(model, rows, monitor), targets)
        for row, (answer, y) in enumerate(each):
            flags.append(answer.unfamiliar)
            if counts:
                counts.add(answer.map, y, 1 if weight is None else weight[row])
            yield answer.map, y

    scored = sampled(counting(), likelihood, rows.rows, weight, most=FOR_SCORES)
    found = assess_predictions(model, scored, level)
    if counts:
        scores = _in_order(found.scores | counts.scores() | {"auroc": auroc_for_mistakes(scored)})
        parts = counts.breakdown(level)
    else:
        covered = scored.distribution.coverage(threshold, scored.targets)
        table = pd.DataFrame({name: values.numpy() for name, values in covered.items()})
        scores, parts = found.scores, breakdown(scored, table, model.calibration, level)
        parts = parts._replace(
            parts={name: _shares(own, len(table)) for name, own in parts.parts.items()}
        )
    warnings = [monitor.warning() if monitor else None, *found.warnings, parts.warning]
    return replace(
        found,
        rows=rows.rows,
        scores=scores | ({"unfamiliar": float(np.mean(flags))} if monitor else {}),
        breakdown=parts,
        warnings=tuple(filter(None, [*warnings, *model.cautions(level)])),
        drift=monitor.drift() if monitor else None,
        notes=tuple(monitor.notes()) if monitor else (),
        facts=model.facts() | {"Calibrated on": f"{_evidence(model):,} rows or groups"},
        examples=partial(examples_of, model, rows, targets, _row_errors(scored), flags, threshold),
    )


def _evidence(model: Model) -> int:
    return max(each.evidence for each in model.conformal.of_classes() or [model.conformal])


def _shares(scores: Scores, total: int) -> Scores:
    """A count of sampled positions would mean nothing to a reader."""
    return {"share": scores["rows"] / total} | {k: v for k, v in scores.items() if k != "rows"}


def _in_order(scores: Scores) -> Scores:
    return {name: scores[name] for name in ("miou", "entity_f1") if name in scores} | scores


def _row_errors(scored: Scored) -> pd.Series:
    """Of the rows that have any target."""
    assert scored.origin is not None
    return pd.Series(scored.row_means(scored.errors())).iloc[np.unique(scored.origin)]


@dataclass(eq=False)
class _Counts:
    """For classes."""

    likelihood: Dense
    threshold: Threshold
    entities: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """How many are true, predicted, and both."""

    def __post_init__(self) -> None:
        classes = self.likelihood.width
        self.confusion = np.zeros((classes, classes))
        self.covered, self.sizes, self.rows = np.zeros((3, classes))
        self.has_entities = not self.likelihood.of_images and mark_entities(self.likelihood.labels)

    def add(self, own: Map, y: Tensor, weight: float) -> None:
        def answers_of(part: Any) -> dict[str, Tensor]:
            return {"place": part.probs.argmax(1)} | part.region(self.threshold)

        found, counted = own.arrays(answers_of), self.likelihood.counted(y).numpy()
        truth, places, sets = y.numpy()[counted], found["place"][counted], found["set"][counted]
        classes = self.likelihood.width
        self.confusion += weight * confusion_of(truth, places, classes)
        self.covered += weight * np.bincount(truth, sets[np.arange(len(truth)), truth], classes)
        self.sizes += weight * np.bincount(truth, sets.sum(1), classes)
        self.rows[np.unique(truth)] += weight > 0
        if self.has_entities:
            true, named = (entities_in(self.likelihood.labels[p].tolist()) for p in (truth, places))
            self.entities += weight * np.array([len(true), len(named), len(true & named)])

    def scores(self) -> Scores:
        true = self.confusion.sum(1)
        sums = {
            "accuracy": self.confusion.trace(),
            "coverage": self.covered.sum(),
            "set_size": self.sizes.sum(),
        }
        found = {name: float(total / true.sum()) for name, total in sums.items()}
        if self.likelihood.of_images:
            found["miou"] = float(np.nanmean(iou_of(self.confusion)))
        if self.has_entities and true[inside := self.likelihood.labels != "O"].any():
            found["entity_f1"] = float(2 * self.entities[2] / self.entities[:2].sum())
            found["entity_coverage"] = float(self.covered[inside].sum() / true[inside].sum())
        return found

    def breakdown(self, level: float) -> Breakdown:
        names, true = [*map(str, self.likelihood.labels)], self.confusion.sum(1)
        with np.errstate(invalid="ignore"):
            columns = {"share": true / true.sum(), "rows": self.rows}
            columns |= {"coverage": self.covered / true, "set_size": self.sizes / true}
            columns["precision"] = self.confusion.diagonal() / self.confusion.sum(0)
            columns["recall"] = self.confusion.diagonal() / true
        if self.likelihood.of_images:
            columns["iou"] = iou_of(self.confusion)
        table = pd.DataFrame(columns, names)[true > 0]
        short = table[(table["coverage"] < level - _SHORT) & (table["rows"] >= _FEWEST_ROWS)]
        warning = None
        if len(short):
            warning = (
                f"The {100 * level:g}% sets cover {listed(short.index)} less often than that, "
                f"down to {short['coverage'].min():.0%}. Calibrate on labelled rows like these."
            )
        parts: Any = table.to_dict("index")
        return Breakdown("true class", parts, warning, pd.DataFrame(self.confusion, names, names))
