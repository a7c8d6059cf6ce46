"""One model of a study, and its cells."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import dubito
from dubito.data.preprocessed import Preprocessed
from dubito.data.sources import InMemory
from dubito.data.training import encode
from dubito.data.transforms import stand_ins
from dubito.engine.checkpoint import SharedCheckpointDir
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError
from dubito.evaluation.comparison.cell import UNKNOWN, VALIDATION, Cell
from dubito.evaluation.comparison.trials import Subject, Trial
from dubito.evaluation.dense.cells import dense_scores
from dubito.evaluation.study.data import StudyData
from dubito.evaluation.study.entries import Entry
from dubito.evaluation.study.folder import Folder, key
from dubito.methods.settings import DEFAULTS, Settings
from dubito.methods.shift.proxy_shifts import SELECTION_ROWS, in_memory, shifted
from dubito.model.fitting import prepare
from dubito.model.model import Model
from dubito.model.planner import split
from dubito.process import ignoring_warnings
from dubito.storage.files import say
from dubito.uncertainty.calibration.conformal import Conformal
from dubito.uncertainty.metrics.table import every_score
from dubito.uncertainty.prediction import prediction_of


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
        return bool(self.record()) and not any(map(self.lacks, self.trials()))

    def lacks(self, trial: Trial) -> bool:
        """Whether that cell is still to be scored."""
        return not self._stored(trial)

    def needs_training(self) -> bool:
        return not (
            self.is_done() or (self.record() and self.folder.model_file(self.name).exists())
        )

    def files(self) -> dict[Path, bool]:
        """Every file that it makes, and whether the folder has it."""
        folder, model = self.folder, self.folder.model_file(self.name)
        cells = {folder.file(self._cell_name(t)): not self.lacks(t) for t in self.trials()}
        return {model: model.exists(), folder.file(self.name): bool(self.record()), **cells}

    def left_out(self, error: Exception) -> str:
        """The note for its entry, if its training diverged."""
        return f"{self.entry.label} is left out, since it failed at seed {self.seed}. {error}"

    def costs(self) -> dict[str, Any]:
        """What the model cost. A folder from an earlier release has only its training time."""
        record = self.record()
        row = {"method": self.entry.label, "seed": self.seed, "train_seconds": record["seconds"]}
        return row | record.get("costs", {})

    def warm_up(self, bars: bool) -> None:
        """So that neither loading libraries nor a backbone's pass is charged to the first model."""
        settings = {
            k: v for k, v in self.entry.settings.items() if k in ("net", "device", "backbone")
        }
        X, y = self.data.X[:64], self.data.y[:64]
        with suppress(DubitoError), ignoring_warnings():  # The real fit reports it.
            one_step = Settings(method="single", epochs=1, **settings)
            fit = prepare(one_step, self.data.likelihood, X, y, plainly=True)
            for note in fit.notes if bars else ():
                say(note)
            fit.run().embedded(self.data.X, verbose=bars)

    def complete(self, bars: bool, shares: bool) -> None:
        """Train the model unless it is stored, and score the cells that are missing."""
        score = self.scorer(self.model(bars), shares)
        for trial in filter(self.lacks, self.trials()):
            score(trial)

    def model(self, bars: bool) -> Model:
        """The stored model, which is trained first if there is none."""
        settings, seconds = self.entry.settings, math.nan

        def train(folder: SharedCheckpointDir) -> Model:
            nonlocal seconds
            start, data = time.monotonic(), self.data
            given = Settings(**settings, random_state=self.seed, checkpoint=folder, verbose=bars)
            # Every entry then has the same columns and likelihood, so their scores compare.
            model = prepare(given, data.likelihood, data.X, data.y, plainly=True).run()
            resumed = sum({run.earlier_seconds for run in model.fitted.runs()})
            seconds = time.monotonic() - start + resumed
            return model

        model = self.folder.model(self.name, settings.get("device", "auto"), train)
        if not self.record():
            record = {
                "settings": settings,
                "seed": self.seed,
                "dubito": dubito.__version__,
                "facts": model.facts(),
                "seconds": seconds,
                "curves": model.mean_curves(),
                "costs": {
                    "predict_seconds": _seconds_for_a_thousand(model, self.data.test.X),
                    "passes": model.fitted.passes,
                    "bytes": self.folder.model_file(self.name).stat().st_size,
                },
            }
            self.folder.write(self.name, record)
        return model

    def scorer(self, model: Model, shares: bool) -> Callable[[Trial], None]:
        """What scores a cell and stores it. It `shares` shifted images that other jobs need too."""
        keep = partial(self.folder.shifted, self.data.fingerprints["test"]) if shares else None
        # Conformal calibration would give every method the same coverage, and hide how they differ.
        bare = replace(model, conformal=Conformal())
        score = self.data.test.scorer(Subject(bare), keep)

        def store(trial: Trial) -> None:
            cell = self._validate(model, trial) if trial.label == VALIDATION else score(trial)
            self.folder.write(self._cell_name(trial), cell)

        return store

    def _validate(self, model: Model, trial: Trial) -> dict[str, Any]:
        """Score the very rows that the fit held out, as they are or under stand-in shifts."""
        if model.dense:
            return self._validate_densely(model, trial)
        every = encode(InMemory(self.data.X), model.inputs, model.likelihood, self.data.y)
        share = (DEFAULTS | self.entry.settings)["validation"]
        rows = split(every, model.likelihood, share, self.seed).validation
        if rows is None:
            raise DubitoError(f"{self.entry.label} has no validation rows. Train on more rows.")
        if trial.level:
            names = stand_ins.usual("select", rows.spec)
            usual = [stand_ins.look_up(name, rows.spec) for name in names]
            rows = shifted(in_memory(rows, SELECTION_ROWS), usual, SELECTION_ROWS, self.seed)
        p = prediction_of(model.fitted(rows.loaded().x.to(resolve_device(model.device))))
        return {"scores": every_score(p, model.likelihood.decode(rows.y), p), "detail": {}}

    def _validate_densely(self, model: Model, trial: Trial) -> dict[str, Any]:
        settings = Settings(**self.entry.settings, random_state=self.seed)
        fit = prepare(settings, self.data.likelihood, self.data.X, self.data.y, plainly=True)
        if trial.level:
            raise DubitoError(
                "Stand-ins would move the pixels from their masks. Leave select_on out."
            )
        scored = model.fitted.scored(fit.data.validation_for(self.entry.label), fit.plan)
        return {"scores": dense_scores(scored, of_images=True), "detail": {}}

    def _cell_name(self, trial: Trial) -> str:
        prints = self.data.fingerprints
        data = [prints["test"], prints["unknown"] if trial.label == UNKNOWN else ""]
        return "cells/" + key(self.name, data, trial.identity)

    def _stored(self, trial: Trial) -> dict[str, Any]:
        return self.folder.read(self._cell_name(trial), "scores", "detail") or {}


def _seconds_for_a_thousand(model: Model, X: Any) -> float:
    """The time to predict 1,000 rows, once the model has built its members for them."""
    is_slow = isinstance(model.inputs, Preprocessed) or model.dense
    rows = 20 if is_slow else 1000
    X = getattr(X, "iloc", X)[np.arange(rows) % len(X)]
    model.predict(X)
    start = time.perf_counter()
    model.predict(X)
    return (time.perf_counter() - start) * 1000 / rows
