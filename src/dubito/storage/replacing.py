"""What an output may replace: a file of its own kind, and not while another command updates it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from dubito.errors import DubitoError
from dubito.storage.files import PathLike, say


class Output(NamedTuple):
    name: str
    start: re.Pattern[bytes]
    """How its file begins."""
    suffixes: tuple[str, ...]


MODEL = Output("a model", re.compile(rb'.{4}\0{4}\{"__metadata__"', re.DOTALL), (".dubito",))
GRAPH = Output("an ONNX graph", re.compile(rb"\x08.\x12\x06dubito", re.DOTALL), (".onnx",))
REPORT = Output("a report", re.compile(rb"\s*<!doctype html", re.IGNORECASE), (".html", ".htm"))
PREDICTIONS = Output("predictions", re.compile(rb"[^\0\n]*,unfamiliar\b"), (".csv", ".txt"))


def check_replaceable(path: PathLike, output: Output) -> None:
    """A file's first bytes tell its kind, or else its suffix. An empty file may always go."""
    if not (file := Path(path).expanduser()).is_file() or not file.stat().st_size:
        return
    try:
        with file.open("rb") as stream:
            start = stream.read(2**16)
    except OSError:
        start = b""
    kinds = (MODEL, GRAPH, REPORT, PREDICTIONS)
    found = next((kind for kind in kinds if kind.start.match(start)), None)
    if found is output or (found is None and file.suffix.lower() in output.suffixes):
        return
    raise DubitoError(
        f"{path} holds {found.name if found else 'something else'}, which would be lost to "
        f"{output.name}. Give another name, or remove that file first."
    )


@contextmanager
def taking_turn_at(path: PathLike, reading: PathLike | None = None) -> Iterator[None]:
    """For a block that writes a model. One that is `reading` the same file makes others wait."""
    from filelock import FileLock, Timeout

    file = Path(path).expanduser().resolve()
    lock_file = file.with_name(f".{file.name[:200]}.lock")
    if not (lock_file.exists() or (reading and Path(reading).expanduser().resolve() == file)):
        yield
        return
    lock = FileLock(lock_file, mode=0o666)  # Colleagues may share a model.
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another command that is updating {path}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
