"""Hearing how a fit goes. Callbacks change no step, so a checkpoint's identity omits them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple


class RunState(NamedTuple):
    """A training run between two epochs."""

    epochs_done: int
    epochs: int
    steps: int
    """The steps in an epoch, summed over the members that this process trains."""
    metrics: dict[str, tuple[float, ...]]
    """Each curve's latest value for every member; empty before the first epoch."""
    stopped: tuple[bool, ...]
    """Which members have stopped early."""

    @property
    def finished(self) -> bool:
        return self.epochs_done >= self.epochs or all(self.stopped)


class Callback:
    """Override the events of interest. A fit may hold several runs. Only rank 0 hears them."""

    def run_start(self, state: RunState) -> None:
        """Training begins, or resumes from a checkpoint."""

    def step_end(self, members: int) -> None:
        """That many members have taken a step. It carries no value, so no device is waited for."""

    def epoch_end(self, state: RunState) -> bool:
        """Every member has finished an epoch, and has been validated. True stops the run."""
        return False

    def run_end(self) -> None:
        """Training is over, whether it finished or failed."""

    def stage_start(self, label: str) -> None:
        """Work outside the training loop begins, such as growing trees."""

    def stage_end(self) -> None:
        """That work is over, whether it finished or failed."""


@contextmanager
def reported_run(callbacks: Sequence[Callback], state: RunState) -> Iterator[None]:
    """Tell the callbacks when a run starts and ends."""
    with ExitStack() as ends:
        for callback in callbacks:
            callback.run_start(state)
            ends.callback(callback.run_end)
        yield


@contextmanager
def stage(callbacks: Sequence[Callback], label: str) -> Iterator[None]:
    """Tell the callbacks when a stage starts and ends."""
    with ExitStack() as ends:
        for callback in callbacks:
            callback.stage_start(label)
            ends.callback(callback.stage_end)
        yield
