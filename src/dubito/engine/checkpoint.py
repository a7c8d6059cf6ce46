"""Writing a run's state between epochs, and going on from it."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dubito.core.plan import Plan
from dubito.core.rows import Data
from dubito.engine.distributed.ranks import Ranks
from dubito.engine.member import Member
from dubito.engine.runner import tensors_of
from dubito.errors import DubitoError
from dubito.storage import archive
from dubito.storage.identity import describe, tag_of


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
        self.identity = _identity(plan, data) if self.path or ranks.size > 1 else {}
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
            raise DubitoError(
                f"{self.path} comes from a run that differs in: {differing}. Go back to that "
                "run's data and settings to resume it, or choose another checkpoint folder."
            )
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
    # A setting that is newer than the file is not held against it.
    return ", ".join(name for name in theirs if theirs[name] != ours.get(name))


def _identity(plan: Plan, data: Data) -> dict[str, str]:
    """Everything that decides a run's result, under the names that a user knows."""
    module = plan.architecture.build(plan.seeds[0])
    # Trainable weights may be drawn differently by another version of torch, and the file
    # replaces them; frozen ones it does not hold.
    frozen = [parameter for parameter in module.parameters() if not parameter.requires_grad]
    layout = {name: tuple(tensor.shape) for name, tensor in tensors_of(module).items()}
    layers = [(tag_of(type(part)), _numbers(part)) for part in module.modules()]
    settings: dict[str, Any] = {
        "data": [rows.fingerprint() for rows in (data.train, data.validation) if rows],
        "targets": plan.likelihood,
        "net": (plan.architecture, layers, layout, frozen),
        "members or random_state": plan.seeds,
        "schedule": [round(plan.schedule(i / 1000), 9) for i in range(1000)],
        "mixed_precision": plan.runtime.mixed_precision,
        "method": (plan.loss, plan.penalty, plan.collectors, plan.row_weights),
        "method's settings": (plan.priors, plan.samples),
        "members' augmentations": plan.augments,
        **{name: getattr(plan, name) for name in ("epochs", "batch_size", "patience", "augment")},
        **{name.replace("name", "optimizer"): v for name, v in asdict(plan.optimizer).items()},
    }
    return {name: archive.digest([], describe(value)) for name, value in settings.items()}


def _numbers(module: Any) -> list[float]:
    """Settings such as a dropout rate, which the shapes of the weights do not reveal."""
    return [value for _, value in sorted(vars(module).items()) if type(value) is float]
