"""From a file's cells to values, with the file as a whole settling what one column cannot."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from shlex import quote

import numpy as np
import pandas as pd

from dubito.data.files.options import Options
from dubito.data.files.table import UNCALCULATED, TableFile
from dubito.data.layout import Layout
from dubito.data.tables import cells
from dubito.data.tables.reading import (
    DATES,
    FORMS,
    NO_CENTURY,
    NO_DATE,
    NO_ZONE,
    NOT_ONE,
    NUMBERS,
    TWO_WAYS,
    CellError,
    Cells,
)
from dubito.errors import DubitoError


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

    def cells(
        self, name: str, given: np.ndarray | pd.Series, blanks: Collection[str] = cells.MISSING
    ) -> Cells:
        """A column's cells. `blanks` mean no value, as does what --missing gave."""
        if self.table.written is not None and (given == UNCALCULATED).any():
            raise DubitoError(
                f"{self.table.name} has formulas in the column {name!r} that were never "
                "calculated. Open it in a spreadsheet program and save it, or write values."
            )
        named = {text.strip().lower() for text in self.missing or ()}
        if isinstance(given, np.ndarray):
            given = pd.Series(given, dtype=object, copy=False)
        else:
            if named:
                given = given.mask(cells.distinct(given, named)[0] < 0)
            # Among blanks, integers would become floats and lose digits.
            given = given if pd.api.types.infer_dtype(given) == "integer" else given.infer_objects()
        return Cells(name, given, 0, {*named, *blanks}, self.table.written)

    def labels(self, name: str, given: np.ndarray | pd.Series) -> Cells:
        """Among class labels, words such as "None" may be classes."""
        return self.cells(name, given, {""} if self.missing else cells.NO_LABEL)

    def note(self, given: Cells, holds: str) -> bool:
        """Take a column's evidence on the file's habits. Says whether it needs the others'."""
        forms = given.forms(holds)
        # A sheet's own numbers always have a point, and 31.01.2024 says nothing of 01/02/2024.
        if len(forms) == 1 and not (forms == (".",) and self.table.written is not None):
            first = cells.spell(given.given.iloc[0])
            self._shown[holds].update(() if holds == DATES and "." in first[:3] else forms)
        return len(forms) > 1

    def read(self, given: Cells, holds: str, lines: np.ndarray, cure: str = "") -> pd.Series:
        """The values. Once a column's form has mattered, later chunks keep to it."""
        try:
            if given.name not in self._fixed and (form := self._form(given, holds)):
                self.forms[given.name] = form
                self._fixed.update([given.name] if given.forms(holds) else [])
            values = given.read(holds, self.forms.get(given.name))
            if holds == DATES:
                given.check_dates(values)
            return values
        except CellError as error:
            raise DubitoError(
                f"{self.table.at(lines[error.row])}: column {error.column!r} holds {holds}, but "
                f"{error.fault}. {_advice(error, self.forms.get(given.name), cure)}"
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
        usual = self._usual(given.name, holds)
        try:
            form = given.settled(holds, usual)
        except CellError as error:
            # Semicolons go with decimal commas, and commas between cells with decimal points.
            doubtful = (
                self.table.separator != "," if "," in error.cell else self.table.separator == ";"
            )
            if holds == DATES or doubtful:
                raise
            form = "."
        if form and form != self._flag(holds):
            given.check_form(holds, form, form == self.remembered.get(given.name))
        # The century holds for a column whose order differs, too.
        return form + usual[3:] if form and usual and ":" not in form else form

    def _flag(self, holds: str) -> str | None:
        return self.options.decimal if holds == NUMBERS else self.options.dates

    def _usual(self, name: str, holds: str) -> str | None:
        if holds not in self._shown:
            return None
        if flag := self._flag(holds):
            return flag
        # Another separator means another program, with habits of its own.
        alike = holds == DATES or self.table.separator == self.layout.separator
        own = self.remembered.get(name, "") if alike else ""
        # Where the training file's columns differed, one column does not speak for another.
        mixed = own and len({form[:3] for form in self.remembered.values()} & {*FORMS[holds]}) > 1
        if len(self._shown[holds]) == 1 and not mixed:
            return next(iter(self._shown[holds])) + own[3:]
        return own or None


def check_filled(table: TableFile, flag: str, values: pd.Series, lines: np.ndarray) -> None:
    """Refuse a row with no value in the column of that flag, or with an impossible weight."""
    faulty, fault = values.isna().to_numpy(), "is empty"
    if flag == "--weight" and not faulty.any():
        numbers = values.to_numpy(float)
        faulty, fault = (numbers < 0) | np.isinf(numbers), "is negative or infinite"
    if faulty.any():
        raise DubitoError(
            f"{table.at(lines[faulty.argmax()])}: the column for {flag} {fault}. Mend it, or "
            "remove such rows."
        )


def _advice(error: CellError, form: str | None, more: str) -> str:
    if error.why in (NOT_ONE, NO_DATE):
        blank = quote(error.cell) if len(error.cell) < 60 and error.cell.isprintable() else "TEXT"
        return f"Mend it, or give --missing {blank} if it means no value{more}."
    if error.why == NO_ZONE:
        return "Write every time with its zone, or none."
    if error.why == NO_CENTURY:
        return (
            f"Give the earliest year that two digits can mean, as in --dates {form or 'dmy'}:1930."
        )
    if error.why != TWO_WAYS:
        return f"Convert the column to one unit{more}."
    if error.holds == DATES:
        return "Give --dates dmy, --dates mdy or --dates ymd."
    return "Give its decimal mark, with --decimal . or --decimal ,"
