"""The progress bar, on standard error."""

from collections.abc import Sequence
from statistics import fmean
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from dubito.core.plan import Plan
from dubito.engine.member import Member


class Bar:
    """Epoch, loss and time left. Where standard error is no terminal, ten lines a run at most."""

    def __init__(self, plan: Plan, steps: int, leads: bool) -> None:
        self.epochs, self.steps = plan.epochs, steps
        self.shown = bool(plan.runtime.verbose) and leads
        self.console = Console(stderr=True, highlight=False, markup=False)
        self.live = self.shown and self.console.is_terminal
        self.progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TimeRemainingColumn(),
            console=self.console,
            transient=True,
            redirect_stdout=False,
        )
        self.task = self.progress.add_task("", total=steps * plan.epochs)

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
        self.progress.update(self.task, completed=epoch * self.steps, description=text)
        if not self.live and epoch % -(-self.epochs // 10) == 0:
            self.console.print(text)

    def tick(self, members: int) -> None:
        """Count one step of that many members."""
        if self.live:
            self.progress.advance(self.task, members)
