"""The progress bar, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from dubito.core.callbacks import Callback, RunState
from dubito.storage.files import say

_LOG_SECONDS = 30


@contextmanager
def counting_rows(
    backbone: object, total: int | None, shown: bool
) -> Iterator[Callable[[int], None]]:
    """A bar for a backbone's pass, or in a log a line each half minute. It gives its `advance`."""
    console, logged = Console(stderr=True, highlight=False, markup=False), time.monotonic()
    live = shown and (console.is_terminal or console.is_jupyter)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    progress = Progress(
        *columns, TimeRemainingColumn(), console=console, transient=True, redirect_stdout=False
    )
    task = progress.add_task(str(backbone), total=total)

    def advance(rows: int) -> None:
        nonlocal logged
        progress.advance(task, rows)
        if shown and not live and time.monotonic() - logged > _LOG_SECONDS:
            done, logged = progress.tasks[0].completed, time.monotonic()
            say(f"{backbone}: {done:,} rows" + (f" of {total:,}" if total else ""))

    with progress if live else nullcontext():
        yield advance


class ProgressBar(Callback):
    """Epoch, loss and time left. In a log: a line each half minute, and one for the last epoch."""

    def run_start(self, state: RunState) -> None:
        console = Console(stderr=True, highlight=False, markup=False)
        self.live = console.is_terminal or console.is_jupyter
        self.progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
        )
        self.task = self.progress.add_task("", total=state.steps * state.epochs)
        self.logged = time.monotonic(), state.epochs_done
        if self.live:
            self.progress.start()
        self._show(state)

    def step_end(self, members: int) -> None:
        if self.live:
            self.progress.advance(self.task, members)

    def epoch_end(self, state: RunState) -> bool:
        self._show(state)
        return False

    def run_end(self) -> None:
        if self.live:
            self.progress.stop()

    def stage_start(self, label: str) -> None:
        self.spinner = Console(stderr=True).status(label)
        self.spinner.start()

    def stage_end(self) -> None:
        self.spinner.stop()

    def _show(self, state: RunState) -> None:
        """The epoch that is about to start, with the losses of the one before."""
        if state.finished:
            return
        done = state.epochs_done
        text = f"epoch {done + 1}/{state.epochs}"
        for curve in ("loss", "validation_loss"):
            if curve in state.metrics:
                text += f"  {curve.replace('_', ' ')} {fmean(state.metrics[curve]):.4f}"
        self.progress.update(self.task, completed=done * state.steps, description=text)
        now, (then, done_then) = time.monotonic(), self.logged
        if not self.live and (now - then > _LOG_SECONDS or done == state.epochs - 1):
            left = round((now - then) / max(done - done_then, 1) * (state.epochs - done))
            text += f"  {timedelta(seconds=left)} left" if left else ""
            with suppress(OSError):  # The fit goes on if nobody is listening.
                print(text, file=sys.stderr, flush=True)
            self.logged = now, done
