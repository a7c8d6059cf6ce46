"""The one model object, which the estimators, the command line, studies and export all use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from dubito.data.copies import TrainedRows
from dubito.engine import heap
from dubito.methods.plugins import RequiredPlugins
from dubito.storage.records import OPTIONAL, UNSTORED
from dubito.uncertainty.metrics.table import held_out_scores
from dubito.uncertainty.prediction import Prediction
from dubito.use.adapt.adapting import Adaptation, Unadapted, adapt, check_adaptable
from dubito.use.adapt.sample import HeldOutSample
from dubito.use.predict.calibrated import Calibrated
from dubito.use.predict.maps import arrays, dense_prediction

MOST_MEMBERS = 10**6
WRAPPED = "wrapped"
"""The `method` of modules that were trained elsewhere."""


@dataclass(frozen=True, eq=False, repr=False)
class Model(Calibrated, kind="model", holds_rows=False):
    """Everything that a fit learns, and that a model's file holds."""

    likelihood_choice: str | None = field(default=None, metadata=OPTIONAL)
    """What "auto" took, and why."""
    scores: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    """The `held_out_scores`, once the predictions behind them are gone."""
    held_out_sample: HeldOutSample | None = field(default=None, metadata=OPTIONAL)
    """What `adapted` compares deployed rows with."""
    unadapted: Unadapted | None = field(default=None, metadata=OPTIONAL)
    trained_rows: tuple[TrainedRows, ...] | None = field(default=None, metadata=OPTIONAL)
    """One for each fit that its members have been through."""
    params: Mapping[str, Any] = field(default_factory=dict, metadata=UNSTORED)
    """The settings that it was fitted with. A file holds these and `plugins` beside the model."""
    plugins: RequiredPlugins | None = field(default=None, metadata=UNSTORED)

    @property
    def is_adapted(self) -> bool:
        return self.unadapted is not None

    def predict(self, X: Any) -> Prediction:
        return dense_prediction(self, X) if self.dense else super().predict(X)

    def each(self, X: Any, compute: Callable[[Any], Any]) -> Any:
        """What a function of a distribution gives for each row, or for each of their positions."""
        if self.dense:
            return arrays(self, X, lambda part: {"": compute(part)})[""]
        parts = self.distributions(X)
        found = [compute(part) for part in islice(parts, 2)]
        if len(found) > 1:  # Giving memory back after each part would cost a twentieth of the time.
            with heap.retained():
                found += map(compute, parts)
        return np.concatenate(found)

    def regions(self, X: Any, level: float) -> dict[str, np.ndarray]:
        if not self.dense:
            return super().regions(X, level)
        threshold = self.checked_threshold(level)
        return arrays(self, X, lambda part: part.region(threshold))

    def held_out_scores(self) -> dict[str, float] | None:
        """Of several targets, their means and then each one's own."""
        if not self.held_out:
            return self.scores
        if views := self.each_target():
            each = pd.DataFrame({name: view.held_out_scores() for name, view in views.items()})
            own = {f"{name}_{key}": value for (name, key), value in each.T.stack().items()}
            return {key: float(value) for key, value in (dict(each.mean(axis=1)) | own).items()}
        found = held_out_scores(self.held_out[0], self.with_sets(None).calibration)
        for name, scores in self.scores_by_kind().items():
            found |= {f"{name.replace(' ', '_')}_{key}": value for key, value in scores.items()}
        return found

    def adapted(self, X: Any) -> tuple[Model, Adaptation]:
        """Fitted to rows without labels, and what was found. An earlier call is undone."""
        sample, model = check_adaptable(self, self.held_out_sample), self
        if before := self.unadapted:
            model = replace(
                self, predictor=before.fitted, conformal=before.conformal, unadapted=None
            )
        found = adapt(model, sample, X)
        if found.fitted is None or found.conformal is None:
            return model, found
        return replace(
            model,
            predictor=found.fitted,
            conformal=found.conformal,
            held_out=(),
            scores=model.held_out_scores(),
            unadapted=Unadapted(model.fitted, model.conformal, found.note),
        ), found
