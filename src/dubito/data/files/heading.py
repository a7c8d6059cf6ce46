"""Where a table begins among the rows of a file, and what its columns are called."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

from dubito.data.files.delimited import Row, usual_width
from dubito.data.tables import cells

_TOP = 50


class Heading(NamedTuple):
    start: int
    """How many of the rows are titles or notes above the table."""
    header: list[str] | None
    width: int
    units: int = 0
    """How many rows under the header hold units or descriptions."""
    blank: int = 0
    """With no header, how many columns at the end have no value in these rows."""


def find_heading(
    rows: list[Row], expected: Collection[str], header: bool | None, titles: bool, usual: bool
) -> Heading:
    """Read the first rows that are not empty. `expected` are names that a header would hold.

    `header` is the user's word on whether there is one, and `usual` holds where nothing tells.
    """
    table = [[cells.spell(cell) for cell in row] for _, row in rows]
    width, wanted = usual_width(table), {fold(name) for name in expected if not is_value(name)}
    merits = [
        (len(wanted.intersection(map(fold, row))), _filled(row)) if 2 * len(row) > width else (0, 0)
        for row in table[: _TOP if titles else 1]
    ]
    start = merits.index(max(merits))
    named = merits[start][0] > 0 and header is not False and not _recurs(table[start:], wanted)
    if not named:
        plain = (i for i, row in enumerate(table[:_TOP]) if not _is_title(row, width))
        start = next(plain, 0) if titles else 0
    first, *body = table[start:]
    # Names that are numbers, such as years, make a header only if almost all of them are there.
    named |= usual and header is None and len({*first} & {*expected}) >= max(2, 0.8 * len(first))
    if not (named or (_is_header(first, body, usual) if header is None else header)):
        reach = max(_reach(row[:width]) for row in table[start:])
        return Heading(start, None, width, blank=width - reach)
    first[0] = re.sub(r"^# +", "", first[0])
    if _has_row_names(first, body):
        first = ["", *first]
    reach = max(_reach(row[: len(first)]) for row in [first, *body])
    depths = range(1, min(len(body) - 2, 4))
    units = (n for n in depths if all(_is_units(row, body[n:]) for row in body[:n]))
    return Heading(start, first[:reach], reach, next(units, 0))


def names_of(heading: Heading) -> list[str]:
    """A distinct name for each column. One without is called by its position."""
    names: dict[str, None] = {}
    for place, given in enumerate(heading.header or [""] * heading.width):
        name = " ".join(given.split())
        name = name or ("index" if heading.header and place == 0 else f"column_{place + 1}")
        names[name if name not in names else f"{name} (column {place + 1})"] = None
    return list(names)


def fold(name: str) -> str:
    """A name without the differences that retyping brings."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", cells.spell(name)).casefold())


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _reach(row: list[str]) -> int:
    """How many cells there are, without the empty ones at the end."""
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)


def is_value(cell: str) -> bool:
    """Whether it is a number or a date."""
    number = any(not math.isnan(cells.to_numbers([cell], point)[0]) for point in ".,")
    return number or cells.looks_like_date(cell)


def _is_title(row: list[str], width: int) -> bool:
    if len(row) < width - 1 or (row[0].startswith("#") and len(row) != width):
        return True
    return _filled(row) == 1 and width > 1 and bool(row[0]) and not is_value(row[0])


def _recurs(table: list[list[str]], wanted: set[str]) -> bool:
    """Whether what looked like names in the first row are only values, as they are further down."""
    first, *body = table
    places = [place for place, cell in enumerate(first) if fold(cell) in wanted]
    below = [row for row in body if row != first]
    return all(any(row[place : place + 1] == [first[place]] for row in below) for place in places)


def _is_header(first: list[str], body: list[list[str]], usual: bool) -> bool:
    if first == [*map(str, range(len(first)))] or first == ["", *map(str, range(len(first) - 1))]:
        return len(first) > 2 or usual
    columns = [each for each in _columns(first, body) if each[0].lower() not in cells.MISSING]
    if any(_all_values(below) and not is_value(cell) for cell, below in columns):
        return True
    return usual and not any(is_value(cell) or cell in below for cell, below in columns)


def _has_row_names(header: list[str], body: list[list[str]]) -> bool:
    """R leaves out the name above them. A stray separator in each row must not pass for that."""
    keys = [row[0] for row in body]
    if len({*keys}) < max(len(keys), 3) or any(
        len(r) != len(header) + 1 or not r[-1] for r in body
    ):
        return False
    return keys == [*map(str, range(1, len(keys) + 1))] or not any(map(is_value, keys))


def _is_units(row: list[str], body: list[list[str]]) -> bool:
    above = [cell for cell, below in _columns(row, body) if _all_values(below)]
    worded = any(cell.lower() not in cells.MISSING for cell in above)
    return len(above) > 1 and worded and not any(map(is_value, row))


def _columns(first: list[str], body: list[list[str]]) -> Iterator[tuple[str, list[str]]]:
    """Each cell of a row, with some of the cells under it that are not missing."""
    for place, cell in enumerate(first[:200]):
        below = [row[place] for row in body[:_TOP] if len(row) > place and row != first]
        yield cell, [each for each in below if each.lower() not in cells.MISSING]


def _all_values(column: list[str]) -> bool:
    return bool(column) and all(map(is_value, column))
