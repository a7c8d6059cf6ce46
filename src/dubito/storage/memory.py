"""Refusing what cannot fit, since a process that runs out of memory is killed without a word."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dubito.errors import DubitoError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class OutOfMemory(DubitoError, MemoryError, torch.OutOfMemoryError):
    """Whatever a program catches to try a smaller batch, it catches this."""


def total_memory() -> float:
    """The bytes that this machine or container has; infinite where the system does not say."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def check_fits(what: str, size: int) -> None:
    """Refuse something that needs `size` bytes, if there are not that many."""
    if size > (total := total_memory()):
        raise DubitoError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, and this machine has "
            f"{total / 1e9:,.1f} GB. Check that it is the right file, or use a larger machine."
        )


class AllocationLimit(TorchFunctionMode):
    """Within it, layers may ask for only so many values in all."""

    def __init__(self, values: float) -> None:
        super().__init__()
        self.left = values

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.empty, torch.zeros, torch.ones) and args:
            self.left -= math.prod(args if isinstance(args[0], int) else args[0])
            if self.left < 0:
                raise ValueError("its network is far larger than its weights")
        return func(*args, **(kwargs or {}))


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turn running out of memory in training into an error that says what to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch gives that failure no type of its own.
        typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not typed and "DefaultCPUAllocator" not in str(error):
            raise
        raise OutOfMemory(
            "Training ran out of memory. Use a smaller batch_size or network, fewer members, or "
            "execution='loop'. With a checkpoint, the epochs so far are kept."
        ) from error
