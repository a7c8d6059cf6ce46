"""What `evaluate` and a study return."""

from dataclasses import dataclass

import pandas as pd

from dubito.evaluation.comparison import tables
from dubito.evaluation.comparison.cell import Cell, Setting
from dubito.report.page import WithPage


@dataclass(frozen=True, repr=False)
class Results(WithPage):
    """Scores for each method, seed, shift and level."""

    _cells: tuple[Cell, ...]
    _setting: Setting

    def to_frame(self) -> pd.DataFrame:
        """One row for each method, seed, shift and level, and one column for each score.

        Clean data has the shift "none", and unknown inputs the shift "unknown".
        """
        return tables.tidy(self._cells)

    def _page(self) -> str:
        from dubito.evaluation.comparison.page import render  # matplotlib takes a while to import

        return render(self._cells, self._setting)

    def __repr__(self) -> str:
        from dubito.evaluation.comparison.summary import finding
        from dubito.evaluation.comparison.view import View

        return " ".join(finding(View(self._cells, self._setting)))
