"""The progress bar, on standard error."""

import time
from collections.abc import Sequence
from datetime import timedelta
from statistics import fmean
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from dubito.core.plan import Plan
from dubito.engine.member import Member
from dubito.storage.files import say


class Bar:
    """Epoch, loss and time left. In a log: a line each half minute, and one for the last epoch."""

    def __init__(self, plan: Plan, steps: int, leads: bool) -> None:
        self.epochs, self.steps = plan.epochs, steps
        self.shown = bool(plan.runtime.verbose) and leads
        self.console = Console(stderr=True, highlight=False, markup=False)
        self.live = self.shown and (self.console.is_terminal or self.console.is_jupyter)
        self.progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TimeRemainingColumn(),
            console=self.console,
            transient=True,
            redirect_stdout=False,
        )
        self.task = self.progress.add_task("", total=steps * plan.epochs)
        self.logged: tuple[float, int] | None = None

    def __enter__(self) -> Self:
        if self.live:
            self.progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.live:
            self.progress.stop()

    def begin(self, epoch: int, members: Sequence[Member]) -> None:
        """Show the start of an epoch, with the losses of the one before."""
        if not self.shown:
            return
        text = f"epoch {epoch + 1}/{self.epochs}"
        for curve in ("loss", "validation_loss"):
            if curve in members[0].curves:
                loss = fmean(member.curves[curve][-1] for member in members)
                text += f"  {curve.replace('_', ' ')} {loss:.4f}"
        self.progress.update(self.task, fit_noise=epoch * self.steps, description=text)
        now = time.monotonic()
        then, earlier = self.logged = self.logged or (now, epoch)
        if not self.live and (now - then > 30 or epoch == self.epochs - 1):
            left = round((now - then) / max(epoch - earlier, 1) * (self.epochs - epoch))
            text += f"  {timedelta(seconds=left)} left" if left else ""
            say(text)
            self.logged = now, epoch

    def tick(self, members: int) -> None:
        """Count one step of that many members."""
        if self.live:
            self.progress.advance(self.task, members)
