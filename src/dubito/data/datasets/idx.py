"""The IDX files that MNIST and Fashion-MNIST come in."""

import gzip
import hashlib
import math
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from dubito.errors import DubitoError
from dubito.storage.memory import total_memory


def read_idx(path: Path, sha256: str | None = None) -> np.ndarray:
    """An array of bytes from an IDX file, gzipped or not.

    The checksum is of the unpacked bytes, since mirrors compress the same file differently.
    """
    with path.open("rb") as file:
        zipped = file.peek(2)[:2] == b"\x1f\x8b"
        return _read(gzip.GzipFile(fileobj=file) if zipped else file, path, sha256)


def _read(file: BufferedIOBase, path: Path, sha256: str | None) -> np.ndarray:
    try:
        head = file.read(4)
        if len(head) < 4 or head[:3] != b"\0\0\x08":
            raise ValueError("it does not begin as an IDX file of bytes")
        head += file.read(4 * head[3])
        shape = struct.unpack_from(f">{head[3]}I", head, 4)
        if (size := math.prod(shape)) > total_memory():
            raise ValueError(f"its shape, {shape}, is larger than this machine's memory")
        # No more is unpacked than the header claims, and no more is kept than is there.
        values = bytearray()
        while len(values) <= size and (block := file.read(2**20)):
            values += block
        if len(values) != size:
            raise ValueError(f"its length is not that of the shape {shape}")
        if sha256 and hashlib.sha256(head + values).hexdigest() != sha256:
            raise ValueError("its checksum is not that of the official file")
        return np.frombuffer(values, np.uint8).reshape(shape)
    except (ValueError, EOFError, OSError, zlib.error, struct.error) as error:
        raise DubitoError(
            f"{path} is cut off or damaged: {error}. Delete it and fetch it again."
        ) from error
