"""Writing a file whole or not at all, and notes to a stream that may have closed."""

import glob
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from dubito.errors import DubitoError

PathLike = str | os.PathLike[str]

_STALE_SECONDS = 3600


def write_atomically(path: PathLike, content: bytes | str) -> None:
    """Write the whole of a file, or leave any earlier one as it was."""
    with writing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file beside `path`, which takes its place only if the block ends well."""
    with _explained(path):
        target = _target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        stem = f".{target.name[:50]}"
        _sweep(target.parent.glob(f"{glob.escape(stem)}.{'[0-9a-f]' * 8}.part"))
        draft = target.with_name(f"{stem}.{secrets.token_hex(4)}.part")
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def check_writable(path: PathLike) -> None:
    """Before any work, find out by trying whether a file can go there. It leaves no trace."""
    with _explained(path):
        folder = next(parent for parent in _target(path).parents if parent.exists())
        with tempfile.TemporaryFile(buffering=0, dir=folder) as file:
            file.write(b"0")


def say(note: str) -> None:
    """Print to standard error. The work goes on if nobody is listening."""
    try:
        print(note, file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr)


def silence(stream: IO[str]) -> None:
    """Discard whatever goes to a stream that has failed, or Python would try it again at exit."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _target(path: PathLike) -> Path:
    target = Path(os.path.realpath(Path(path).expanduser()))
    # Renaming would replace a device or a pipe, not write to it.
    if target.exists() and not target.is_file():
        raise DubitoError(f"The output {path} is not an ordinary file. Give a file's name.")
    return target


def _sweep(drafts: Iterator[Path]) -> None:
    """Remove what killed writers left. A recent draft may be that of a live one."""
    for draft in drafts:
        with suppress(OSError):
            if draft.stat().st_mtime < time.time() - _STALE_SECONDS:
                draft.unlink()


@contextmanager
def _explained(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DubitoError(
            f"Could not write {path}: {error.strerror or error}. Any earlier file is unchanged. "
            "Free some space, or choose a path that you can write to."
        ) from error
