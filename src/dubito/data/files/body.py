"""From the rows of a text file or a sheet to a table, without what surrounds it."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from dubito.data.files import footer
from dubito.data.files.delimited import Row
from dubito.data.files.heading import find_heading, names_of
from dubito.data.files.options import Options, Say, check_columns
from dubito.data.files.table import CHUNK_CELLS, Chunk, TableFile
from dubito.data.layout import Layout
from dubito.errors import DubitoError, counted, listed

_CHUNK_CHARACTERS = 2**25
_TOP_ROWS = 200


@dataclass(eq=False)
class Body:
    """Fills in a table's names and chunks."""

    table: TableFile
    say: Say
    read: Callable[[], Iterator[Row]]
    """Gives every row from the top. It is called again only once those have run out."""
    levels: Collection[str] = ()

    def begin(self, options: Options, expected: Collection[str], usual: Layout) -> None:
        table = self.table
        top, rows = self._top(self.read())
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
        header = cells if table.header else None

        def below_heading(top: list[Row], rows: Iterator[Row]) -> Iterator[Row]:
            return itertools.chain((row for row in top if row[0] >= first + table.header), rows)

        rows = self._without_gaps(below_heading(top, rows))
        rows = self._without_footer(rows, lambda: below_heading(*self._top(self.read())))
        table.chunks = self._chunks(self._even(rows, header))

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

    def _without_footer(
        self, rows: Iterator[Row], again: Callable[[], Iterator[Row]]
    ) -> Iterator[Row]:
        """All but the notes and totals at the very end."""
        yield from itertools.islice(rows, 1 if len(self.table.names) > 1 else None)
        waiting: list[Row] = []
        for row in rows:
            if footer.may_be_footer(row[1]) and footer.label_of(row[1]) not in self.levels:
                waiting.append(row)
                if len(waiting) > footer.MOST_ROWS:
                    yield waiting.pop(0)
                continue
            if waiting:
                yield from waiting
                waiting.clear()
            yield row
        start = footer.start_of_footer(waiting, again)
        yield from waiting[:start]
        for line, texts in waiting[:start][-1:]:
            if (label := footer.label_of(texts)).lower().removeprefix("grand ") == "total":
                self.say(
                    f"Kept {label!r} in {self.table.unit} {line} as a row of data, since its "
                    "numbers do not sum up those above."
                )
        if left := waiting[start:]:
            labels = listed((footer.label_of(texts)[:40] for _, texts in left), 3)
            self.say(f"Left out the footer from {self.table.unit} {left[0][0]}: {labels}.")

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
