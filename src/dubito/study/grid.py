"""Running a study: methods × seeds × shift levels."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import dubito
from dubito.core.expression import spell
from dubito.core.files import PathLike, write_atomically
from dubito.estimators import Classifier
from dubito.report import tables
from dubito.report.cell import UNKNOWN, Cell, Setting
from dubito.study.evaluation import describe
from dubito.study.folder import Folder, key
from dubito.study.material import Material, gather
from dubito.study.results import Results
from dubito.study.spec import Entry, Study
from dubito.study.trials import Trial


def run_study(
    study: Study,
    out: PathLike,
    data_dir: PathLike | None = None,
    say: Callable[[str], None] = lambda message: None,
    bars: bool = False,
) -> Results:
    """Do whatever `out` does not hold yet, then write its tables and its report."""
    material = gather(study, data_dir)
    trials, folder = list(material.test.trials()), Folder(out)
    jobs = [_Job(entry, seed, material, folder) for entry in study.entries for seed in entry.seeds]
    # Seed by seed, so that a study which is cut short has one run of every method.
    todo = [job for job in sorted(jobs, key=lambda job: job.seed) if job.lacks(trials)]
    for note in material.notes:
        say(note)
    if len(todo) < len(jobs):
        say(f"{len(jobs) - len(todo)} of {len(jobs)} runs are already done.")
    start = time.monotonic()
    for number, job in enumerate(todo):
        seconds = (time.monotonic() - start) / max(number, 1) * (len(todo) - number)
        left = f", about {_duration(seconds)} left" if number else ""
        say(f"[{number + 1}/{len(todo)}{left}] {job.entry.label}, seed {job.seed}")
        job.complete(trials, bars)
    methods = {
        entry.label: _facts(entry, [job.record() or {} for job in jobs if job.entry is entry])
        for entry in study.entries
    }
    notes = tuple(material.notes)
    setting = Setting(
        study.title, "classification", material.test.units, methods, material.facts, notes
    )
    results = Results(tuple(job.cell(trial) for job in jobs for trial in trials), setting)
    frame = results.to_frame()
    write_atomically(folder.path / "results.csv", tables.to_csv(frame))
    write_atomically(folder.path / "summary.csv", tables.to_csv(tables.over_seeds(frame)))
    results.to_html(folder.path / "report.html")
    return results


@dataclass(frozen=True)
class _Job:
    """One model, and its cells."""

    entry: Entry
    seed: int
    material: Material
    folder: Folder

    @property
    def name(self) -> str:
        # Where a model trains does not change what it is.
        settings = {k: v for k, v in self.entry.settings.items() if k not in ("device", "n_jobs")}
        return "models/" + key(self.material.fingerprints["train"], settings, self.seed)

    def record(self) -> dict[str, Any] | None:
        return self.folder.read(self.name, "facts", "seconds")

    def cell(self, trial: Trial) -> Cell:
        stored = self._stored(trial) or {}
        place = (self.entry.label, self.seed, trial.label, trial.level)
        return Cell(*place, stored["scores"], stored["detail"])

    def lacks(self, trials: list[Trial]) -> bool:
        return not (self.record() and all(map(self._stored, trials)))

    def complete(self, trials: list[Trial], bars: bool) -> None:
        settings, start = self.entry.settings, time.monotonic()

        def train(checkpoint: Path) -> Classifier:
            model = Classifier(
                **settings, random_state=self.seed, checkpoint=checkpoint, verbose=bars
            )
            return model.fit(self.material.X, self.material.y)

        model = self.folder.model(self.name, settings.get("device", "auto"), train)
        if not self.record():
            about = {"settings": settings, "seed": self.seed, "dubito": dubito.__version__}
            seconds = time.monotonic() - start
            self.folder.write(self.name, about | {"facts": describe(model), "seconds": seconds})
        score = self.material.test.scorer(model.predict_dist)
        for trial in trials:
            if not self._stored(trial):
                self.folder.write(self._cell_name(trial), score(trial))

    def _cell_name(self, trial: Trial) -> str:
        prints = self.material.fingerprints
        data = [prints["test"], prints["unknown"] if trial.label == UNKNOWN else ""]
        return "cells/" + key(self.name, data, trial.identity)

    def _stored(self, trial: Trial) -> dict[str, Any] | None:
        return self.folder.read(self._cell_name(trial), "scores", "detail")


def _facts(entry: Entry, records: list[dict[str, Any]]) -> dict[str, str]:
    changed = [f"{k}={spell(v)}" for k, v in entry.settings.items() if k != "method"]
    return records[0]["facts"] | {
        "Settings": ", ".join(changed) or "the defaults",
        "Seeds": ", ".join(map(str, entry.seeds)),
        "Training time": f"{_duration(fmean(record['seconds'] for record in records))} a seed",
    }


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
