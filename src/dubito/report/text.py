"""Scores and tables as plain text, and as CSV."""

import math
import re
from collections.abc import Sequence

import pandas as pd

_SHARES = "accuracy coverage entity_coverage unfamiliar precision recall share".split()
_RISKY = re.compile(r"\s*[=+\-@]| *[\t\r\n]")
_NUMBER = re.compile(r" *[+-][.,]?\d[\d.,]*(?:[eE][+-]?\d+)?%? *")


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table with its first column to the left, and the others to the right."""
    rows = [[" ".join(row[0].split())[:40], *row[1:]] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def show_score(name: str, value: float | None) -> str:
    """As a table shows a score of this name."""
    if value is None or math.isnan(value):
        return ""
    if name in _SHARES:
        return f"{value:.1%}"
    if name in ("rows", "rmse", "crps", "width", "cost"):
        return f"{value:,.0f}" if name == "rows" or 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:.2f}" if name == "set_size" else f"{value:.3f}"


def to_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """CSV in which no text can be taken for a spreadsheet formula."""
    safe = frame.copy(deep=False)
    for name, column in frame.items():
        if column.dtype.kind not in "fiubM":
            safe[name] = pd.Series([*map(_defuse, column.tolist())], frame.index, object)
    names = [*map(_defuse, frame.columns)] if header else False
    # A bare carriage return would start a new row, and is quoted only if it can end a line.
    text = safe.to_csv(index=False, header=names, lineterminator="\r\r\n")
    return text.replace("\r\r\n", "\n")


def _defuse(value: object) -> object:
    if isinstance(value, str) and _RISKY.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value
