"""From the rows of a text file or a sheet to a table, without what surrounds it."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from dubito.data.layout import Layout
from dubito.errors import DubitoError, counted, listed
from dubito.io.delimited import Row
from dubito.io.heading import find_heading, is_value, names_of
from dubito.io.options import Options, Say, check_columns
from dubito.io.table import CHUNK_CELLS, Chunk, TableFile

_CHUNK_CHARACTERS = 2**25
_TOP_ROWS, _FOOTER_ROWS = 200, 10
_NOTE = re.compile(r"\S \S|^[#`*\x1a]")
_SENTENCE = re.compile(r": \S|(?:\S+ ){4}|^[#*]")
_TOTAL = re.compile(
    r"(?i)(?:(?:grand |sub-?)?total(?:s|e|es)?|sum(?:me)?|gesamt\w*|overall|average|avg|mean)"
    r"(?:\W.{0,30})?|.{1,30} (?:sub)?total:?|(?:min|max)(?:imum)?:?|median:?|count:?"
    r"|st(?:d|d? ?dev)\.?"
)


@dataclass(eq=False)
class Body:
    """Fills in a table's names and chunks."""

    table: TableFile
    say: Say
    every_row: bool = False
    """Keep a last row that may be a total, since each row is to get a prediction."""

    def begin(
        self, rows: Iterator[Row], options: Options, expected: Collection[str], usual: Layout
    ) -> None:
        table = self.table
        top, rows = self._top(rows)
        filled = [row for row in top if not _is_empty(row)]
        heading = find_heading(filled, expected, options.header, options.skip is None, usual.header)
        check_columns(table.name, heading.width)
        table.names, table.header = names_of(heading), heading.header is not None
        table.blank = heading.blank
        first, cells = filled[heading.start]
        if heading.start:
            self.say(f"The table begins at {table.unit} {first}.")
        table.units = bool(heading.units) and usual.units
        if table.units:
            for first, _ in filled[heading.start + 1 :][: heading.units]:
                self.say(f"Left out the units or descriptions in {table.unit} {first}.")
        rows = itertools.chain((row for row in top if row[0] >= first + table.header), rows)
        rows = self._without_footer(self._without_gaps(rows))
        table.chunks = self._chunks(self._even(rows, cells if table.header else None))

    def _top(self, rows: Iterator[Row]) -> tuple[list[Row], Iterator[Row]]:
        """The first rows, and the rest."""
        rows = itertools.dropwhile(_is_empty, (row for row in rows if row[1]))
        top, cells = [], 0
        for row in rows:
            check_columns(self.table.name, len(row[1]))
            top.append(row)
            cells += len(row[1])
            if len(top) >= _TOP_ROWS or cells > 2**19:
                break
        if not top:
            raise DubitoError(f"{self.table.name} is empty. Give a table with some rows.")
        if self.table.separator:
            return top, rows
        # A sheet's rows end at their last value, and its table may begin in any column.
        right = max(len(cells) for _, cells in top)
        left = min(next((i for i, cell in enumerate(texts) if cell), right) for _, texts in top)

        def squared(row: Row) -> Row:
            return row[0], (row[1] + [""] * (right - len(row[1])))[left:]

        return [*map(squared, top)], map(squared, rows)

    def _without_gaps(self, rows: Iterator[Row]) -> Iterator[Row]:
        """All but the empty rows. In a single column, though, "" is a missing value."""
        alone, waiting, gaps = len(self.table.names) == 1, 0, 0
        for row in rows:
            if not alone and _is_empty(row):
                waiting += len(row[1]) > 1
            else:
                gaps, waiting = gaps + waiting, 0
                yield row
        if gaps:
            self.say(f"Left out {counted(gaps, 'empty row')}.")

    def _without_footer(self, rows: Iterator[Row]) -> Iterator[Row]:
        """All but the notes and totals at the very end."""
        width, waiting, kept = len(self.table.names), list[Row](), dict[str, int]()
        above: list[str] = []
        for row in rows:
            first, *rest = row[1]
            lone = width > 1 and not any(rest) and (_SENTENCE if rest else _NOTE).search(first)
            place = 0 if first else next((p for p, cell in enumerate(row[1]) if cell), 0)
            label = row[1][place].strip()
            if total := width > 1 and label not in kept and bool(_TOTAL.fullmatch(label)):
                # Under a number or a date, the word cannot be a category.
                sure = any(map(is_value, above[place : place + 1]))
                # Among texts, a sentence may begin with such a word.
                prose = all(len(each.split()) > 2 for each in [label, *above[place : place + 1]])
                total = bool(above) and not prose and (sure or not self.every_row)
                kept |= {} if total or prose else {label: row[0]}
            if above and (lone or total) and len(waiting) < _FOOTER_ROWS:
                waiting.append(row)
                continue
            if waiting:  # What stands further up is a category.
                kept |= {next(filter(None, cells), "").strip(): line for line, cells in waiting}
                yield from waiting
                waiting.clear()
            yield row
            above = row[1]
        if label := next((each for each in kept if "total" in each.lower()), ""):
            self.say(f"Kept {label!r} in {self.table.unit} {kept[label]} as a row of data.")
        if waiting:
            labels = listed((next(filter(None, cells))[:40] for _, cells in waiting), 3)
            self.say(f"Left out the footer from {self.table.unit} {waiting[0][0]}: {labels}.")

    def _even(self, rows: Iterator[Row], header: list[str] | None) -> Iterator[Row]:
        """Rows with one cell for each column. Files that were joined repeat their header."""
        width, separator = len(self.table.names), self.table.separator
        for line, cells in rows:
            if cells == header:
                continue
            text = "".join(cells) if separator else ""
            breaks = text.count("\n") or text.count("\r")
            if breaks and text.count(separator or "") >= breaks * (width - 1):
                self.say(
                    f"Warning: a quote makes one row of lines {line} to {line + breaks}. If they "
                    "are rows of their own, remove the quote that opens there."
                )
            if len(cells) != width:
                if len(cells) < width or any(map(str.strip, cells[width:])):
                    raise DubitoError(
                        f"{self.table.at(line)}, has {counted(len(cells), 'cell')}, but the table "
                        f"has {width} columns. Mend that row, and quote any cell that holds the "
                        "separator. If the table is misread, give --sep, or --skip for the lines "
                        "above it."
                    )
                cells = cells[:width]
            yield line, cells

    def _chunks(self, rows: Iterator[Row]) -> Iterator[Chunk]:
        most, any_rows = max(CHUNK_CELLS // len(self.table.names), 1), False
        while True:
            lines, flat, size = [], [], 0
            for line, cells in itertools.islice(rows, most):
                lines.append(line)
                flat += cells
                size += sum(map(len, cells))
                if size > _CHUNK_CHARACTERS:
                    break
            if not lines:
                break
            any_rows = True
            yield Chunk(list(np.array(flat, object).reshape(len(lines), -1).T), np.array(lines))
        if not any_rows:
            raise DubitoError(
                f"{self.table.name} has a header but no rows. Add some, or give --no-header."
            )


def _is_empty(row: Row) -> bool:
    return not any(map(str.strip, row[1]))
