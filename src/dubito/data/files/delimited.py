"""Splitting lines of text into cells."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from dubito.data.files.options import LONGEST_CELL, SEPARATORS
from dubito.errors import DubitoError

Row = tuple[int, list[str]]
"""The line that a row begins on, counted from 1, and its cells."""

_END = "\0"
_SEP_LINE = re.compile(r"\"?sep=(.)\"?[,;\t]*\s*", re.IGNORECASE)
# What a cell looks like when the line was split at the wrong character.
_MISSPLIT = re.compile(r"[\t;|\"]|\D,|,\D|,$|,.*,|\d\.\d+[ ,]+-?\d|^-?\d+ +-?\d\d?(?!\d)")
_QUOTED = re.compile(r'"(?:[^"]++|"")*"')
_SAMPLE_LINES, _SAMPLE_SIZE = 300, 2**20


def declared_separator(line: str) -> str | None:
    """The character in a first line such as Excel's "sep=;"."""
    return found[1] if (found := _SEP_LINE.fullmatch(line)) else None


def quotes_are_text(lines: Iterable[str]) -> bool:
    """Whether tab-separated lines are a table as they stand, and would not be with quoting."""
    widths, stray = set(), False
    for line in filter(str.strip, lines):
        widths.add(line.count("\t"))
        if len(widths) > 1:
            return False
        if '"' in line and not stray:
            cells = map(str.strip, line.split("\t"))
            stray = any(cell[:1] == '"' and not _QUOTED.fullmatch(cell) for cell in cells)
    return stray and widths != {0}


def split(
    name: str, lines: Iterable[str], separator: str, skip: int = 0, quoted: bool = True
) -> Iterator[Row]:
    """The rows after the first `skip` lines. A space stands for any run of white space."""
    lines = itertools.islice(lines, skip, None)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    csv.field_size_limit(LONGEST_CELL)
    # An open quote would swallow the rest of the file in silence, and this last line with it.
    reader = csv.reader(
        itertools.chain(lines, [_END]),
        delimiter=separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = skip + 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith(_END):
                if cells == [_END]:
                    return
                raise DubitoError(
                    f"{name}, line {line}, opens a quote that never closes. Close it, or remove it."
                )
            yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise DubitoError(
            f"{name}, line {line}, has a cell over the limit of {LONGEST_CELL:,} characters. "
            "Shorten it, or close the quote that was left open."
        ) from error


def sample_of(lines: Iterable[str]) -> list[str]:
    """Enough lines to tell a dialect by."""
    sample, size = [], 0
    for line in lines:
        sample.append(line)
        size += len(line)
        if len(sample) >= _SAMPLE_LINES or size > _SAMPLE_SIZE:
            break
    return sample


def find_separator(sample: list[str], expected: Collection[str], usual: str | None) -> str:
    """The one that splits out the `expected` names, and the most rows into equally many cells."""
    names = {name.casefold() for name in expected}

    def merit(separator: str) -> tuple[int, float]:
        rows = []
        with suppress(DubitoError):  # The sample may end inside a quote.
            for _, cells in split("", sample, separator):
                rows += [[cell.strip()[:200] for cell in cells]] if any(cells) else []
        width = usual_width(rows)
        even = [cells for cells in rows if len(cells) == width]
        named = [not names.isdisjoint(map(str.casefold, cells)) for cells in rows[:30]]
        if width < 2:
            return any(named[:1]) and len(even) == len(rows), 0
        # Spaces part words too, so they must split almost every row alike.
        if separator == " " and len(even) < 0.8 * len(rows):
            return 0, 0
        cells = [cell for row in even[:50] for cell in row[:50]]
        sound = sum(not _MISSPLIT.search(cell) for cell in cells) / len(cells)
        header = any(found and len(row) > 1 for found, row in zip(named, rows, strict=False))
        return 2 * header, (0.9 if separator == " " else 1) * len(even) * (1 + sound)

    return max(dict.fromkeys([*filter(None, [usual]), *SEPARATORS.values()]), key=merit)


def usual_width(rows: Iterable[list[str]]) -> int:
    """The commonest number of cells; the larger, if two are as common."""
    counts = Counter(map(len, rows))
    # Lines of prose around a short table do not count.
    if len(counts) > 1 and sum(counts.values()) - counts[1] >= min(counts[1], 2):
        del counts[1]
    return max(counts, key=lambda width: (counts[width], width), default=0)
