"""Files whose cells have types: Excel and JSON."""

import datetime
import importlib
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import pandas as pd

from dubito.data.files.delimited import Row
from dubito.data.files.options import Say, check_growth
from dubito.data.files.table import UNCALCULATED
from dubito.data.tables.cells import spell
from dubito.errors import DubitoError, check_choice


def check_zip(name: str, file: IO[bytes]) -> list[str]:
    """The names in a zip archive, which must not unpack to too much."""
    with reading(name), zipfile.ZipFile(file) as archive:
        check_growth(name, file.seek(0, 2), sum(each.file_size for each in archive.infolist()))
        return archive.namelist()


@dataclass(frozen=True, eq=False)
class Sheet:
    name: str
    file: IO[bytes]
    values: Any
    """openpyxl's sheet."""
    written: set[str] = field(default_factory=set)
    """As a `TableFile` has it."""

    @classmethod
    def chosen(
        cls, name: str, file: IO[bytes], title: str | None, expected: Collection[str], say: Say
    ) -> "Sheet":
        """The one of that title, or else the first visible one with the most `expected` names."""
        if "xl/workbook.xml" not in check_zip(name, file):
            raise DubitoError(
                f"{name} is an archive, but no .xlsx file. Unpack it, or save it as CSV."
            )
        with reading(name):
            sheets = _sheets(name, file, data_only=True)
            if title is None:
                tops = {title: _top(each) for title, each in sheets.items()}
                shown = {title: each.sheet_state == "visible" for title, each in sheets.items()}
                title = max(
                    tops, key=lambda t: (shown[t], len(tops[t] & {*expected}), len(tops[t]) > 1)
                )
                if sum(map(bool, tops.values())) > 1:
                    say(f"Read the sheet {title!r}. Choose another with --sheet.")
        check_choice("sheet", title, sheets)
        return cls(name, file, sheets[title])

    def rows(self) -> Iterator[Row]:
        with reading(self.name):
            uncalculated = self._uncalculated()
            for number, values in enumerate(self.values.iter_rows(values_only=True), 1):
                self.written.update(spell(v) for v in values if isinstance(v, str) and "." in v[:6])
                texts = [*map(_text, values)]
                for place in uncalculated.get(number, ()):
                    texts[place] = UNCALCULATED
                yield number, texts

    def _uncalculated(self) -> dict[int, list[int]]:
        """By row, the formulas that a program wrote and none calculated. Some write 0 for each."""
        with zipfile.ZipFile(self.file) as archive:
            sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
            if not any(re.search(rb"<(?:\w+:)?f[ >]", archive.read(name)) for name in sheets):
                return {}
            asks_for_it = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        formulas = _sheets(self.name, self.file, data_only=False)[self.values.title]
        found: dict[int, list[int]] = {}
        for row, results in zip(formulas.iter_rows(), self.values.iter_rows(), strict=True):
            for place, (cell, result) in enumerate(zip(row, results, strict=True)):
                if cell.data_type == "f":
                    blank = result.value is None and result.data_type == "n"
                    if not (blank or (asks_for_it and result.value == 0)):
                        return {}
                    found.setdefault(cell.row, []).append(place)
        return found


def _sheets(name: str, file: IO[bytes], data_only: bool) -> dict[str, Any]:
    openpyxl = extra("openpyxl", "excel", name)
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
    for each in book.worksheets:
        each.reset_dimensions()  # Some programs state them wrongly.
    return {each.title: each for each in book.worksheets}


def json_frame(name: str, content: bytes) -> pd.DataFrame:
    """Rows as objects, in a list or one on each line, or an object of columns."""
    # pandas.read_json would round long whole numbers that stand among blanks.
    parse = partial(json.loads, parse_int=lambda text: text if len(text) > 15 else int(text))
    lines = re.match(rb"\s*\{[^\n]*\}\s*\n\s*\{", content)
    try:
        found = parse(
            b"[%b]" % b",".join(each for each in content.splitlines() if each.strip())
            if lines
            else content
        )
        one = isinstance(found, dict) and not any(
            isinstance(v, list | dict) for v in found.values()
        )
        return pd.DataFrame([found] if one else found)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise DubitoError(
            f"{name} is JSON, but no table ({error}). Give a list with an object for each row."
        ) from None


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one message."""
    try:
        yield
    except (DubitoError, MemoryError):
        raise
    except Exception as error:
        raise DubitoError(
            f"{name} is cut off or damaged ({type(error).__name__}: {error}). Save it again."
        ) from error


def extra(module: str, extra: str, name: str) -> Any:
    """The module, which the file of that name needs and that extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DubitoError(
            f"{name} needs {module.split('.')[0]} to be read. Run: pip install 'dubito[{extra}]', "
            "or save the table as CSV."
        ) from None


def _top(sheet: Any) -> set[str]:
    rows = itertools.islice(sheet.iter_rows(values_only=True), 50)
    return {_text(value) for row in rows for value in row} - {""}


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return spell(value.total_seconds() if isinstance(value, datetime.timedelta) else value)
