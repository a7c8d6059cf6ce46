"""Writing a run's state between epochs, and going on from it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dubito.core.data import Data
from dubito.core.plan import Plan
from dubito.engine.distributed.ranks import Ranks
from dubito.engine.identity import ONLY_IF_USED, identity_of
from dubito.engine.member import Member
from dubito.errors import CheckpointMismatch, DubitoError
from dubito.storage import archive


@dataclass(frozen=True)
class SharedCheckpointDir:
    """A checkpoint folder that many fits share; see `Runtime.content_addressed`."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


class Checkpoint:
    """The file of one run. Only the first process touches it, so ranks need share no disk."""

    def __init__(self, plan: Plan, data: Data, members: Sequence[Member], ranks: Ranks) -> None:
        self.path, self.members, self.ranks = plan.runtime.checkpoint, members, ranks
        self.count = len(plan.seeds)
        self.next_write, self.start = 0.0, time.monotonic()
        self.earlier_seconds = 0.0
        self.identity = identity_of(plan, data) if self.path or ranks.size > 1 else {}
        if self.path and plan.runtime.content_addressed:
            self.path /= f"{archive.digest([], str(self.identity))[:24]}.checkpoint"
        for rank, theirs in enumerate(ranks.exchange(self.identity)):
            if differing := _differences(self.identity, theirs):
                raise DubitoError(
                    f"Rank {rank} and rank {ranks.rank} differ in: {differing}. "
                    "Every rank must call fit with the same data and settings."
                )

    def resume(self) -> int:
        """Restore the members if there is a file, and say how many epochs it had done."""
        if self.path is None:
            return 0
        found = self.ranks.rank == 0 and self.path.exists()
        stored = archive.read(self.path, "checkpoint") if found else None
        stored = self.ranks.exchange(stored)[0]
        if stored is None:
            self.maybe_save(0, last=True)  # A folder that cannot be written fails before any work.
            return 0
        if stored["epochs"] == 0:
            return 0
        if differing := _differences(stored["identity"], self.identity):
            raise CheckpointMismatch(f"{self.path} comes from a run that differs in: {differing}.")
        for member in self.members:
            member.restore(stored["members"][member.index])
        self.earlier_seconds = stored["seconds"]
        return stored["epochs"]

    def maybe_save(self, epochs: int, last: bool) -> None:
        """Write after this epoch, unless writing would take over a twentieth of the time."""
        start = time.monotonic()
        if self.path is None or not self.ranks.exchange(last or start >= self.next_write)[0]:
            return
        states = self.ranks.gather([m.state() for m in self.members if epochs], self.count)
        if self.ranks.rank == 0:
            content = {"identity": self.identity, "epochs": epochs, "members": states}
            content["seconds"] = self.earlier_seconds + start - self.start
            archive.write(self.path, "checkpoint", content)
        if epochs:
            self.next_write = start + 20 * (time.monotonic() - start)


def _differences(theirs: dict[str, str], ours: dict[str, str]) -> str:
    # A setting that is newer than the file is not held against it, unless this run asks for it.
    names = [name for name in theirs | ours if name in theirs or name in ONLY_IF_USED]
    return ", ".join(name for name in names if theirs.get(name) != ours.get(name))
