"""What the commands print, and the checks on where they write."""

import sys
from collections.abc import Sequence
from pathlib import Path

from dubito.errors import DubitoError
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


def check_output(path: Path, *inputs: str | Path) -> None:
    """Before any work: refuse a path that cannot be written, or that is one of the inputs."""
    if str(path) == "-":
        raise DubitoError("The output - is not an ordinary file. Give a file's name.")
    files.check_writable(path)
    target = path.expanduser()
    for source in (Path(each).expanduser() for each in inputs):
        if target.exists() and source.exists() and target.samefile(source):
            raise DubitoError(f"The output would overwrite the input {source}. Give another name.")
