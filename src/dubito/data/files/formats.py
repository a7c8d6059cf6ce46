"""Telling a table's format from its first bytes, and opening it."""

import codecs
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from dubito.data.files import arrow, delimited, opening, sheets
from dubito.data.files.body import Body
from dubito.data.files.delimited import Row
from dubito.data.files.heading import Heading, names_of
from dubito.data.files.options import Options, Say, check_columns
from dubito.data.files.table import Chunk, TableFile
from dubito.data.layout import Layout
from dubito.errors import DubitoError

_OTHER_KINDS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as .xlsx or CSV",
    b"BZh91AY": "packed with bzip2. Unpack it, or use gzip",
    b"\xfd7zXZ": "packed with xz. Unpack it, or use gzip",
    b"%PDF-": "a PDF file. Give a CSV, Excel or Parquet file",
    b"\x89PNG": "an image. Give a table, or a folder of images",
    b"\xff\xd8\xff": "an image. Give a table, or a folder of images",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or use gzip",
    b"SQLite format": "an SQLite database. Save its table as CSV",
    b"\x93NUMPY": "one NumPy array. Save it with numpy.savez(path, x=rows, y=targets)",
    b"<?xml": "XML. Save it as CSV",
    b"<!DOCTYPE": "HTML. Save it as CSV",
    b"<html": "HTML. Save it as CSV",
    b"<table": "HTML. Save it as CSV",
}
_JSON = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_FOR_CELLS = ("decimal", "dates", "missing", "skip_broken")


@contextmanager
def open_table(
    path: str,
    options: Options,
    expected: Collection[str],
    usual: Layout,
    say: Say,
    levels: Collection[str] = (),
) -> Iterator[TableFile]:
    """`expected` are names that a header would hold, and `usual` decides what the file does not.

    A row that begins with one of a model's `levels` is data, though that be called Total.
    """
    name = opening.name_of(path)
    if opening.is_parquet_folder(path):
        options.warn_unused(name, _FOR_CELLS, say)
        yield _typed(name, *arrow.folder_chunks(name, Path(path).expanduser()))
        return
    with opening.opened(path) as file:
        start = opening.start_of(file).removeprefix(codecs.BOM_UTF8)
        for mark, what in _OTHER_KINDS.items():
            if start.startswith(mark):
                raise DubitoError(f"{name} is {what}.")
        if options.sheet is not None and not start.startswith(b"PK\x03\x04"):
            raise DubitoError(f"{name} is no Excel file, so it has no sheets. Leave --sheet out.")
        if table := _typed_table(name, file, start):
            options.warn_unused(name, _FOR_CELLS, say)
            yield table
            return
        table = TableFile(name, [], True, iter(()))
        if start.startswith(b"PK\x03\x04"):
            options.warn_unused(name, (*_FOR_CELLS, "header", "skip", "sheet"), say)
            sheet = sheets.Sheet.chosen(name, file, options.sheet, expected, say)
            table.written = sheet.written

            def read() -> Iterator[Row]:
                return (row for row in sheet.rows() if row[0] > (options.skip or 0))

        else:
            options.warn_unused(name, (*_FOR_CELLS, "header", "skip", "sep", "encoding"), say)
            encoding = options.encoding or opening.encoding_of(file, usual.encoding)
            if not options.encoding and not encoding.startswith("utf"):
                say(f"Read as {encoding} text. If letters look wrong, give --encoding.")
            separator, skip, quoted = _dialect(name, file, encoding, options, expected, usual)
            table.separator, table.encoding = separator, encoding

            def read() -> Iterator[Row]:
                lines = opening.lines_of(name, file, encoding)
                return delimited.split(name, lines, separator, skip, quoted)

        Body(table, say, read, levels).begin(options, expected, usual)
        yield table


def _dialect(
    name: str,
    file: IO[bytes],
    encoding: str,
    options: Options,
    expected: Collection[str],
    usual: Layout,
) -> tuple[str, int, bool]:
    """The separator, how many lines to pass over, and whether quotes enclose cells."""
    with closing(opening.lines_of(name, file, encoding)) as lines:
        first = next(lines, "")
        declared = delimited.declared_separator(first)
        skip = max(options.skip or 0, declared is not None)
        sample = delimited.sample_of(itertools.islice(itertools.chain([first], lines), skip, None))
    given = options.separator or declared
    separator = given or delimited.find_separator(sample, expected, usual.separator)
    with closing(opening.lines_of(name, file, encoding)) as lines:
        plain = separator == "\t" and delimited.quotes_are_text(itertools.islice(lines, skip, None))
    return separator, skip, not plain


def _typed_table(name: str, file: IO[bytes], start: bytes) -> TableFile | None:
    """The table, if its format gives the columns names and types."""
    if start.startswith(b"PAR1") and b"\0" in start:
        return _typed(name, *arrow.parquet_chunks(name, file))
    if start.startswith(b"ARROW1\0"):
        return _typed(name, *arrow.feather_chunks(name, file))
    if not _JSON.match(start):
        return None
    frame = sheets.json_frame(name, file.read().removeprefix(codecs.BOM_UTF8))
    return _typed(name, frame.columns, [frame])


def _typed(name: str, columns: Iterable[object], frames: Iterable[pd.DataFrame]) -> TableFile:
    names = [*map(str, columns)]
    check_columns(name, len(names))

    def chunks() -> Iterator[Chunk]:
        done = 0
        for frame in (each.reset_index(drop=True) for each in frames if len(each)):
            yield Chunk([column for _, column in frame.items()], np.arange(len(frame)) + done + 1)
            done += len(frame)
        if not done:
            raise DubitoError(f"{name} has no rows. Give a table with some.")

    return TableFile(name, names_of(Heading(0, names, len(names))), True, chunks())
