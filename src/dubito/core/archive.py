"""The container for models and checkpoints: safetensors, with JSON in its header."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from dubito.core.files import PathLike, write_atomically
from dubito.core.records import flatten, unflatten
from dubito.errors import DubitoError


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


def unpack(blob: bytes, supplied: Mapping[str, Any] | None = None) -> Any:
    """The reverse of `pack`."""
    tensors, header = safetensors.torch.load(blob), _header(blob)
    if digest((tensors[key] for key in sorted(tensors)), header["content"]) != header["sha256"]:
        raise ValueError("its checksum does not match")
    return unflatten(json.loads(header["content"]), tensors, supplied or {})


def write(path: PathLike, what: str, version: int, value: Any) -> None:
    """Store `value` atomically, marked as a `what` in that format version."""
    write_atomically(path, pack(value, format=f"dubito-{what}", version=str(version)))


def read(path: PathLike, what: str, version: int, supplied: Mapping[str, Any] | None = None) -> Any:
    """Read a file that `write` stored in this format version or an earlier one."""
    blob = Path(path).expanduser().read_bytes()
    try:
        header = _header(blob)
        if header.get("format") != f"dubito-{what}":
            raise DubitoError(
                f"{path} is not a dubito {what}. Give the path of a {what} that dubito saved."
            )
        if int(header["version"]) > version:
            raise DubitoError(
                f"{path} is in format {header['version']}, and this dubito reads up to format "
                f"{version}. Upgrade dubito."
            )
        return unpack(blob, supplied)
    except DubitoError:
        raise
    except (
        safetensors.SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise DubitoError(
            f"{path} is cut off, damaged or not a dubito {what} ({error}). "
            "Copy it again from its source, or train again."
        ) from error


def _header(blob: bytes) -> dict[str, str]:
    # safetensors reads its metadata only from a path.
    size = int.from_bytes(blob[:8], "little")
    if not 0 < size <= len(blob) - 8:
        raise ValueError("its header is incomplete")
    return json.loads(blob[8 : 8 + size]).get("__metadata__") or {}
