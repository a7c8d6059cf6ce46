"""One model on one set of labelled rows: what the command line prints, and its report shows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from dubito.report.wording import WORDINGS, Wording

Scores = dict[str, float]


class Example(NamedTuple):
    """One row's images and texts, each as a "png" or a "text", with what the model made of it."""

    row: int
    parts: list[dict[str, str]]
    answer: str
    truth: str
    wrong: bool
    flagged: bool
    file: str = ""
    """An image's, with the folder that it is in."""


@dataclass(frozen=True, eq=False)
class Assessment:
    """Coverage and width are those of the conformal sets or intervals at `level`."""

    task: str
    rows: int
    level: float
    scores: Scores
    baseline: Scores
    """The scores of one answer for every row: the class shares, or the mean and variance."""
    curves: dict[str, Any]
    """What the figures draw, each as x and y."""
    by: str | None = None
    groups: dict[str, Scores] = field(default_factory=dict)
    drift: pd.DataFrame | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    facts: dict[str, str] = field(default_factory=dict)
    baseline_rows: str = "these rows"
    """What the baseline was fitted to."""
    examples: Callable[[], dict[str, list[Example]]] = dict
    """Gives the most confidently "wrong" rows and the most "unfamiliar", for images and texts."""
    target: str | None = None
    """Its name, if it is one of several."""

    @property
    def wording(self) -> Wording:
        return WORDINGS[self.task]

    def table(self, rows: dict[str, Scores]) -> list[list[str]]:
        """Those scores as text, under a row of headings."""
        names = list(next(iter(rows.values())))
        kind = f"{100 * self.level:g}% coverage"
        titles = [{**_TITLES, "coverage": kind}.get(name, name) for name in names]
        body = [[label, *(_show(n, row.get(n)) for n in names)] for label, row in rows.items()]
        return [["", *titles], *body]

    def against_baseline(self) -> list[list[str]]:
        return self.table(
            {"model": self.scores, f"baseline ({self.wording.baseline})": self.baseline}
        )

    def by_group(self, most: int) -> list[list[str]]:
        """The largest groups, in their own order."""
        largest = set(sorted(self.groups, key=lambda name: -self.groups[name]["rows"])[:most])
        table = self.table(
            {name: scores for name, scores in self.groups.items() if name in largest}
        )
        table[0][0] = str(self.by)
        return table

    def to_json(self) -> dict[str, Any]:
        """Plain values, with None for what is unbounded."""
        found: dict[str, Any] = {"task": self.task, "rows": self.rows, "level": self.level}
        found |= _finite(self.scores) | {"baseline": _finite(self.baseline)}
        if self.by is not None:
            found |= {"by": self.by, "groups": {k: _finite(v) for k, v in self.groups.items()}}
        if self.drift is not None:
            found["drifted"] = self.drift.index[self.drift["drifted"]].tolist()
        return found | {"warnings": list(self.warnings)}


_TITLES = {
    "nll": "NLL",
    "ece": "ECE",
    "brier": "Brier",
    "rmse": "RMSE",
    "crps": "CRPS",
    "set_size": "set size",
}


def _show(name: str, value: float | None) -> str:
    if value is None:
        return ""
    if name in ("accuracy", "coverage", "unfamiliar"):
        return f"{value:.1%}"
    if name in ("rows", "rmse", "crps", "width"):
        return f"{value:,.0f}" if name == "rows" or 1000 <= value < 1e12 else f"{value:.4g}"
    return f"{value:.2f}" if name == "set_size" else f"{value:.3f}"


def _finite(scores: Scores) -> dict[str, float | None]:
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}
