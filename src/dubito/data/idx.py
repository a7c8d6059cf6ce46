"""The IDX files that MNIST and Fashion-MNIST come in."""

import gzip
import hashlib
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from dubito.errors import DubitoError


def read_idx(path: Path, sha256: str | None = None) -> np.ndarray:
    """An array of bytes from an IDX file, gzipped or not.

    The checksum is of the unpacked bytes, since mirrors compress the same file differently.
    """
    content = path.read_bytes()
    try:
        if content[:2] == b"\x1f\x8b":
            content = gzip.decompress(content)
        if len(content) < 4 or content[:3] != b"\0\0\x08":
            raise ValueError("it does not begin as an IDX file of bytes")
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
        if len(values) != math.prod(shape):
            raise ValueError(f"it has {len(values)} values for the shape {shape}")
        if sha256 and hashlib.sha256(content).hexdigest() != sha256:
            raise ValueError("its checksum is not that of the official file")
        return values.reshape(shape).copy()
    except (ValueError, EOFError, OSError, zlib.error, struct.error) as error:
        raise DubitoError(
            f"{path} is cut off or damaged: {error}. Delete it and fetch it again."
        ) from error
