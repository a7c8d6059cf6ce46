"""The cells of a study, arranged for the sections of a report."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from dubito.evaluation.comparison import tables
from dubito.evaluation.comparison.cell import CLEAN, DOMAIN, UNKNOWN, VALIDATION, Cell, Setting
from dubito.evaluation.wording import WORDINGS

_MOST_DOMAINS = 5

NAMES = {
    "accuracy": "Accuracy",
    "confidence": "Mean confidence",
    "miou": "mIoU",
    "nll": "NLL",
    "gaussian_nll": "NLL of one normal with the mixture's moments",
    "ece": "ECE",
    "brier": "Brier score",
    "disagreement": "Disagreement",
    "rmse": "RMSE",
    "crps": "CRPS",
    "coverage": "90% interval coverage",
    "width": "90% interval width",
    "auroc": "AUROC",
}


class Condition(NamedTuple):
    """One version of the test data, or all the corruptions at one severity."""

    title: str
    shifts: tuple[str, ...]
    level: float


class View:
    """What the sections ask about the results."""

    def __init__(self, cells: Sequence[Cell], setting: Setting) -> None:
        passed_over = {
            label for s in setting.sweeps if s.chosen for label in s.points if label != s.chosen
        }
        self.setting = setting
        self.cells = [c for c in cells if c.method not in passed_over and c.shift != VALIDATION]
        self.frame: pd.DataFrame = tables.tidy(self.cells)
        self.everything: pd.DataFrame = tables.tidy(cells)
        self.methods: list[str] = list(self.frame["method"].unique())
        self.wording = WORDINGS[setting.task]
        graded = [shift for shift, unit in setting.units.items() if unit == "severity"]
        self.corruptions = tuple(graded) if len(graded) > 1 else ()
        self.domains = [shift for shift, unit in setting.units.items() if unit == DOMAIN]
        self.shifts = [s for s in setting.units if s not in (*self.corruptions, *self.domains)]
        self.clean = Condition("Clean test data", (CLEAN,), 0)
        self.featured = [self._feature((shift,)) for shift in self.shifts]
        self.featured += [self._feature(self.corruptions)] if self.corruptions else []
        self.featured += [
            Condition(f"a move to {d}", (d,), 1) for d in self.domains[:_MOST_DOMAINS]
        ]
        has_unknown = any(cell.shift == UNKNOWN for cell in cells)
        self.unknown = [Condition("Unknown inputs", (UNKNOWN,), 0)] if has_unknown else []

    def _feature(self, shifts: tuple[str, ...]) -> Condition:
        """One level to look at closely, chosen by its place and whatever the scores."""
        levels = sorted({cell.level for cell in self.cells if cell.shift in shifts})
        unit, name = self.setting.units[shifts[0]], shifts[0] if len(shifts) == 1 else "corruption"
        if unit == "severity":
            level = levels[len(levels) // 2]
            return Condition(f"{name} of severity {level:g}", shifts, level)
        level = levels[(len(levels) - 1) // 3]
        amount = f"level {level:g}" if unit == "level" else f"{level:g} {unit}"
        return Condition(f"{name} by {amount}", shifts, level)

    def at(self, condition: Condition) -> list[list[Cell]]:
        """For each method, its cells."""
        found = [
            c for c in self.cells if c.shift in condition.shifts and c.level == condition.level
        ]
        return [[cell for cell in found if cell.method == method] for method in self.methods]

    def means(self, condition: Condition) -> pd.DataFrame:
        """Each method's mean scores."""
        rows = tables.tidy([cell for cells in self.at(condition) for cell in cells])
        return rows.groupby("method", sort=False).mean(numeric_only=True)
