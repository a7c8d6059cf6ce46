"""One model of a study, and its cells."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import dubito
from dubito.api.estimators import Estimator
from dubito.core.fitted import Scored
from dubito.core.rows import TensorRows
from dubito.core.splits import Splitter
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError
from dubito.evaluation import cells as scoring
from dubito.evaluation.evaluate import describe, mean_curves
from dubito.evaluation.trials import Trial
from dubito.methods.shift.proxy_shifts import SELECTION_ROWS, in_memory, shifted
from dubito.report.cell import UNKNOWN, VALIDATION, Cell
from dubito.study.data import StudyData
from dubito.study.entries import Entry
from dubito.study.folder import Folder, key
from dubito.transforms import stand_ins


@dataclass(frozen=True)
class Job:
    """An entry at one seed."""

    entry: Entry
    seed: int
    data: StudyData
    folder: Folder

    @property
    def name(self) -> str:
        # Where a model trains does not change what it is.
        settings = {k: v for k, v in self.entry.settings.items() if k not in ("device", "n_jobs")}
        return "models/" + key(self.data.fingerprints["train"], settings, self.seed)

    def trials(self) -> list[Trial]:
        levels = [0] if self.entry.select else []
        if self.entry.on_stand_ins:
            levels.append(1)
        return [*self.data.test.trials(), *(Trial(VALIDATION, level) for level in levels)]

    def record(self) -> dict[str, Any]:
        """How the model was trained; empty until it has been."""
        return self.folder.read(self.name, "facts", "seconds", "curves") or {}

    def cells(self) -> list[Cell]:
        pairs = ((trial, self._stored(trial)) for trial in self.trials())
        label = self.entry.label
        return [
            Cell(label, self.seed, t.label, t.level, c["scores"], c["detail"]) for t, c in pairs
        ]

    def is_done(self) -> bool:
        return bool(self.record()) and all(map(self._stored, self.trials()))

    def costs(self) -> dict[str, Any]:
        """What the model cost. A folder from an earlier release has only its training time."""
        record = self.record()
        row = {"method": self.entry.label, "seed": self.seed, "train_seconds": record["seconds"]}
        return row | record.get("costs", {})

    def warm_up(self) -> None:
        """Take one step, so that loading libraries is not charged to a study's first model."""
        settings = {k: v for k, v in self.entry.settings.items() if k in ("net", "device")}
        X, y = self.data.X[:64], self.data.y[:64]
        with suppress(DubitoError):  # The real fit reports it.
            self.data.estimator(method="single", epochs=1, **settings).fit(X, y)

    def complete(self, bars: bool) -> None:
        """Train the model unless it is stored, and score the cells that are missing."""
        settings, seconds = self.entry.settings, math.nan

        def train(shelf: Any) -> Estimator[Any]:
            nonlocal seconds
            make, start = self.data.estimator, time.monotonic()
            model = make(**settings, random_state=self.seed, checkpoint=shelf, verbose=bars)
            model.fit(self.data.X, self.data.y)
            resumed = sum({run.earlier_seconds for run in model._fitted().fitted.runs()})
            seconds = time.monotonic() - start + resumed
            return model

        model = self.folder.model(self.name, settings.get("device", "auto"), train)
        fitted = model._fitted().fitted
        if not self.record():
            record = {
                "settings": settings,
                "seed": self.seed,
                "dubito": dubito.__version__,
                "facts": describe(model),
                "seconds": seconds,
                "curves": mean_curves(model),
                "costs": {
                    "predict_seconds": _seconds_for_a_thousand(model, self.data.test.X),
                    "passes": fitted.passes,
                    "bytes": self.folder.model_file(self.name).stat().st_size,
                },
            }
            self.folder.write(self.name, record)
        score = self.data.test.scorer(model.predict_dist, fitted.gated, model)
        for trial in self.trials():
            if not self._stored(trial):
                cell = self._validate(model, trial) if trial.label == VALIDATION else score(trial)
                self.folder.write(self._cell_name(trial), cell)

    def _validate(self, model: Estimator[Any], trial: Trial) -> dict[str, Any]:
        """Score the very rows that the fit held out, as they are or under stand-in shifts."""
        X, y, likelihood = self.data.X, self.data.y, model._fitted().likelihood
        every = TensorRows(torch.arange(len(y)), likelihood.encode(y), model._fitted().inputs.spec)
        held = Splitter(likelihood.strata).hold_out(every, model.validation, self.seed)[1]
        if held is None:
            raise DubitoError(f"{self.entry.label} has no validation rows. Train on more rows.")
        rows = held.loaded().x.numpy()
        p, y = (
            self._under_stand_ins(model, X[rows], y[rows])
            if trial.level
            else (model.predict_dist(X[rows]), y[rows])
        )
        return {"scores": scoring.scores(p, y, p), "detail": {}}

    def _under_stand_ins(self, model: Estimator[Any], X: np.ndarray, y: np.ndarray) -> Scored:
        stored, device = model._fitted(), resolve_device(model.device)
        rows = in_memory(
            TensorRows(stored.inputs.encode(X), stored.likelihood.encode(y), stored.inputs.spec),
            SELECTION_ROWS,
        )
        usual = [
            stand_ins.look_up(name, rows.spec) for name in stand_ins.usual("select", rows.spec)
        ]
        rows = shifted(rows, usual, SELECTION_ROWS, self.seed)
        return Scored(stored.fitted.predict(rows.x.to(device)), stored.likelihood.decode(rows.y))

    def _cell_name(self, trial: Trial) -> str:
        prints = self.data.fingerprints
        data = [prints["test"], prints["unknown"] if trial.label == UNKNOWN else ""]
        return "cells/" + key(self.name, data, trial.identity)

    def _stored(self, trial: Trial) -> dict[str, Any]:
        return self.folder.read(self._cell_name(trial), "scores", "detail") or {}


def _seconds_for_a_thousand(model: Estimator[Any], X: np.ndarray) -> float:
    """The time to predict 1,000 rows, once the model has built its members for them."""
    X = X[np.arange(1000) % len(X)]
    model.predict_dist(X)
    start = time.perf_counter()
    model.predict_dist(X)
    return time.perf_counter() - start
