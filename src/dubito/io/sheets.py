"""Files whose cells have types: Excel, Parquet, Feather and JSON."""

import datetime
import importlib
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import pandas as pd

from dubito.data.tables.cells import spell
from dubito.errors import DubitoError, check_choice
from dubito.io.delimited import Row
from dubito.io.options import Say, check_columns, check_growth
from dubito.io.table import TableFile


def check_zip(name: str, file: IO[bytes]) -> list[str]:
    """The names in a zip archive, which must not unpack to too much."""
    with reading(name), zipfile.ZipFile(file) as archive:
        check_growth(name, file.seek(0, 2), sum(each.file_size for each in archive.infolist()))
        return archive.namelist()


def sheet_rows(
    table: TableFile, file: IO[bytes], sheet: str | None, expected: Collection[str], say: Say
) -> Iterator[Row]:
    """The rows of that sheet, or else of the first visible one with the most `expected` names."""
    name, table.written = table.name, set()
    if "xl/workbook.xml" not in check_zip(name, file):
        raise DubitoError(f"{name} is an archive, but no .xlsx file. Unpack it, or save it as CSV.")
    openpyxl = _extra("openpyxl", "excel", name)
    with reading(name):
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {each.title: each for each in book.worksheets}
        for each in sheets.values():
            each.reset_dimensions()  # Some programs state them wrongly.
        if sheet is None:
            tops = {title: _top(each) for title, each in sheets.items()}
            shown = {title: each.sheet_state == "visible" for title, each in sheets.items()}
            sheet = max(
                tops, key=lambda t: (shown[t], len(tops[t] & {*expected}), len(tops[t]) > 1)
            )
            if sum(map(bool, tops.values())) > 1:
                say(f"Read the sheet {sheet!r}. Choose another with --sheet.")
        check_choice("sheet", sheet, sheets)
        for number, values in enumerate(sheets[sheet].iter_rows(values_only=True), 1):
            table.written.update(spell(v) for v in values if isinstance(v, str) and "." in v[:6])
            yield number, [*map(_text, values)]


def parquet_chunks(name: str, file: IO[bytes], cells: int) -> tuple[list[str], Iterator[Any]]:
    """The column names, and DataFrames of about that many cells."""
    parquet = _extra("pyarrow.parquet", "parquet", name)
    with reading(name):
        table = parquet.ParquetFile(file)
        names = [each for each in table.schema_arrow.names if not each.startswith("__index_level")]
        check_columns(name, len(names))
        # Runs of one value take no room in the file, but each cell takes some in memory.
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        size = max(sum(g.total_byte_size for g in groups), table.metadata.num_rows * len(names))
        check_growth(name, file.seek(0, 2), size)

    def chunks() -> Iterator[pd.DataFrame]:
        with reading(name):
            for batch in table.iter_batches(max(cells // max(len(names), 1), 1), columns=names):
                yield batch.to_pandas(
                    ignore_metadata=True, date_as_object=False, integer_object_nulls=True
                )

    return names, chunks()


def arrow_frame(name: str, read: Callable[..., pd.DataFrame], source: Any) -> pd.DataFrame:
    """The whole of a Feather file or of a folder of Parquet files."""
    _extra("pyarrow", "parquet", name)
    with reading(name):
        frame = read(source, dtype_backend="numpy_nullable")
        return frame.reset_index(drop=not any(frame.index.names))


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


def _extra(module: str, extra: str, name: str) -> Any:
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
