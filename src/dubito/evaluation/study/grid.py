"""Running a study: methods × seeds × shift levels."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import pandas as pd

from dubito.core.expression import to_string
from dubito.data.embedding import remembering_features
from dubito.errors import Diverged
from dubito.evaluation.comparison import tables
from dubito.evaluation.comparison.cell import VALIDATION, Setting, Sweep
from dubito.evaluation.results import Results
from dubito.evaluation.study.data import StudyData, load_study_data
from dubito.evaluation.study.entries import Entry
from dubito.evaluation.study.fairness import cautions
from dubito.evaluation.study.folder import Folder
from dubito.evaluation.study.job import Job
from dubito.evaluation.study.sharing import complete_together, ranks_writing_to
from dubito.evaluation.study.spec import Study
from dubito.report.text import to_csv
from dubito.storage.files import PathLike, write_atomically


def run_study(
    study: Study,
    out: PathLike,
    data_dir: PathLike | None = None,
    say: Callable[[str], None] = lambda message: None,
    bars: bool = False,
) -> Results:
    """Do whatever `out` does not hold yet, then write its tables and its report."""
    at_split = cache(partial(load_study_data, study, data_dir))
    data = at_split(0)
    with ranks_writing_to(out) as ranks, remembering_features():
        folder = Folder(out)
        jobs = [
            Job(entry, seed, at_split(seed if study.has_splits else 0), folder)
            for entry in study.entries
            for seed in entry.seeds
        ]
        for note in () if ranks.rank else data.notes:
            say(note)
        alone = ranks.size == 1
        lost = _complete(jobs, say, bars) if alone else complete_together(jobs, ranks, say, bars)
        folder.forget_shifted()
        # Its other seeds go too, since the ones that survived would flatter it.
        if not (jobs := [job for job in jobs if job.entry.label not in lost]):
            raise Diverged(next(iter(lost.values())))
        if not study.cuts:
            folder.tidy()
        study = replace(study, entries=tuple(e for e in study.entries if e.label not in lost))
        results = _collect(study, replace(data, notes=[*data.notes, *lost.values()]), jobs)
        frame = results.to_frame()
        write_atomically(folder.path / "results.csv", to_csv(frame))
        write_atomically(folder.path / "summary.csv", to_csv(tables.over_seeds(frame)))
        costs = pd.DataFrame([job.costs() for job in jobs])
        write_atomically(folder.path / "costs.csv", to_csv(costs))
        results.to_html(folder.path / "report.html")
    return results


def _complete(jobs: Sequence[Job], say: Callable[[str], None], bars: bool) -> dict[str, str]:
    """Run the jobs that are not done, and give a note on each entry that diverged."""
    # Seed by seed, so that a study which is cut short has one run of every method.
    todo = [job for job in sorted(jobs, key=lambda job: job.seed) if not job.is_done()]
    if len(todo) < len(jobs):
        say(f"{len(jobs) - len(todo)} of {len(jobs)} runs are already done.")
    for job in todo[:1]:
        job.warm_up(bars)
    start, lost = time.monotonic(), dict[str, str]()
    for number, job in enumerate(todo):
        if (label := job.entry.label) in lost:
            continue
        seconds = (time.monotonic() - start) / max(number, 1) * (len(todo) - number)
        left = f", about {_duration(seconds)} left" if number else ""
        say(f"[{number + 1}/{len(todo)}{left}] {label}, seed {job.seed}")
        try:
            job.complete(bars, shares=len(todo) > 1)
        except Diverged as error:
            lost[label] = job.left_out(error)
            say(lost[label])
    return lost


def _collect(study: Study, data: StudyData, jobs: Sequence[Job]) -> Results:
    cells = tuple(cell for job in jobs for cell in job.cells())
    methods, curves, practised = {}, {}, {}
    for entry in study.entries:
        records = [job.record() for job in jobs if job.entry is entry]
        # A stored model may have been trained on another device than this run's.
        shown = {k: v for k, v in entry.settings.items() if k not in ("method", "device")}
        changed = [f"{k}={to_string(v)}" for k, v in shown.items()]
        curves[entry.label] = [record["curves"] for record in records]
        practised[entry.label] = [records[0]["facts"]["Method"], entry.settings.get("augment")]
        methods[entry.label] = records[0]["facts"] | {
            "Settings": ", ".join(changed) or "the defaults",
            "Seeds": ", ".join(map(str, entry.seeds)),
        }
    setting = Setting(
        study.title,
        data.likelihood.task,
        data.test.units,
        methods,
        data.facts,
        (*data.notes, *cautions(practised, (shift.label for shift in study.shifts))),
        curves,
        tuple(_sweeps(study.entries, tables.tidy(cells))),
        tuple(job.costs() for job in jobs),
    )
    return Results(cells, setting)


def _sweeps(entries: Sequence[Entry], frame: pd.DataFrame) -> Iterator[Sweep]:
    rows = frame[frame["shift"] == VALIDATION]
    for family, entry in {e.family: e for e in entries if e.point}.items():
        points, chosen = {e.label: e.point for e in entries if e.family == family}, None
        if select := entry.select:
            # Stand-ins alone would favour a model that never commits, so clean rows count too.
            scores = rows.groupby("method")[select].mean()[list(points)]
            chosen = scores.idxmax() if select == "accuracy" else scores.idxmin()
        yield Sweep(family, points, select, chosen, entry.on_stand_ins)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
