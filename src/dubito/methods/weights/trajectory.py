"""What the methods that follow one run's weights have in common."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Trait
from dubito.core.plan import Clock, Collector, Plan
from dubito.core.schedules import Schedule
from dubito.engine.networks import Networks
from dubito.errors import DubitoError, check_count, check_number
from dubito.methods.refinement import Refinement
from dubito.methods.weights.flat import trainable, with_weights
from dubito.nets.warm_start import warm_start
from dubito.storage.identity import checkpoint_tag

_FEWEST_ITERATES = 20


@dataclass(frozen=True)
class Trajectory(Refinement):
    """Sets the schedule, and watches the weights to the end of the run.

    No member can stop early, so a run whose length was left open comes in two parts: an ordinary
    one that does stop, and a short one from its best weights that is watched.
    """

    @abstractmethod
    def schedule_and_collector(self, plan: Plan, rows: int) -> tuple[Schedule, Collector]:
        """The schedule and the collector, for so many training rows."""

    traits = Trait.CHOOSES

    def fit(self, plan: Plan, data: Data) -> Fitted:
        self.prepare(plan, data)
        if not plan.architecture.is_trained:
            # At the usual rate the weights hardly roam, and with no prior they overfit.
            lr = 1e-2 if data.inputs.is_flat or plan.optimizer.name == "sgd" else 3e-3
            plan = plan.suggesting(lr=lr, weight_decay=0.5 / len(data.train))
        stops = plan.patience is not None and data.validation and "epochs" in plan.unset
        if stops and not plan.architecture.is_trained:
            return self._continue_from(self.train(plan, data), plan, data)
        return super().fit(plan, data)

    def _continue_from(self, first: Networks, plan: Plan, data: Data) -> Fitted:
        steps = len(plan.batch_sizes(len(data.train)))
        epochs = max(math.ceil((first.best_epochs() or 1) / 2), math.ceil(_FEWEST_ITERATES / steps))
        plan = replace(plan.using(epochs=epochs), architecture=warm_start(first, self.name))
        rows = data.validation_for(self.name).thinned(2000)
        before, weights = first.log_probs(rows, plan), rows.weights.numpy()
        # On noisy rows even a short run can overfit, and is then taken again more gently.
        for factor in (1, 1 / 5, 1 / 25):
            fitted = super().fit(plan.using(lr=plan.optimizer.lr * factor), data)
            losses = (before - fitted.log_probs(rows, plan)) * (weights / weights.mean())
            if losses.mean() <= min(losses.std() / math.sqrt(len(rows)), 0.05):
                break
        return fitted

    def train(self, plan: Plan, data: Data) -> Networks:
        networks = super().train(plan, data)
        if plan.collectors and any(not m or m.get("count") == 1 for m in networks.collected):
            raise DubitoError(
                f"A callback stopped the run before {self.name} had collected its weights. Let it "
                "run longer; with checkpoint= set, it goes on from there."
            )
        return networks

    def prepare(self, plan: Plan, data: Data) -> Plan:
        if plan.collectors:
            raise DubitoError(f"{self.name} cannot go inside another method that sets a schedule.")
        if plan.optimizer.scheduler:
            raise DubitoError(
                f"{self.name} sets the rate itself, so it takes no scheduler of torch's. Give "
                "schedule a name, or a function of the share of the run that is done."
            )
        if plan.patience is not None and "patience" not in plan.unset:
            raise DubitoError(f"{self.name} follows a run to its end. Leave patience out.")
        schedule, collector = self.schedule_and_collector(plan, len(data.train))
        return replace(plan.using(schedule=schedule, patience=None), collectors=(collector,))


@dataclass(frozen=True)
class Averaging(Trajectory):
    """Keeps the running mean and spread of the weights from `start`, a share of the run, on.

    The rate holds to half of `start`, falls to `hold` times itself by nine tenths of it, and stays
    there. The weights are taken `per_epoch` times an epoch.
    """

    start: float | None = None
    hold: float = 0.5
    per_epoch: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("hold", self.hold, ends="()")
        if self.start is not None:
            check_number("start", self.start, 0, 1)
        if self.per_epoch is not None:
            check_count("per_epoch", self.per_epoch)

    @property
    def columns(self) -> int:
        """How many of the latest deviations to keep."""
        return 0

    def schedule_and_collector(self, plan: Plan, rows: int) -> tuple[Schedule, Collector]:
        usual = 0 if plan.architecture.is_trained else 0.6
        start, steps = usual if self.start is None else self.start, len(plan.batch_sizes(rows))
        first = int(start * plan.epochs * steps)
        window = plan.epochs * steps - first
        every = (
            steps // self.per_epoch if self.per_epoch else min(window // _FEWEST_ITERATES, steps)
        )
        if window <= max(every, 1):
            raise DubitoError(
                f"{self.name} needs the weights of at least 2 steps, and this run gives 1. "
                "Train for more epochs, or lower start."
            )
        warm = None if "schedule" in plan.unset else plan.schedule
        return _SWASchedule(start, self.hold, warm), MomentsCollector(
            first, max(every, 1), self.columns
        )

    def mean(self, networks: Networks, index: int) -> Networks:
        """One member at its mean weights, with the last step's batch-norm statistics."""
        return with_weights(networks.member(index), networks.collected[index]["mean"])


@dataclass(frozen=True)
class _SWASchedule:
    start: float
    hold: float
    warm: Schedule | None
    """The user's schedule, which then takes the place of the usual one until `start`."""

    def __call__(self, progress: float) -> float:
        if progress >= self.start:
            return self.hold
        if self.warm:
            return self.warm(progress / self.start)
        return 1 + (self.hold - 1) * min(max((progress / self.start - 0.5) / 0.4, 0), 1)


@checkpoint_tag("Moments")
@dataclass(frozen=True)
class MomentsCollector:
    """A collector, by Welford's method, after step `first` and at `every` steps from the end."""

    first: int
    every: int
    columns: int

    def __call__(self, memory: dict[str, Tensor], module: nn.Module, clock: Clock) -> None:
        if clock.step <= self.first or (clock.steps - clock.step) % self.every:
            return
        weights = torch.cat([p.detach().float().flatten() for p in trainable(module).values()])
        memory["count"] = memory.get("count", weights.new_zeros(())) + 1
        before = memory.get("mean", weights)
        memory["mean"] = mean = before + (weights - before) / memory["count"]
        memory["squares"] = memory.get("squares", 0) + (weights - before) * (weights - mean)
        if self.columns:
            kept = memory.get("deviations", weights.new_zeros(0, len(weights)))
            memory["deviations"] = torch.cat([kept[1 - self.columns :], (weights - mean)[None]])
