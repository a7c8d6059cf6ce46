"""Writing a file whole or not at all, and notes to a stream that may have closed."""

import errno
import glob
import io
import os
import secrets
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from dubito.errors import DubitoError

PathLike = str | os.PathLike[str]

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STALE_SECONDS = 3600


def write_atomically(path: PathLike, content: bytes | str) -> None:
    """Write the whole of a file, or leave any earlier one as it was."""
    with writing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file beside `path`, which takes its place and permissions only if the block ends well."""
    with ExitStack() as cleanup:
        with _explained(path):
            target = _target(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            _sweep(target.parent.glob(f"{glob.escape(_stem(target))}.{'[0-9a-f]' * 8}.part"))
            draft, earlier = _draft_of(target), target.stat() if target.exists() else None
            raw = _Draft(draft, path, 0o600 if earlier else 0o666)
            cleanup.callback(draft.unlink, missing_ok=True)
            # Closing the raw file drops what is buffered, so no second error hides the first.
            cleanup.enter_context(raw)
        yield (file := io.BufferedWriter(raw))
        with _explained(path):
            file.flush()
            os.fsync(file.fileno())
            file.close()
            if earlier:
                _copy_access(earlier, draft)
            draft.replace(target)


def check_writable(path: PathLike) -> None:
    """Before any work, find out by trying whether a file can go there. It leaves no trace."""
    with _explained(path):
        target = _target(path)
        folder = next(parent for parent in target.parents if parent.exists())
        # Not tempfile, which on Windows tries name after name in a folder that refuses it.
        trial = _draft_of(folder / target.name)
        try:
            with trial.open("xb") as file:
                file.write(b"0")
        finally:
            with suppress(OSError):
                trial.unlink()


@contextmanager
def using_temporary_folder() -> Iterator[None]:
    """For a block that writes nowhere else, so that a lack of room can be put down to it."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise DubitoError(
            f"Could not write to the temporary folder {tempfile.gettempdir()}: {error.strerror}. "
            "Free some space there, or set TMPDIR to another folder."
        ) from error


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


class _Draft(io.FileIO):
    """A new file that names the output in its own errors, and leaves other files' errors alone."""

    def __init__(self, draft: Path, output: PathLike, mode: int) -> None:
        super().__init__(draft, "x", opener=lambda name, flags: os.open(name, flags, mode))
        self.output = output

    def write(self, content: Any, /) -> int:
        with _explained(self.output):
            return super().write(content)


def _stem(target: Path) -> str:
    return f".{target.name[:50]}"


def _draft_of(target: Path) -> Path:
    return target.with_name(f"{_stem(target)}.{secrets.token_hex(4)}.part")


def _copy_access(earlier: os.stat_result, draft: Path) -> None:
    """Give the draft the earlier file's group, owner and mode, as far as the system allows."""
    mode = stat.S_IMODE(earlier.st_mode) & 0o777
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(draft, -1, earlier.st_gid)
            os.chown(draft, earlier.st_uid, -1)
        if draft.stat().st_gid != earlier.st_gid:
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # Another group gains nothing.
    with suppress(OSError):  # Some file systems have no modes.
        draft.chmod(mode)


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
