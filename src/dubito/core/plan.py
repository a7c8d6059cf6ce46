"""A frozen description of one training run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from dubito.core.architecture import Architecture
from dubito.core.callbacks import Callback
from dubito.core.own_loss import OwnLoss
from dubito.core.rows import Rows
from dubito.core.schedules import MakeScheduler, Schedule, constant
from dubito.core.seeds import member_seed
from dubito.core.tensor_batch import InputBatch
from dubito.errors import DubitoError, check_choice, check_count, check_flag, check_number
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.likelihoods.base import Head, Likelihood, RowLoss
from dubito.uncertainty.likelihoods.dense import Dense

Augment = Callable[[Tensor, torch.Generator], Tensor]
"""Changes one batch of training inputs at random."""

JointAugment = Callable[[Tensor, Tensor, torch.Generator], tuple[Tensor, Tensor]]
"""Changes a batch of images and their masks together."""

Prior = Callable[[Mapping[str, Tensor]], Tensor]
"""From trainable weights by name, each (members, ...), to a cost whose sum joins the mean loss."""


class Clock(NamedTuple):
    """Where a run stands: `step` of its `steps` are done, and this is `epoch`, counted from 0.

    While a step is recorded for replay, `step` and `epoch` are tensors on the device. Arithmetic on
    them replays; a branch on them makes the run eager.
    """

    step: int
    steps: int
    epoch: int

    @property
    def progress(self) -> float:
        return self.step / self.steps


class Step(NamedTuple):
    """One batch, as a loss or a penalty sees it. Tensors begin (members, rows).

    The members are those that this process trains in lock-step, which may be only some of them.
    """

    x: InputBatch
    y: Tensor
    outputs: Tensor
    clock: Clock
    likelihood: Head
    forward: Callable[..., Tensor]
    """Runs these members on other inputs; with `training=False`, as they would predict."""
    everyone: Callable[[Tensor], Tensor]
    """Under a penalty: extends a tensor over these members to all members of the plan."""
    weight: Tensor | None = None
    """The rows' own weights, which average 1. The loop weighs a loss, but no penalty."""
    generators: Sequence[torch.Generator] = ()
    """One for each member, on the device, for a loss that augments the rows itself."""
    soft_labels: Tensor | None = None
    own_loss: RowLoss | None = None
    places: Tensor | None = None
    """Where the rows stand among the training rows."""

    @property
    def targets(self) -> Tensor:
        """What the loss is taken against: any soft labels, or else `y`."""
        return self.y if self.soft_labels is None else self.soft_labels

    def by_position(self) -> Step:
        """For a penalty: with each pixel or word that has a target as a row."""
        if not isinstance(dense := self.likelihood, Dense):
            return self
        outputs, y, rows = dense.by_position(self.outputs, self.y)
        weight = None if self.weight is None else self.weight[:, rows]
        return self._replace(outputs=outputs, y=y, likelihood=dense.base, weight=weight)


@checkpoint_tag("likelihood_loss")
def likelihood_loss(step: Step) -> Tensor:
    """The negative log likelihood, or the user's loss in its place."""
    return (step.own_loss or step.likelihood.nll)(step.outputs, step.targets)


class Collector(Protocol):
    """Watches one member's weights. It keeps its state in `memory`, which is checkpointed."""

    def __call__(self, memory: dict[str, Tensor], module: nn.Module, clock: Clock) -> None:
        """Called after every step."""


_RULE = {"optimizer": "name"} | {name: name for name in ("lr", "weight_decay", "momentum", "clip")}


@dataclass(frozen=True)
class Optimizer:
    """The update rule. `momentum` is for SGD; `clip` caps each member's gradient norm."""

    name: str = "adam"
    lr: float = 1e-3
    weight_decay: float = 0.0
    momentum: float = 0.9
    clip: float | None = None
    make: Callable[[nn.Module], Any] | None = None
    """Gives a member's own torch optimisers. `lr` is then a factor on their rates."""
    scheduler: MakeScheduler | None = None
    soap: bool = False
    """Whether to use `engine/soap.py`, which takes one member, `lr` alone, and no checkpoint."""

    def __post_init__(self) -> None:
        if self.make and self.weight_decay:
            raise DubitoError(
                "weight_decay, whether yours or a method's, cannot be set in an optimiser of your "
                "own. Give it to that optimiser, or name one such as optimizer='adamw'."
            )
        check_choice("optimizer", self.name, ["adam", "adamw", "sgd"])
        check_number("lr", self.lr, ends="()")
        check_number("weight_decay", self.weight_decay)
        check_number("momentum", self.momentum, 0, 1)
        if self.clip is not None:
            check_number("clip", self.clip, ends="()")

    @property
    def is_torchs(self) -> bool:
        """Whether each member has optimisers of torch's, in place of one update for all."""
        return bool(self.make or self.scheduler)

    def using(self, settings: Mapping[str, Any]) -> Optimizer:
        """With those of an estimator's settings that are the optimiser's."""
        changes = {_RULE[name]: value for name, value in settings.items() if name in _RULE}
        if "schedule" in settings:
            given = settings["schedule"]
            changes["scheduler"] = given if isinstance(given, MakeScheduler) else None
        if callable(make := changes.get("name")):
            changes |= {"name": "adam", "make": make, "lr": 1.0, "weight_decay": 0.0}
        elif make and self.make:
            changes = {"make": None, "lr": Optimizer.lr} | changes
        return replace(self, **changes)


@dataclass(frozen=True)
class Runtime:
    """Where and how a plan runs. Only mixed precision changes a result by more than rounding."""

    execution: str = "auto"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    mixed_precision: bool = False
    n_jobs: int = 1
    callbacks: tuple[Callback, ...] = ()
    checkpoint: Path | None = None
    content_addressed: bool = False
    """File checkpoints by content, so that fits which train alike share their runs."""
    runs: Iterator[int] = field(default_factory=itertools.count, compare=False, repr=False)
    """Numbers the runs of one fit, so that each has a checkpoint file of its own."""
    stopped_at: list[int] = field(default_factory=list, compare=False, repr=False)
    """The epochs at which callbacks have stopped runs of this fit."""
    may_round: bool = False
    """Whether a run may take mixed precision by itself, where that pays."""

    def __post_init__(self) -> None:
        check_choice("execution", self.execution, ["auto", "stacked", "loop", "graph"])
        check_flag("mixed_precision", self.mixed_precision)
        check_count("n_jobs", self.n_jobs)


@dataclass(frozen=True, eq=False)
class Plan:
    """What to train and how. Methods edit it with `dataclasses.replace`."""

    architecture: Architecture
    likelihood: Likelihood
    seeds: tuple[int, ...]
    """One for each member. It fixes the member's weights, shuffles and dropout masks."""
    epochs: int
    batch_size: int
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = constant
    patience: int | None = None
    """Epochs without a better validation loss before a member stops and keeps its best weights."""
    augment: Augment | None = None
    augments: tuple[Augment, ...] = ()
    """One for each member, applied before `augment`."""
    joint_augment: JointAugment | None = None
    """Applied first. With dense targets, the others must leave each pixel in its place."""
    row_weights: Tensor | None = None
    """(members, training rows): factors on the loss."""
    samples: Tensor | None = None
    """(members, rows): the positions, with any repeats, that make up each member's epoch."""
    folds: Tensor | None = None
    """(members, rows): positions outside its `samples` that each member is validated on instead."""
    priors: tuple[Prior, ...] = ()
    loss: Callable[[Step], Tensor] = likelihood_loss
    """Gives (members, rows)."""
    penalty: Callable[[Step], Tensor] | None = None
    """Couples the members, which then share each batch. Its sum is added to their losses."""
    criterion: Callable[[Tensor], Tensor] | None = None
    """Under a penalty: from all members' validation losses, (members, rows), to what counts."""
    collectors: tuple[Collector, ...] = ()
    runtime: Runtime = field(default_factory=Runtime)
    unset: frozenset[str] = frozenset()
    """The estimator's settings that were left as "auto", which a method may choose otherwise."""
    head: Head | None = None
    """For a network whose outputs are not the likelihood's own, such as a mixture of experts."""
    own_loss: OwnLoss | None = None
    """A user's, in place of the negative log likelihood. A `head` must be given it too."""
    accumulate: int = 1
    """How many batches' gradients make one step."""
    as_checkpointed: bool = False
    """Whether methods must make the choices that a checkpoint of format 1 was made with."""

    @property
    def row_loss(self) -> RowLoss:
        """What scores the network's outputs, before a method's `loss` adds anything."""
        return self.head.nll if self.head else self.own_loss or self.likelihood.nll

    @property
    def training_head(self) -> Head:
        """What the training loop reads the outputs with."""
        return self.head or self.likelihood

    def with_own_loss(self, loss: OwnLoss, rows: Rows) -> Plan:
        """The plan with a user's loss, made ready for its network."""
        loss = loss.for_network(self.architecture, self.likelihood, rows, self.runtime.device)
        return replace(self, own_loss=loss, likelihood=loss.suiting(self.likelihood))

    def targets_in(self, rows: Rows) -> float:
        """How many a prior is set against. Each pixel or word counts as one."""
        return rows.total_weight * self.likelihood.positions

    def needs_networks(self, rows: Rows) -> bool:
        """Whether it has a loss or soft labels, from which no other kind of member can learn."""
        return bool(self.own_loss) or rows.info.soft_labels is not None

    def suggesting(self, **settings: Any) -> Plan:
        """The plan with those of these settings that are `unset`, by an estimator's names."""
        return self.using(**{name: v for name, v in settings.items() if name in self.unset})

    def using(self, **settings: Any) -> Plan:
        """The plan with these settings, by an estimator's names. They are then no longer unset."""
        unset, optimizer = self.unset - settings.keys(), self.optimizer.using(settings)
        if optimizer.make:
            unset -= {"lr", "weight_decay"}
        others = {name: value for name, value in settings.items() if name not in _RULE}
        if optimizer.scheduler:
            others["schedule"] = constant
        return replace(self, optimizer=optimizer, unset=unset, **others)

    def spawn(self, members: int) -> Plan:
        """The plan with each of its members replaced by that many new ones."""
        seeds = tuple(member_seed(seed, i) for seed in self.seeds for i in range(members))
        return replace(self.only(torch.arange(len(seeds)) // members), seeds=seeds)

    def only(self, members: Tensor) -> Plan:
        """The plan for the members at these positions."""
        return replace(
            self,
            seeds=tuple(self.seeds[member] for member in members.tolist()),
            augments=self.augments and tuple(self.augments[member] for member in members.tolist()),
            row_weights=None if self.row_weights is None else self.row_weights[members],
            samples=None if self.samples is None else self.samples[members],
            folds=None if self.folds is None else self.folds[members],
        )

    def batch_sizes(self, rows: int) -> list[int]:
        """The rows in each step of an epoch, with the batches that it accumulates as one."""
        rows = rows if self.samples is None else self.samples.shape[1]
        return sizes_of_batches(rows, self.batch_size * self.accumulate)


def sizes_of_batches(rows: int, size: int) -> list[int]:
    """The rows in batches. A last row left alone joins the one before, for batch norm."""
    full, rest = divmod(rows, size)
    sizes = [int(size)] * full
    if rest == 1 and sizes:
        sizes[-1] += 1
    elif rest:
        sizes.append(int(rest))
    return sizes
