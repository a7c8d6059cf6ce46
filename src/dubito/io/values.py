"""From a file's cells to values, with the file as a whole settling what one column cannot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from shlex import quote

import numpy as np
import pandas as pd

from dubito.data.layout import Layout
from dubito.data.tables import cells
from dubito.data.tables.reading import DATES, NUMBERS, CellError, Cells
from dubito.errors import DubitoError
from dubito.io.options import Options
from dubito.io.table import TableFile


@dataclass(eq=False)
class Reader:
    """Reads the columns of one file. `remembered` are the forms of the training table."""

    table: TableFile
    options: Options
    layout: Layout = field(default_factory=Layout)
    remembered: dict[str, str] = field(default_factory=dict)
    forms: dict[str, str] = field(default_factory=dict)
    """The form that each column was read in, or would have been if it had mattered."""
    _fixed: set[str] = field(default_factory=set)
    _shown: dict[str, set[str]] = field(default_factory=lambda: {NUMBERS: set(), DATES: set()})

    @property
    def missing(self) -> tuple[str, ...] | None:
        """What --missing gave, now or in training."""
        if self.options.missing is None:
            return self.layout.missing
        return (*(self.layout.missing or ()), *self.options.missing)

    def cells(self, name: str, given: np.ndarray | pd.Series, labels: bool = False) -> Cells:
        """A column's cells. Among `labels`, words such as "None" may be classes."""
        named = {text.strip().lower() for text in self.missing or ()}
        usual = cells.MISSING if not labels else {""} if named else cells.NO_LABEL
        if isinstance(given, np.ndarray):
            given = pd.Series(given, dtype=object, copy=False)
        else:
            given = given.infer_objects()
        return Cells(name, given, 0, named | usual)

    def note(self, given: Cells, holds: str) -> bool:
        """Take a column's evidence on the file's habits. Says whether it needs the others'."""
        forms = given.forms(holds)
        # A sheet's own numbers always have a point, whatever its text cells have.
        if len(forms) == 1 and (self.table.separator or holds == DATES):
            self._shown[holds].add(forms[0])
        return len(forms) > 1

    def read(self, given: Cells, holds: str, lines: np.ndarray, cure: str = "") -> pd.Series:
        """The values. Once a column's form has mattered, later chunks keep to it."""
        try:
            if given.name not in self._fixed and (form := self._form(given, holds)):
                self.forms[given.name] = form
                self._fixed.update([given.name] if given.forms(holds) else [])
            return given.read(holds, self.forms.get(given.name))
        except CellError as error:
            raise DubitoError(
                f"{self.table.at(lines[error.row])}: column {error.column!r} holds {holds}, but "
                f"{error.fault}. {_advice(error, cure)}"
            ) from None

    def read_all(self, columns: Sequence[tuple[Cells, str]], lines: np.ndarray) -> list[pd.Series]:
        """Several columns, each with what it holds."""
        for given, holds in columns:
            self.note(given, holds)
        return [self.read(given, holds, lines) for given, holds in columns]

    def habits(self, names: Iterable[tuple[str, str]]) -> dict[str, str]:
        """For a model to remember: the form of each of these columns, given with what it holds."""
        found = {name: self.forms.get(name) or self._usual(name, holds) for name, holds in names}
        return {name: form for name, form in found.items() if form}

    def _form(self, given: Cells, holds: str) -> str | None:
        try:
            return given.settled(holds, self._usual(given.name, holds))
        except CellError as error:
            # Semicolons go with decimal commas, and commas between cells with decimal points.
            doubtful = (
                self.table.separator != "," if "," in error.cell else self.table.separator == ";"
            )
            if holds == DATES or doubtful:
                raise
            return "."

    def _usual(self, name: str, holds: str) -> str | None:
        if holds not in self._shown:
            return None
        if flag := self.options.decimal if holds == NUMBERS else self.options.dates:
            return flag
        if len(self._shown[holds]) == 1:
            return next(iter(self._shown[holds]))
        # Another separator means another program, with habits of its own.
        alike = holds == DATES or self.table.separator == self.layout.separator
        return self.remembered.get(name) if alike else None


def _advice(error: CellError, more: str) -> str:
    if not error.ambiguous:
        blank = quote(error.cell) if len(error.cell) < 60 and error.cell.isprintable() else "TEXT"
        return f"Mend it, or give --missing {blank} if it means no value{more}."
    if error.holds == DATES:
        return "Give --dates dmy or --dates mdy."
    return "Give its decimal mark, with --decimal . or --decimal ,"
