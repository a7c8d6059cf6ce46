"""Keeping freed memory in the process from one step to the next.

glibc hands large freed blocks back to the kernel, so each step would fault its activations in
again, page by page. For convolutional networks that can cost as much as the arithmetic.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_MIB = 2**20
_HOLDING = ContextVar("holding", default=False)


@contextmanager
def retained() -> Iterator[None]:
    """Hold on to freed memory inside the block, unless the user has tuned malloc."""
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if tuned or _HOLDING.get() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, 32 * _MIB)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    token = _HOLDING.set(True)
    try:
        yield
    finally:
        _HOLDING.reset(token)
        # 32 and 64 MiB are where glibc's own adaptive thresholds end up.
        libc.mallopt(_TRIM_THRESHOLD, 64 * _MIB)
        libc.malloc_trim(0)
