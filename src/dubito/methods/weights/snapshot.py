"""Snapshot ensembles.

The learning rate falls and restarts, η(s) = ½η₀(1 + cos(π·(s mod C)/C)) for cycles of C steps, and
the network at the end of each cycle is a member.

Source: Huang et al. 2017 (https://arxiv.org/abs/1704.00109).
"""

import warnings
from dataclasses import dataclass, replace

from torch import Tensor, nn

from dubito.core.data import Data
from dubito.core.method import Trait
from dubito.core.plan import Clock, Collector, Plan
from dubito.core.schedules import Schedule, cosine
from dubito.engine.networks import Networks
from dubito.engine.runner import copy_tensors
from dubito.errors import DubitoError, check_count
from dubito.methods.weights.batch_norm import with_fresh_batch_norm
from dubito.methods.weights.trajectory import Trajectory
from dubito.storage.identity import checkpoint_tag


@dataclass(frozen=True)
class Snapshot(Trajectory):
    """One run in `cycles`, with the network at the end of each as a member.

    A `schedule` given to the estimator takes the place of the cosine within each cycle.

    Parameters
    ----------
    base : Method
        What trains the network. It must give plain networks, as `single` and `ensemble` do.
    cycles : int
        How many cycles of the learning rate, and so members, there are.
    """

    cycles: int = 5

    name = "snapshot"
    takes_several_targets = True
    traits = Trait.GIVES_NETWORKS | Trait.CHOOSES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("cycles", self.cycles)

    def schedule_and_collector(self, plan: Plan, rows: int) -> tuple[Schedule, Collector]:
        if (steps := plan.epochs * len(plan.batch_sizes(rows))) < self.cycles:
            raise DubitoError(
                f"snapshot has {self.cycles} cycles, but the run has only {steps} steps. "
                "Train for more epochs, or lower cycles."
            )
        shape = cosine if "schedule" in plan.unset else plan.schedule
        return _WarmRestarts(shape, self.cycles), _SnapshotCollector(self.cycles)

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Networks:
        members = [
            replace(
                networks,
                seeds=(seed,),
                weights=({name: memory[f"{cycle}/{name}"] for name in last},),
                collected=(),
            )
            for seed, last, memory in zip(
                networks.seeds, networks.weights, networks.collected, strict=True
            )
            for cycle in range(1, self.cycles + 1)
            if any(key.startswith(f"{cycle}/") for key in memory)  # A callback may stop the run.
        ]
        if (taken := len(members) // networks.members) < self.cycles:
            warnings.warn(
                f"The run was stopped after {taken} of snapshot's {self.cycles} cycles, so it has "
                "fewer members to disagree.",
                stacklevel=2,
            )
        return with_fresh_batch_norm(members, plan, data)


@dataclass(frozen=True)
class _WarmRestarts:
    shape: Schedule
    cycles: int

    def __call__(self, progress: float) -> float:
        # Rounded, or a step on the border could fall at the end of the cycle before.
        return self.shape(round(progress * self.cycles, 10) % 1)


@checkpoint_tag("_Camera")
@dataclass(frozen=True)
class _SnapshotCollector:
    cycles: int

    def __call__(self, memory: dict[str, Tensor], module: nn.Module, clock: Clock) -> None:
        done = clock.step * self.cycles // clock.steps
        if done > (clock.step - 1) * self.cycles // clock.steps:
            memory.update({f"{done}/{name}": t for name, t in copy_tensors(module).items()})
