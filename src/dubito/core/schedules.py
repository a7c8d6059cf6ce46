"""Learning-rate schedules: a factor on the rate, from the share of the run that is done."""

import math
from collections.abc import Callable

Schedule = Callable[[float], float]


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
