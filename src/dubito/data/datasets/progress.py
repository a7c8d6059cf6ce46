"""How far a download has come, on standard error."""

import time
from datetime import timedelta

from dubito.storage.files import say

_FIRST_SECONDS, _LATER_SECONDS = 3, 30


class Progress:
    """What pooch takes for a progress bar. A quick download prints nothing."""

    def __init__(self, name: str) -> None:
        self.name, self.done, self.total = name, 0, 0
        self.start = time.monotonic()
        self.due = self.start + _FIRST_SECONDS

    def update(self, size: int) -> None:
        self.done += size
        if (now := time.monotonic()) < self.due:
            return
        self.due = now + _LATER_SECONDS
        note = f"{self.name}: {self.done / 1e6:.1f} MB"
        if self.total > self.done:  # A server need not say how much there is.
            left = timedelta(seconds=round((now - self.start) * (self.total / self.done - 1)))
            note += f" of {self.total / 1e6:.1f}, {left} left"
        say(note)

    def reset(self) -> None:
        """pooch calls this at the end, before it fills the bar."""
        self.due = float("inf")

    def close(self) -> None:
        """There is nothing to take down."""
