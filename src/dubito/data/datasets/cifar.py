"""CIFAR-10 and CIFAR-100, and their corrupted test sets (Krizhevsky 2009)."""

import io
import pickle
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from dubito.data.datasets.locate import locate, search
from dubito.errors import DubitoError
from dubito.storage.files import PathLike

_HOME = "https://www.cs.toronto.edu/~kriz/"
_PIXELS = 3 * 32 * 32
Part = tuple[np.ndarray, np.ndarray]


class _Cifar(NamedTuple):
    stem: str
    md5: str
    """Of the binary archive."""
    batches: tuple[str, ...]
    """The training batches, then the test batch."""
    folders: tuple[str, str]
    """What the binary and the Python archive unpack to."""
    labels: int
    """Label bytes in a binary record; the last is the fine one."""


CIFARS = {
    "cifar10": _Cifar(
        "cifar-10",
        "c32a1d4ab5d03f1284b67883e8d87530",
        (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"),
        ("cifar-10-batches-bin", "cifar-10-batches-py"),
        1,
    ),
    "cifar100": _Cifar(
        "cifar-100",
        "03b5dce01913d631647c71ecec9e9cb8",
        ("train", "test"),
        ("cifar-100-binary", "cifar-100-python"),
        2,
    ),
}


def read_cifar(name: str, data_dir: PathLike | None) -> tuple[np.ndarray, ...]:
    """Training images and labels, then test images and labels, from whichever layout is here."""
    *train, test = _parts(name, data_dir)
    return (*(np.concatenate(arrays) for arrays in zip(*train, strict=True)), *test)


def _parts(name: str, data_dir: PathLike | None) -> list[Part]:
    cifar = CIFARS[name]
    if paths := search(name, ["train.npz", "test.npz"], data_dir):
        return [_npz(path) for path in paths]
    for folder, suffix in zip(cifar.folders, (".bin", ""), strict=True):
        if paths := search(
            name, [f"{folder}/{batch}{suffix}" for batch in cifar.batches], data_dir
        ):
            return [_batch(path, path.read_bytes(), cifar) for path in paths]
    (path,) = search(name, [f"{cifar.stem}-python.tar.gz"], data_dir) or locate(
        name, _HOME, {f"{cifar.stem}-binary.tar.gz": f"md5:{cifar.md5}"}, data_dir
    )
    found = {}
    # Read in place, so no name in the archive can write a file.
    with _reading(path), tarfile.open(path) as archive:
        for member in archive:
            inner = PurePosixPath(member.name)
            if (
                inner.stem in cifar.batches
                and member.isfile()
                and (file := archive.extractfile(member))
            ):
                found[inner.stem] = _batch(path / inner.name, file.read(), cifar)
        return [found[batch] for batch in cifar.batches]


def _npz(path: Path) -> Part:
    with _reading(path), np.load(path, allow_pickle=False) as arrays:
        x, y = arrays["x"], arrays["y"].reshape(-1)
        if x.dtype != np.uint8 or x.shape != (len(y), 32, 32, 3) or y.dtype.kind not in "iu":
            raise ValueError("x must be uint8 (rows, 32, 32, 3), and y a whole number for each")
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2)), y.astype(np.int64)


def _batch(path: Path, content: bytes, cifar: _Cifar) -> Part:
    with _reading(path):
        if path.suffix == ".bin":
            records = np.frombuffer(content, np.uint8).reshape(-1, cifar.labels + _PIXELS)
            x, y = records[:, cifar.labels :], records[:, cifar.labels - 1]
        else:
            batch = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
            x = np.frombuffer(batch[b"data"].state[-1], np.uint8)
            y = np.array(batch.get(b"fine_labels") or batch[b"labels"])
        return x.reshape(len(y), 3, 32, 32).copy(), y.astype(np.int64)


class _Inert:
    """Stands for whatever a pickle names, and only keeps its state."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    """The Python archives are pickles. This reads their bytes, and imports and runs nothing."""

    def find_class(self, module: str, name: str) -> Any:
        return _Inert


def find_corrupted(name: str, data_dir: PathLike | None) -> Path | None:
    """The official CIFAR-10-C or CIFAR-100-C folder, if it is here."""
    if name not in CIFARS:
        return None
    paths = search(name, [f"{CIFARS[name].stem.upper()}-C/labels.npy"], data_dir)
    return paths[0].parent if paths else None


def read_corrupted(path: Path) -> np.ndarray:
    """An official file, mapped and not loaded, with a first axis for the five severities."""
    if not path.is_file():
        raise DubitoError(f"{path} is missing. Unpack the whole archive, or remove the folder.")
    with _reading(path):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        return array.reshape(5, -1, *array.shape[1:])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DubitoError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        OSError,
        zlib.error,
        zipfile.BadZipFile,
        tarfile.TarError,
        pickle.UnpicklingError,
    ) as error:
        raise DubitoError(
            f"{path} is cut off, damaged or not CIFAR data ({type(error).__name__}: {error}). "
            "Delete it and fetch it again."
        ) from error
