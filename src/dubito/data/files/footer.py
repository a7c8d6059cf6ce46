"""The notes and summaries at the end of a table, told from its last rows of data."""

import itertools
import re
from collections.abc import Callable, Iterator
from decimal import Decimal

import numpy as np

from dubito.data.files.delimited import Row
from dubito.data.files.heading import is_value
from dubito.data.files.table import UNCALCULATED
from dubito.data.tables.cells import to_numbers

MOST_ROWS = 10

_NOTE = re.compile(r"\S \S|^[#`*\x1a]")
_SENTENCE = re.compile(r": \S|(?:\S+ ){4}|^[#*]")
_OTHER = re.compile(r"(?i)(?:(?:min|max)(?:imum)?|median|count):?|st(?:d|d? ?dev)\.?")
_TOTAL = re.compile(
    r"(?i)(?:(?:grand |sub-?)?total(?:s|e|es)?|sum(?:me|a)?|gesamt\w*|overall|all|average|avg|mean)"
    r"(?:\W.{0,30})?|.{1,30} (?:sub)?total:?"
)
_CELLS_AT_ONCE, _TOP_ROWS = 2**18, 200
# Under fewer rows, a sentence that begins with such a word may hold their sum by chance.
_FEWEST_FOR_A_PHRASE = 5


def may_be_footer(texts: list[str]) -> bool:
    """By its words alone."""
    label = label_of(texts)
    return bool(_TOTAL.fullmatch(label) or _OTHER.fullmatch(label)) or _is_note(texts)


def label_of(texts: list[str]) -> str:
    return next(filter(None, map(str.strip, texts)), "")


def start_of_footer(last: list[Row], again: Callable[[], Iterator[Row]]) -> int:
    """Its place among the `last` rows, which all `may_be_footer`. `again` gives all of the rows."""
    places = {place for _, texts in last if not _is_note(texts) for place in _filled(texts)}
    if not places:
        return 0
    columns = _Columns(again(), sorted(places))
    for start, (line, _) in enumerate(last):
        if all(_is_note(texts) or columns.are_summed_by(texts, line) for _, texts in last[start:]):
            return start
    return len(last)


class _Columns:
    """Some of a table's columns as numbers, with either decimal mark."""

    def __init__(self, rows: Iterator[Row], places: list[int]) -> None:
        lines, parts, self.top, self.labels = [], [], list[Row](), dict[int, str]()
        while some := list(itertools.islice(rows, max(_CELLS_AT_ONCE // len(places), 1))):
            self.top += some[: _TOP_ROWS - len(self.top)]
            self.labels |= {line: label_of(texts) for line, texts in some if may_be_footer(texts)}
            lines += [line for line, _ in some]
            columns = ([_cell(texts, place) for _, texts in some] for place in places)
            parts.append([[_numbers(column, point) for point in ".,"] for column in columns])
        self.lines = np.array(lines)
        self.numbers = dict(zip(places, np.concatenate(parts, 2), strict=True))

    def are_summed_by(self, texts: list[str], end: int) -> bool:
        """Whether a row with a summary's name is one, of the rows before that line."""
        (first, *others), label = _filled(texts), label_of(texts)
        if any(line < end and earlier == label for line, earlier in self.labels.items()):
            return False
        above = [cell for line, row in self.top if line < end and (cell := _cell(row, first))]
        if sum(map(is_value, above)) > 0.9 * len(above):  # There, a word cannot be data.
            return True
        cells = {place: cell for place in others if is_value(cell := texts[place].strip())}
        if not cells:
            return all(texts[place] == UNCALCULATED for place in others)
        earlier = self.lines < end
        if len(label.split()) > 2 and earlier.sum() < _FEWEST_FOR_A_PHRASE:
            return False
        is_other = bool(_OTHER.fullmatch(label))
        # Subtotals further up are not added, but a film called Total Recall is.
        for rows in (earlier, earlier & ~np.isin(self.lines, list(self.labels))):
            found = [
                _summary(cell, self.numbers[p][:, rows], is_other) for p, cell in cells.items()
            ]
            # A row may equal a mean by chance, but not in most of its columns, and never a sum.
            if "sum" in found or sum(map(bool, found)) > len(found) / 2:
                return True
        return False


def _summary(text: str, readings: np.ndarray, is_other: bool) -> str | None:
    """Whether a cell is the "sum" of a column, or its "mean" or such, as far as it is written."""
    for point, column in zip(".,", readings, strict=True):
        (value,), values = to_numbers([text], point), column[np.isfinite(column)]
        if len(values) < 2 or not np.isfinite(value):
            continue
        last_digit = int(Decimal(f"{value:.12g}").as_tuple().exponent)
        rounding = 0.51 * 10.0 ** min(last_digit, 0)
        # The rows' own numbers may be rounded too.
        if np.isclose(value, values.sum(), 1e-3, rounding) and abs(value) > abs(values).max():
            return "sum"
        summaries = [values.sum(), values.mean()]
        if is_other:
            summaries = [values.min(), values.max(), np.median(values), len(values)]
            summaries += [values.std(), values.std(ddof=1)]
        if np.isclose(value, summaries, 1e-4, rounding).any():
            return "mean"
    return None


def _numbers(column: list[str], point: str) -> np.ndarray:
    texts, places = np.unique(np.array(column, object), return_inverse=True)
    return to_numbers(texts.tolist(), point)[places]


def _is_note(texts: list[str]) -> bool:
    first, *rest = texts
    return not any(rest) and bool((_SENTENCE if rest else _NOTE).search(first[:500]))


def _filled(texts: list[str]) -> list[int]:
    return [place for place, text in enumerate(texts) if text.strip()]


def _cell(texts: list[str], place: int) -> str:
    return texts[place].strip()[:100] if place < len(texts) else ""
