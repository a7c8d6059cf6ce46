"""The table of answers: what `predict_table` returns and `dubito predict` writes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from dubito.data.sources import InMemory
from dubito.errors import DubitoError, check_number
from dubito.model.dense.tables import image_row, pixel_answers, ranked, word_table
from dubito.model.model import Model
from dubito.uncertainty.distribution import rounded
from dubito.use.decide.rules import Policy
from dubito.use.explain.explainer import Explainer
from dubito.use.predict.maps import answers
from dubito.use.predict.one_row import features_of, usual_values

GUARANTEE = "The stated coverage assumes that new rows resemble the calibration rows."


class TablePredictor:
    """Answers rows a part at a time, and keeps count for what must be said of them all."""

    def __init__(
        self,
        model: Model,
        level: float = 0.9,
        quantiles: Sequence[float] = (),
        policy: Policy | None = None,
        explain: bool = False,
    ) -> None:
        check_number("level", level, 0, 1, "()")
        for each in quantiles:
            check_number("A quantile", each, 0, 1, "()")
        self.is_number = not len(model.likelihood.labels)
        if len(quantiles) and not self.is_number:
            raise DubitoError(
                "A quantile is for a number, and this model predicts classes. Leave it out: each "
                "class has a column of probabilities."
            )
        if len(quantiles):
            model.check_not_dense("A column of quantiles")
        self.model, self.level, self.quantiles, self.policy = model, level, quantiles, policy
        self.threshold = model.calibration.threshold(level)
        self.explainer = Explainer.asked_of(model) if explain else None
        self.monitor, self.deferred = model.monitor_if_any(), 0

    def whole_table(self, X: Any) -> pd.DataFrame:
        """As `table`, where no more rows follow. One ordinary row then takes a quicker way."""
        model, source = self.model, self.model.opened(X)
        rows = source.x if isinstance(source, InMemory) else None
        is_plain = model.inputs.spec.is_table and not model.dense
        values = usual_values(model.inputs, rows) if is_plain else None
        if values is None or self.explainer or self.monitor is None:
            return self.table(source if model.dense else model.embedded(source))
        x = features_of(model.inputs, values)
        (predicted,) = model.judged_in_parts(x, model.signs_of(values), rows)
        return pd.DataFrame(self._columns(predicted, self.monitor.add_only_row(x)))

    def table(self, X: Any) -> pd.DataFrame:
        """A row for each row of X, or for each of their words."""
        if dense := self.model.dense:
            each = enumerate(answers(self.model, X, self.monitor))
            if dense.of_images:
                pixels = ((pixel_answers(own.map, self.threshold), own) for _, own in each)
                return ranked([image_row(found, own.unfamiliar) for found, own in pixels])
            return pd.concat(
                [word_table(*pair, self.threshold) for pair in each], ignore_index=True
            )
        parts = (self._columns(*part) for part in self.model.flagged(X, self.monitor))
        table = pd.concat(map(pd.DataFrame, parts), ignore_index=True)
        return table.assign(**self.explainer.sentences(X)) if self.explainer else table

    def no_rows(self) -> pd.DataFrame:
        """The columns alone, as for an empty partition of a larger table."""
        likelihood = self.model.likelihood
        summary = self.model.target_summary or [1.0] * (len(likelihood.labels) or 2)
        predicted = likelihood.baseline(summary, 1)
        table = pd.DataFrame(self._columns(predicted, np.zeros(1, bool)))
        names = self.explainer.column_names.values() if self.explainer else ()
        return table.assign(**dict.fromkeys(names, "")).iloc[:0]

    def notes(self) -> Iterator[str]:
        """Plain facts about the rows so far."""
        if self.monitor:
            yield from self.monitor.notes()
        else:
            yield "No row is checked for being unfamiliar: the model knows no ordinary rows."

    def warnings(self, cure_for_drift: str) -> Iterator[str]:
        """Reasons to doubt their answers."""
        if shortfall := self.model.conformal.shortfall(self.level):
            yield f"Sets and intervals are unbounded. {shortfall}"
        else:
            yield from self.model.cautions(self.level)
        if drift := self.monitor and self.monitor.warning():
            yield f"{drift} {GUARANTEE} {cure_for_drift}"

    def _columns(self, predicted: Any, unfamiliar: np.ndarray) -> dict[str, Any]:
        columns = predicted.columns(self.threshold)
        targets = zip(self.model.views(), predicted.marginals or [predicted], strict=True)
        for target, own in targets:
            for q in self.quantiles:
                name = f"{target}_quantile_{q}" if target else f"quantile_{q}"
                columns[name] = rounded(own.predictive.quantile(q), own.std)
        columns["unfamiliar"] = unfamiliar if self.monitor else None
        decisions = self.policy.columns(predicted, unfamiliar) if self.policy else {}
        for name, column in decisions.items():
            is_amount = self.is_number or name.endswith("_cost")
            columns[name] = rounded(torch.tensor(column)) if is_amount else column
            self.deferred += int(column.sum()) if name.endswith("deferred") else 0
        return columns
