"""Writing a file whole or not at all."""

import os
import secrets
from pathlib import Path

from dubito.errors import DubitoError

PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, content: bytes | str) -> None:
    """Write beside `path`, then rename, so that a crash leaves any earlier file as it was."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DubitoError(
            f"Could not write {path}: {error.strerror or error}. Any earlier file is unchanged. "
            "Free some space, or choose a path that you can write to."
        ) from error
