"""torch's learning-rate schedulers, over one member's optimisers.

No checkpoint holds their state. It follows from the epochs that are done, and from their losses.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from dubito.errors import DubitoError
from dubito.process import ignoring_warnings


@dataclass(frozen=True, eq=False)
class Schedulers:
    each: Sequence[LRScheduler] = ()
    epochs: int = 0
    steps_an_epoch: int = 0
    count_steps: bool = False
    """Whether they all do. If not, only those do that torch means to be stepped so."""

    def __post_init__(self) -> None:
        for each in self.each:
            rates = [group["lr"] for group in each.optimizer.param_groups]
            if not (self._counts_steps(each) or any(rates)):
                raise DubitoError(
                    f"{type(each).__name__} is stepped after each epoch, so the rate would be 0 "
                    "throughout the first. To have it stepped after each batch, give "
                    "schedule=lambda optimizer, steps: ..."
                )

    def after_step(self, steps: int) -> None:
        """Once so many steps of the run are done."""
        for each in filter(self._counts_steps, self.each):
            position = steps
            # Held-out rows make the run shorter than its user reckoned, and a cycle must end.
            if isinstance(each, OneCycleLR):
                position = steps * each.total_steps // (self.epochs * self.steps_an_epoch)
            while each.last_epoch < position:
                each.step()

    def after_epoch(self, curves: Mapping[str, Sequence[float]], epoch: int = -1) -> None:
        for each in self.each:
            if isinstance(each, ReduceLROnPlateau):
                loss = curves.get("validation_loss", curves["loss"])[epoch]
                each.step(loss if each.mode == "min" else -loss)
            elif not self._counts_steps(each):
                each.step()

    def catch_up(self, curves: Mapping[str, Sequence[float]], done: int = 0) -> None:
        """Through the epochs of these curves, after those that are `done`."""
        with ignoring_warnings():  # torch warns that the optimisers have not stepped.
            for epoch in range(done, len(curves.get("loss", ()))):
                self.after_step((epoch + 1) * self.steps_an_epoch)
                self.after_epoch(curves, epoch)

    def _counts_steps(self, scheduler: LRScheduler) -> bool:
        by_nature = isinstance(scheduler, OneCycleLR | CyclicLR)
        return by_nature or (self.count_steps and not isinstance(scheduler, ReduceLROnPlateau))
