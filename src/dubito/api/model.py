"""The one model object, which the estimators, the command line, studies and export all use."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from dubito.api.progress import counting_rows
from dubito.calibration.conformal import Conformal
from dubito.core.fitted import Fitted
from dubito.data.embedded import EmbeddedFrame
from dubito.data.embedding import Embedder
from dubito.data.inputs import Inputs
from dubito.data.layout import Layout
from dubito.data.sources import InMemory, Stream, open_source
from dubito.data.tables.frame import Frame, UnseenValues
from dubito.data.training import targets_of
from dubito.drift.monitor import DriftMonitor
from dubito.drift.neighbours import Layers
from dubito.drift.outliers import FALSE_ALARMS
from dubito.drift.reference import Reference
from dubito.engine.devices import resolve_device
from dubito.errors import ColumnWarning, DubitoError
from dubito.likelihoods.base import Likelihood
from dubito.likelihoods.distribution import Distribution, join_rows
from dubito.likelihoods.prediction import Prediction
from dubito.likelihoods.scored import Scored
from dubito.likelihoods.wild import warn_of_wild
from dubito.methods.plugins import RequiredPlugins
from dubito.storage.records import OPTIONAL, UNSTORED, Record

# With more members, fewer rows are predicted at a time, so working memory stays the same.
_CHUNK_VALUES = 2**21

MOST_MEMBERS = 10**6
WRAPPED = "wrapped"
"""The `method` of modules that were trained elsewhere."""


@dataclass(frozen=True, eq=False, repr=False)
class Model(Record, kind="model"):
    """Everything that a fit learns: a fitted method with its inputs, calibration and reference."""

    inputs: Inputs
    likelihood: Likelihood
    method: str
    """With every automatic choice made."""
    fitted: Fitted
    conformal: Conformal = field(default_factory=Conformal)
    held_out: Scored | None = field(default=None, metadata=UNSTORED)
    """The predictions that `conformal` was made from, until the model is saved."""
    reference: Reference | None = None
    layout: Layout = field(default_factory=Layout)
    target_summary: tuple[float, ...] | None = field(default=None, metadata=OPTIONAL)
    """Of the training rows, for a baseline. Wrapped modules and older files have none."""
    params: Mapping[str, Any] = field(default_factory=dict, metadata=UNSTORED)
    """The settings that it was fitted with. A file holds these and `plugins` beside the model."""
    plugins: RequiredPlugins | None = field(default=None, metadata=UNSTORED)
    device: Any = field(default="auto", metadata=UNSTORED)
    """Where it predicts."""
    owner: str = field(default="the model", metadata=UNSTORED)
    """What messages call it."""

    def distributions(self, X: Any) -> Iterator[Distribution]:
        """The predictions for some rows of X at a time, in order."""
        return self._distributions(open_source(X))

    def distribution(self, X: Any) -> Distribution:
        """The predictions for all rows of X."""
        source = open_source(X)
        return join_rows(self._distributions(source), source.rows)

    def predict(self, X: Any) -> Prediction:
        """The same, in NumPy."""
        return self.distribution(X).to_prediction()

    def embedded(
        self, X: Any, skip_broken: bool = False, verbose: bool = False
    ) -> InMemory | Stream:
        """X with any backbone's one pass made, so that it can be used again and again."""
        source = open_source(X)
        if not isinstance(self.inputs, EmbeddedFrame):
            return source
        total = source.rows and source.rows * len(self.inputs.backbones)
        with counting_rows(self._backbone_names(), total, verbose) as advance:
            how = Embedder(resolve_device(self.device), skip_broken, advance)
            tables, ys = zip(
                *((self.inputs.embed(x, how), y) for x, y in source.chunks()), strict=True
            )
        return InMemory(pd.concat(tables), None if ys[0] is None else np.concatenate(ys))

    def chunks(self, X: Any) -> Iterator[Any]:
        """Some rows of X at a time, with any backbone's work done."""
        how = Embedder(resolve_device(self.device))
        for chunk, _ in open_source(X).chunks(self.inputs.shape):
            self.inputs.check_kind(chunk)
            yield self.inputs.embed(chunk, how)

    def regions(self, X: Any, level: float) -> dict[str, np.ndarray]:
        """Each row's conformal "set", or its "lower" and "upper"."""
        if shortfall := self.conformal.shortfall(level):
            raise DubitoError(shortfall)
        threshold = self.conformal.threshold(level)
        parts = [part.region(threshold) for part in self.distributions(X)]
        return {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}

    def calibrated(self, X: Any, y: Any = None) -> Model:
        """The model with its temperature and conformal scores fitted to these rows instead."""
        source = self.embedded(X)
        model = replace(self, inputs=self.inputs.named_after(source.table))
        targets = self.likelihood.as_trained(targets_of(source, y))
        wild = self.likelihood.wild(targets)
        warn_of_wild(targets, wild, "the calibration")

        def score(fitted: Fitted) -> Scored:
            predicted = replace(model, fitted=fitted).distribution(source)
            if not wild.any():
                return Scored(predicted, targets)
            return Scored(predicted[torch.from_numpy(~wild)], targets[~wild])

        fitted = self.fitted.calibrated(score)
        seen = score(fitted)
        if self.reference is None or self.method == WRAPPED:
            # Its training rows are unknown, so these stand for what is ordinary.
            network = Layers(self.fitted, resolve_device(self.device))
            model = replace(model, reference=Reference.of(source, model.inputs, network))
        return replace(model, fitted=fitted, conformal=Conformal.of(seen), held_out=seen)

    def baseline(self, y: np.ndarray) -> Distribution:
        """One answer for every row: the best for the training rows, or failing those, for y."""
        return self.likelihood.baseline(self.target_summary or self.likelihood.summary(y), len(y))

    def monitor(self, rate: float = FALSE_ALARMS) -> DriftMonitor:
        """A new monitor, which compares rows with the training rows."""
        return DriftMonitor(self.inputs, self.reference, rate, resolve_device(self.device))

    def execution(self) -> str:
        """Which paths its training took, and why."""
        paths = (f"{run.execution}: {run.reason}" for run in self.fitted.runs())
        return " / ".join(dict.fromkeys(paths)) or "solved: no network is trained"

    def history(self) -> dict[str, np.ndarray]:
        """The curves of its first run, each (members, epochs)."""
        curves = next((run.curves for run in self.fitted.runs()), {})
        return {name: curve.numpy().copy() for name, curve in curves.items()}

    def mean_curves(self) -> dict[str, list[float]]:
        """The same, averaged over the members that were still training."""
        return {name: np.nanmean(curve, 0).tolist() for name, curve in self.history().items()}

    def facts(self) -> dict[str, str]:
        """How it was trained, for a report."""
        facts = {"Method": self.method, "Execution": self.execution()}
        return facts | {"Backbone": names} if (names := self._backbone_names()) else facts

    def _backbone_names(self) -> str:
        return ", ".join(dict.fromkeys(map(str, self.inputs.backbones.values())))

    def _distributions(self, source: InMemory | Stream) -> Iterator[Distribution]:
        device, start = resolve_device(self.device), 0
        rows = max(_CHUNK_VALUES // (self.fitted.members * self.likelihood.width), 1)
        unseen = UnseenValues(self.inputs) if isinstance(self.inputs, Frame) else None
        for chunk in self.chunks(source):
            if unseen:
                chunk = unseen.frame.read(chunk, start, self.owner)
                unseen.add(chunk)
            x = self.inputs.encode(chunk, start, self.owner)
            for part in x.split(rows):
                with torch.no_grad():
                    predicted = self.fitted(part.to(device))
                yield predicted
            start += len(x)
        for note in unseen.notes() if unseen else ():
            warnings.warn(note, ColumnWarning, stacklevel=3)
