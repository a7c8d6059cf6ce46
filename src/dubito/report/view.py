"""The cells of a study, arranged for the sections of a report."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from dubito.report import tables
from dubito.report.cell import CLEAN, UNKNOWN, Cell, Setting

NAMES = {
    "accuracy": "Accuracy",
    "confidence": "Mean confidence",
    "nll": "NLL",
    "ece": "ECE",
    "disagreement": "Disagreement",
    "rmse": "RMSE",
    "crps": "CRPS",
    "coverage": "90% interval coverage",
    "width": "90% interval width",
    "auroc": "AUROC",
}


class Panel(NamedTuple):
    title: str
    image: str


class Section(NamedTuple):
    title: str
    guide: str
    """How to read its figures."""
    rows: list[list[Panel]]
    legend: bool = True


class Condition(NamedTuple):
    """One version of the test data."""

    title: str
    shift: str
    level: float


class View:
    """What the sections ask about the results."""

    def __init__(self, cells: Sequence[Cell], setting: Setting) -> None:
        self.cells, self.setting = cells, setting
        self.frame: pd.DataFrame = tables.tidy(cells)
        self.methods: list[str] = list(self.frame["method"].unique())
        self.classifies = setting.task == "classification"
        self.clean = Condition("Clean test data", CLEAN, 0)
        self.featured = [
            Condition(f"{shift}, {level:g} {setting.units[shift]}", shift, level)
            for shift, level in tables.featured(self.frame)
        ]
        has_unknown = any(cell.shift == UNKNOWN for cell in cells)
        self.unknown = [Condition("Unknown inputs", UNKNOWN, 0)] if has_unknown else []

    def at(self, condition: Condition) -> list[list[Cell]]:
        """For each method, its seeds' cells."""
        found = [c for c in self.cells if (c.shift, c.level) == (condition.shift, condition.level)]
        return [[cell for cell in found if cell.method == method] for method in self.methods]

    def means(self, condition: Condition) -> pd.DataFrame:
        """Each method's scores, averaged over its seeds."""
        frame = self.frame
        rows = frame[(frame["shift"] == condition.shift) & (frame["level"] == condition.level)]
        return rows.groupby("method", sort=False).mean(numeric_only=True)
