"""A study's folder. Each result is filed under a hash of everything that it depends on."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from dubito.engine.checkpoint import SharedCheckpointDir
from dubito.errors import DubitoError
from dubito.model.file import read_model, write_model
from dubito.model.model import Model
from dubito.storage.files import PathLike, check_writable, write_atomically, writing

FORMAT = 1
# Shifted images can be made again, so they leave this much of the disk for what cannot.
_SPARE_BYTES = 2**31


def key(*parts: Any) -> str:
    """A file name that changes when any of the parts does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Keep other studies out of a folder. The system frees the lock however this process ends."""
    file = Path(path).expanduser() / ".lock"
    check_writable(file.with_name("results.csv"))
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(file).acquire(blocking=False)
    except Timeout:
        raise DubitoError(
            f"Another study is writing to {path}. Wait for it to end, or choose another folder."
        ) from None
    with held:
        yield


class Folder:
    """Keeps models and scored cells, so that a rerun does only what is missing."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        version = (self.read("study") or {}).get("format")
        if version is None:
            self.write("study", {"format": FORMAT})
        elif version not in range(1, FORMAT + 1):
            raise DubitoError(
                f"{path} is a study folder in format {version}, and this dubito reads up to "
                f"format {FORMAT}. Upgrade dubito, or choose another folder."
            )

    def read(self, name: str, *needed: str) -> dict[str, Any] | None:
        """A stored entry, or None if it is missing or damaged, so that it is made again."""
        try:
            entry = json.loads(self.file(name).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
            return None
        return entry if isinstance(entry, dict) and entry.keys() >= set(needed) else None

    def write(self, name: str, entry: dict[str, Any]) -> dict[str, Any]:
        """Store an entry, and give it back."""
        write_atomically(self.file(name), json.dumps(entry))
        return entry

    def file(self, name: str) -> Path:
        """Where an entry is stored."""
        return self.path / f"{name}.json"

    def model_file(self, name: str) -> Path:
        """Where a model is stored."""
        return self.path / f"{name}.dubito"

    def model(self, name: str, device: str, train: Callable[[SharedCheckpointDir], Model]) -> Model:
        """The stored model, or else one from `train`, which is given a folder for checkpoints."""
        file = self.model_file(name)
        try:
            return read_model(file, device)
        except (FileNotFoundError, DubitoError):
            model = train(SharedCheckpointDir(self.path / "checkpoints"))
        write_model(file, model)
        return model

    def shifted(self, rows: str, shift: Any, make: Callable[[], np.ndarray]) -> np.ndarray:
        """The images with that fingerprint after that shift, which are made once for all models."""
        file = self.path / "shifted" / f"{key(rows, shift)}.npy"
        with suppress(OSError, ValueError, EOFError):
            stored = np.load(file)
            return stored / np.float32(255) if stored.dtype == np.uint8 else stored
        images = make()
        if shutil.disk_usage(self.path).free > _SPARE_BYTES + images.nbytes:
            # Corruptions give whole bytes, which take a quarter of the room.
            levels = (np.nan_to_num(images).clip(0, 1) * 255).round().astype(np.uint8)
            whole = images.dtype == np.float32 and np.array_equal(levels / np.float32(255), images)
            with writing(file) as out:
                np.save(out, levels if whole else images)
        return images

    def forget_shifted(self) -> None:
        """Remove the shifted images, once every model is scored."""
        for file in (self.path / "shifted").glob("*.npy"):
            file.unlink(missing_ok=True)

    def tidy(self) -> None:
        """Remove the checkpoints, once no run is left that could use them."""
        for file in (self.path / "checkpoints").glob("*.checkpoint"):
            file.unlink(missing_ok=True)
