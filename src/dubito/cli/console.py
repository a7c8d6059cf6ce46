"""What the commands print."""

import sys
from pathlib import Path

from dubito.storage import files


def say(message: str) -> None:
    """A note, on standard error."""
    files.say(_printable(message))


def say_report(path: Path) -> None:
    say(f"Report: {path.expanduser().resolve().as_uri()}")


def show(result: str) -> None:
    """A result, on standard output. Flushing meets a closed pipe while that is still handled."""
    encoding = sys.stdout.encoding or "utf-8"
    print(_printable(result).encode(encoding, "replace").decode(encoding), flush=True)


def _printable(text: str) -> str:
    """Text from a file, without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)
