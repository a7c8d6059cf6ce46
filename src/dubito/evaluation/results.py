"""What `evaluate` and a study return."""

from dataclasses import dataclass

import pandas as pd

from dubito.report import tables
from dubito.report.cell import Cell, Setting
from dubito.storage.files import PathLike, write_atomically
from dubito.storage.replacing import REPORT, check_replaceable


@dataclass(frozen=True, repr=False)
class Results:
    """Scores for each method, seed, shift and level."""

    _cells: tuple[Cell, ...]
    _setting: Setting

    def to_frame(self) -> pd.DataFrame:
        """One row for each method, seed, shift and level, and one column for each score.

        Clean data has the shift "none", and unknown inputs the shift "unknown".
        """
        return tables.tidy(self._cells)

    def to_html(self, path: PathLike) -> None:
        """Write the report, as one file that needs no other.

        Parameters
        ----------
        path : str or Path
            The file to write.
        """
        from dubito.report.page import render  # matplotlib takes a while to import

        check_replaceable(path, REPORT)
        write_atomically(path, render(self._cells, self._setting))

    def __repr__(self) -> str:
        from dubito.report.summary import finding
        from dubito.report.view import View

        return " ".join(finding(View(self._cells, self._setting)))
