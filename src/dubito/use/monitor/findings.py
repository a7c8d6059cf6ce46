"""A model over time: what `monitor` found, as the command line prints it and the page shows it."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from dubito.report.text import show_score

BLIND_SPOT = (
    "Without labels, only a change in the inputs can be seen. If the target drifts by itself, the "
    "estimate will not show it."
)
_MAIN_SCORES = ("accuracy", "rmse")


class Drifted(NamedTuple):
    """A column that differs from training in one period."""

    column: str
    rows: str
    """The kind of row whose share changed most."""
    training: float
    new: float
    effect: float | None
    """How far that moves the mean prediction, in standard deviations of the target."""
    change: str
    """The same in words."""
    calendar: bool
    """Whether it changes with the date alone."""


class Period(NamedTuple):
    name: str
    rows: int
    labelled: int
    scores: pd.DataFrame
    """By name: estimate, lower, upper and actual."""
    unfamiliar: float | None
    trusted: bool
    drifted: list[Drifted]
    """The greatest effect first."""
    alarms: list[str]


@dataclass(frozen=True, eq=False)
class Monitoring:
    periods: list[Period]
    held_out: pd.Series
    unit: str
    """What a period is, such as "month"."""
    notes: tuple[str, ...] = ()
    facts: dict[str, str] = field(default_factory=dict)
    source: str | None = None
    """The name of the data."""

    @property
    def alarmed(self) -> list[Period]:
        return [period for period in self.periods if period.alarms]

    @property
    def main_scores(self) -> list[str]:
        """One for each target."""
        return [name for name in self.held_out.index if name.endswith(_MAIN_SCORES)]

    def headline(self) -> str:
        count, alarmed = len(self.periods), self.alarmed
        if not alarmed:
            calm = "No alarm" if count == 1 else f"No alarm in {count} {self.unit}s"
            if all(period.trusted for period in self.periods):
                return f"{calm}."
            return f"{calm}, but some rows are too unfamiliar to estimate from."
        if count == 1:
            return "Alarm: these rows need a look."
        last = "the last among them" if self.periods[-1].alarms else "but not in the last"
        return f"Alarm in {len(alarmed)} of {count} {self.unit}s, {last}."

    def table(self, score: str) -> list[list[str]]:
        """One score in each period, as text under a row of headings."""
        kind, labels = kind_of(score), any(period.labelled for period in self.periods)
        title = score.replace("rmse", "RMSE")
        rows = [[self.unit, "rows", f"estimated {title}", "90% range", "actual", "unfamiliar", ""]]
        for period in self.periods:
            estimate, lower, upper, actual = (show_score(kind, v) for v in period.scores.loc[score])
            marks = ["alarm"] * bool(period.alarms) + ["not trusted"] * (not period.trusted)
            unfamiliar = show_score("unfamiliar", period.unfamiliar)
            cells = estimate, f"{lower} to {upper}", actual, unfamiliar, ", ".join(marks)
            rows.append([period.name, f"{period.rows:,}", *cells])
        return rows if labels else [row[:4] + row[5:] for row in rows]

    def to_json(self) -> dict[str, Any]:
        """Plain values, with None for what is unknown."""
        periods = [
            {
                "period": period.name,
                "rows": period.rows,
                "labelled": period.labelled,
                "scores": json.loads(period.scores.to_json(orient="index", double_precision=15)),
                "unfamiliar": period.unfamiliar,
                "trusted": period.trusted,
                "drifted": [each._asdict() for each in period.drifted],
                "alarms": period.alarms,
            }
            for period in self.periods
        ]
        held_out = json.loads(self.held_out.to_json(double_precision=15))
        found = {"alarm": bool(self.alarmed), "held_out": held_out, "periods": periods}
        return found | {"notes": [*self.notes, BLIND_SPOT]}


def kind_of(score: str) -> str:
    """A score's name without its target's."""
    return score.rpartition("_")[2]
