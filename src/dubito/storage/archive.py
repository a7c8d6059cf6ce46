"""The container for models and checkpoints: safetensors, with JSON in its header."""

import hashlib
import io
import json
import stat
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from dubito.errors import DubitoError
from dubito.storage.files import PathLike, write_atomically
from dubito.storage.memory import check_fits
from dubito.storage.migrations import current_version, upgrade
from dubito.storage.records import flatten, unflatten

_LARGEST_HEADER = 100_000_000  # As in safetensors.


def digest(tensors: Iterable[Tensor], text: str = "") -> str:
    """SHA-256 over the text and the tensors' types, shapes and bytes."""
    total = hashlib.sha256(text.encode())
    for tensor in tensors:
        total.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        flat = tensor.detach().cpu().contiguous()
        total.update(flat.as_strided((flat.numel(),), (1,)).view(torch.uint8).numpy().data)
    return total.hexdigest()


def pack(value: Any, **header: str) -> bytes:
    """Serialise anything that `flatten` accepts."""
    tree, tensors = flatten(value)
    content = json.dumps(tree, allow_nan=False)
    checksum = digest((tensors[key] for key in sorted(tensors)), content)
    return safetensors.torch.save(tensors, {**header, "content": content, "sha256": checksum})


def unpack(blob: bytes) -> Any:
    """The reverse of `pack`."""
    return unflatten(*_verified(blob), {})


def write(path: PathLike, what: str, value: Any) -> None:
    """Store `value` atomically, marked as a `what` in the current format."""
    version = str(current_version(what))
    write_atomically(path, pack(value, format=f"dubito-{what}", version=version))


def read(
    path: PathLike,
    what: str,
    supplied: Mapping[str, Any] | None = None,
    check: Callable[[Any], Any] = lambda content: content,
) -> Any:
    """Read a file that `write` stored in the current format or an earlier one.

    The result is what `check` makes of the content. If that fails, the file counts as damaged.
    """
    file = Path(path).expanduser()
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise DubitoError(f"{path} is not an ordinary file. Give the path of a {what}.")
    with file.open("rb") as stream:
        try:
            # The header comes first, so that a large file of something else is never read.
            header = _header(stream, status.st_size)
            if header.get("format") != f"dubito-{what}":
                raise DubitoError(
                    f"{path} is not a dubito {what}. Give the path of a {what} that dubito saved."
                )
            version = int(header["version"])
            if version > current_version(what):
                raise DubitoError(
                    f"{path} is in format {version}, and this dubito reads up to format "
                    f"{current_version(what)}. Upgrade dubito."
                )
            check_fits(f"Reading {path}", 2 * status.st_size)
            stream.seek(0)
            tree, tensors = _verified(stream.read())
            tree = upgrade(what, version, tree, tensors)
            return check(unflatten(tree, tensors, supplied or {}))
        except DubitoError:
            raise
        except MemoryError as error:
            raise DubitoError(
                f"There is not enough memory to read {path}. Free some, or use a larger machine."
            ) from error
        except Exception as error:  # A checksum does not make the content sound.
            raise DubitoError(
                f"{path} is cut off, damaged or not a dubito {what} "
                f"({str(error)[:200] or type(error).__name__}). "
                "Copy it again from its source, or train again."
            ) from error


def _verified(blob: bytes) -> tuple[Any, dict[str, Tensor]]:
    tensors, header = safetensors.torch.load(blob), _header(io.BytesIO(blob), len(blob))
    if digest((tensors[key] for key in sorted(tensors)), header["content"]) != header["sha256"]:
        raise ValueError("its checksum does not match")
    return json.loads(header["content"]), tensors


def _header(stream: IO[bytes], length: int) -> dict[str, str]:
    # safetensors reads its metadata only by mapping the whole file.
    size = int.from_bytes(stream.read(8), "little")
    if not 0 < size <= min(length - 8, _LARGEST_HEADER):
        raise ValueError("its header is incomplete")
    entries = json.loads(stream.read(size))
    metadata = entries.pop("__metadata__", None) or {}
    expected = 8 + size + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    if length != expected:
        raise ValueError(f"it has {length:,} bytes, where its header says {expected:,}")
    return metadata
