"""Telling a table's format from its first bytes, and opening it."""

import itertools
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import IO

import numpy as np

from dubito.data.layout import Layout
from dubito.errors import DubitoError
from dubito.io import delimited, opening, sheets
from dubito.io.body import Body
from dubito.io.heading import Heading, names_of
from dubito.io.options import Options, Say
from dubito.io.table import CHUNK_CELLS, Chunk, TableFile

_OTHER_KINDS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as .xlsx or CSV",
    b"BZh91AY": "packed with bzip2. Unpack it, or use gzip",
    b"\xfd7zXZ": "packed with xz. Unpack it, or use gzip",
    b"%PDF-": "a PDF file. Give a CSV, Excel or Parquet file",
    b"\x89PNG": "an image. Give a table, or a folder of images",
    b"\xff\xd8\xff": "an image. Give a table, or a folder of images",
    b'{"': "JSON. Save it as CSV",
    b"[{": "JSON. Save it as CSV",
}


@contextmanager
def open_table(
    path: str, options: Options, expected: Collection[str], usual: Layout, say: Say
) -> Iterator[TableFile]:
    """`expected` are names that a header would hold, and `usual` decides what the file does not."""
    name = opening.name_of(path)
    with opening.opened(path) as file:
        start = opening.start_of(file)
        for mark, what in _OTHER_KINDS.items():
            if start.startswith(mark):
                raise DubitoError(f"{name} is {what}.")
        if options.sheet is not None and not start.startswith(b"PK\x03\x04"):
            raise DubitoError(f"{name} is no Excel file, so it has no sheets. Leave --sheet out.")
        if start.startswith(b"PAR1") and b"\0" in start:
            yield _parquet(name, file)
            return
        separator = encoding = None
        if start.startswith(b"PK\x03\x04"):
            rows = sheets.sheet_rows(name, file, options.sheet, expected, say)
            rows = (row for row in rows if row[0] > (options.skip or 0))
        else:
            encoding = options.encoding or opening.encoding_of(file, usual.encoding)
            if not options.encoding and not encoding.startswith("utf"):
                say(f"Read as {encoding} text. If letters look wrong, give --encoding.")
            separator, skip = _dialect(name, file, encoding, options, expected, usual)
            rows = delimited.split(name, opening.lines_of(name, file, encoding), separator, skip)
        table = TableFile(name, [], True, iter(()), separator, encoding)
        Body(table, say).begin(rows, options, expected, usual)
        yield table


def _dialect(
    name: str,
    file: IO[bytes],
    encoding: str,
    options: Options,
    expected: Collection[str],
    usual: Layout,
) -> tuple[str, int]:
    """The separator, and how many lines to pass over."""
    with closing(opening.lines_of(name, file, encoding)) as lines:
        first = next(lines, "")
        declared = delimited.declared_separator(first)
        skip = max(options.skip or 0, declared is not None)
        sample = delimited.sample_of(itertools.islice(itertools.chain([first], lines), skip, None))
    given = options.separator or declared
    return given or delimited.find_separator(sample, expected, usual.separator), skip


def _parquet(name: str, file: IO[bytes]) -> TableFile:
    names, frames = sheets.parquet_chunks(name, file, CHUNK_CELLS)

    def chunks() -> Iterator[Chunk]:
        done = 0
        for frame in frames:
            yield Chunk([column for _, column in frame.items()], np.arange(len(frame)) + done + 1)
            done += len(frame)
        if not done:
            raise DubitoError(f"{name} has no rows. Give a table with some.")

    return TableFile(name, names_of(Heading(0, names, len(names))), True, chunks())
