"""Learning-rate schedules: a factor on the rate, from the share of the run that is done; or
one of torch's schedulers.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dubito.errors import DubitoError

Schedule = Callable[[float], float]


_EXAMPLE = "schedule=lambda optimizer: StepLR(optimizer, step_size=10)"


@dataclass(frozen=True)
class MakeScheduler:
    """A scheduler's class, or a function from an optimiser to a scheduler."""

    make: Callable[..., Any]

    @property
    def counts_steps(self) -> bool:
        """Whether it asks for the run's `steps`, and so is to be stepped after each."""
        return "steps" in self._open

    def __call__(self, optimizer: Optimizer, epochs: int, steps_an_epoch: int) -> LRScheduler:
        steps = epochs * steps_an_epoch
        known: dict[str, Any] = {"epochs": epochs, "steps": steps, "T_max": epochs}
        known["max_lr"] = [group["lr"] for group in optimizer.param_groups]
        given = {name: known[name] for name in self._open & known.keys()}
        # OneCycleLR has two ways to be told its length, and it is stretched to the run anyway.
        if "total_steps" in inspect.signature(self.make).parameters:
            given["total_steps"] = steps
        try:
            made = self.make(optimizer, **given)
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            raise DubitoError(
                f"The schedule cannot be made: {error}. Give a function from the share of the run "
                f"that is done to a factor, or one that makes a scheduler, as in {_EXAMPLE}."
            ) from error
        if not isinstance(made, LRScheduler) or made.optimizer is not optimizer:
            raise DubitoError(
                f"schedule(optimizer) must return a scheduler of that optimiser, as in {_EXAMPLE}."
            )
        return made

    @property
    def _open(self) -> set[str]:
        """The arguments that have no value yet."""
        each = inspect.signature(self.make).parameters.values()
        return {argument.name for argument in each if argument.default is argument.empty}


def constant(progress: float) -> float:
    """The rate as given."""
    return 1.0


def cosine(progress: float) -> float:
    """Half a cosine wave, from the full rate down to 0."""
    return 0.5 * (1 + math.cos(math.pi * progress))


def one_cycle(progress: float) -> float:
    """Up from a 25th of the rate over the first 30% of the run, then down to 0."""
    if progress < 0.3:
        return 1 - 0.96 * cosine(progress / 0.3)
    return cosine((progress - 0.3) / 0.7)


def step(progress: float) -> float:
    """A tenth of the rate from half way, and a hundredth from three quarters."""
    return 0.1 ** ((progress >= 0.5) + (progress >= 0.75))


SCHEDULES: dict[str, Schedule] = {
    "constant": constant,
    "cosine": cosine,
    "one-cycle": one_cycle,
    "step": step,
}
