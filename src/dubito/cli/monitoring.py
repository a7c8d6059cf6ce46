"""`dubito monitor`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from dubito.cli.console import say, say_report, show
from dubito.cli.dense import scoring as dense
from dubito.cli.labelled import Labelled
from dubito.data.files import pictures
from dubito.data.sources import InMemory
from dubito.report.text import aligned, show_score
from dubito.use.monitor.checks import monitored, own_time
from dubito.use.monitor.estimate import forecasters
from dubito.use.monitor.findings import BLIND_SPOT, Monitoring, kind_of
from dubito.use.monitor.results import MonitorResults

_MOST_COLUMNS = 5


def run(rows: Labelled, time: str | None, period: str, report: Path | None, as_json: bool) -> bool:
    """Says whether there is an alarm."""
    forecasters(rows.model)  # A model that cannot estimate says so before the file is read.
    if not pictures.is_npz(rows.path):
        time = time or own_time(rows.model)
    y: Any
    if rows.model.dense:
        given = dense.read(replace(rows, by=time), labelled=False)
        x, y, times = given.x.x, given.targets, None
    else:
        x, y, times = rows.read_all(time)
    found = replace(monitored(rows.model, InMemory(x), y, times, period), source=rows.name)
    if report:
        MonitorResults(found).to_html(report)
    if as_json:
        show(json.dumps(found.to_json(), indent=2))
    else:
        _tabulate(found)
    for note in (*found.notes, BLIND_SPOT):
        say(note)
    if report:
        say_report(report)
    return bool(found.alarmed)


def _tabulate(found: Monitoring) -> None:
    show(found.headline())
    for period in found.alarmed:
        when = f"{period.name}: " if len(found.periods) > 1 else ""
        show("\n".join(f"- {when}{alarm}" for alarm in period.alarms))
    for score in found.main_scores:
        usual = show_score(kind_of(score), found.held_out[score])
        show(f"\n{aligned(found.table(score))}\nOn held-out rows it was {usual}.")
    latest = found.periods[-1]
    if drifted := [each for each in latest.drifted if each.change][:_MOST_COLUMNS]:
        when = f" in {latest.name}" if len(found.periods) > 1 else ""
        table = [[each.column, each.change, "(calendar)" * each.calendar] for each in drifted]
        show(f"\n{aligned([[f'drifted{when}', 'effect on predictions', ''], *table])}")
