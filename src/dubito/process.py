"""Taking turns with the state that a whole process shares, such as the global generators."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.RLock()


def taking_turns() -> AbstractContextManager[bool]:
    """Hold this while any such state is changed, and put the state back before letting go."""
    return _lock


@contextmanager
def ignoring_warnings(category: type[Warning] = Warning) -> Iterator[None]:
    """As `warnings.catch_warnings`, which two threads at once would leave in disorder."""
    with taking_turns(), warnings.catch_warnings(action="ignore", category=category):
        yield


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For NumPy's small products among torch's work. Each one's idle threads spin on the other's
    cores, which can triple the time.
    """
    with taking_turns(), _libraries().limit(limits=1, user_api="blas"):
        yield


@cache
def _libraries() -> ThreadpoolController:
    """Found once, since that takes longer than most of the work that it is for."""
    import scipy.linalg  # noqa: F401  It has a BLAS of its own.

    return ThreadpoolController()


def _start_afresh() -> None:
    # A DataLoader's worker may be forked while a thread that it does not have holds the lock.
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
