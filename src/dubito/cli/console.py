"""What the commands print, and the checks on where they write."""

import sys
from collections.abc import Sequence

from dubito.storage import files

GUARANTEE = "The stated coverage assumes that new rows resemble the calibration rows."


def say(message: str) -> None:
    """A note, on standard error."""
    files.say(_printable(message))


def show(result: str) -> None:
    """A result, on standard output. Flushing meets a closed pipe while that is still handled."""
    encoding = sys.stdout.encoding or "utf-8"
    print(_printable(result).encode(encoding, "replace").decode(encoding), flush=True)


def _printable(text: str) -> str:
    """Text from a file, without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table with its first column to the left, and the others to the right."""
    rows = [[" ".join(row[0].split())[:40], *row[1:]] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)
