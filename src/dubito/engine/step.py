"""One training step, and an epoch of them taken eagerly. `replay/` is the other way."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from dubito.core.plan import Augment, Clock, Plan, Step, sizes_of_batches
from dubito.core.rows import Batch, Rows
from dubito.core.seeds import derive
from dubito.core.tensor_batch import InputBatch, as_batch
from dubito.engine import sampler
from dubito.engine.member import Member
from dubito.engine.optimizer import FusedOptimizer
from dubito.engine.own_optimizer import OwnOptimizers
from dubito.engine.runner import Runner
from dubito.engine.soap import Soap


class RowExtras(NamedTuple):
    """What else a step needs of every training row, on the device."""

    weight: Tensor | None = None
    soft_labels: Tensor | None = None
    offsets: Tensor | None = None
    """(classes,): added to the logits; see `sampler.py`."""

    @classmethod
    def of(cls, rows: Rows, device: torch.device) -> "RowExtras":
        """Weights are scaled to average 1, so that a step does not depend on their unit."""
        weight, soft = rows.info.weight, rows.info.soft_labels
        return cls(
            None if weight is None else (weight / weight.mean()).float().to(device),
            None if soft is None else soft.to(device),
        )

    @classmethod
    def for_training(cls, rows: Rows, plan: Plan) -> "RowExtras":
        """With what makes up for a sampler."""
        extras = cls.of(rows, device := plan.runtime.device)
        if (factors := sampler.loss_factors(plan, rows)) is not None:
            factors = factors.float().to(device)
            weight = factors if extras.weight is None else factors * extras.weight
            return extras._replace(weight=weight)
        offsets = sampler.logit_offsets(plan, rows)
        return extras._replace(offsets=None if offsets is None else offsets.to(device))


class TrainStep:
    """Augment, forward, loss, backward and update, for members that take their steps together.

    It reads no value back from the device, and knows nothing of epochs, logs or callbacks. The
    members' losses add, so none affects another except through a penalty.
    """

    def __init__(
        self,
        plan: Plan,
        members: Sequence[Member],
        runner: Runner,
        shuffle_seeds: Sequence[int],
        everyone: Callable[[Tensor], Tensor],
    ) -> None:
        """`plan` is that of these members alone. A batch has a shuffle for each of those seeds."""
        self.plan, self.runner, self.everyone = plan, runner, everyone
        self.members, self.shuffle_seeds = members, shuffle_seeds
        self.device = plan.runtime.device
        self.optimizer = _optimizer(plan, runner, members)
        weights = plan.row_weights
        self.row_weights = None if weights is None else weights.float().to(self.device)
        self.batch_rngs = [torch.Generator(self.device) for _ in shuffle_seeds]
        self.member_rngs = [torch.Generator(self.device) for _ in members]
        self.generators = [*self.batch_rngs, *self.member_rngs, *(m.generator for m in members)]
        self.total = torch.zeros(len(members), device=self.device, dtype=torch.float32)
        """Each member's losses, added up."""
        self.forward_in_training = partial(self.forward, training=True)

    def reseed(self, epoch: int) -> None:
        """Set every random stream to the start of an epoch."""
        for seed, rng in zip(self.shuffle_seeds, self.batch_rngs, strict=True):
            rng.manual_seed(derive(seed, "augment", epoch))
        for member, rng in zip(self.members, self.member_rngs, strict=True):
            rng.manual_seed(derive(member.seed, "own augment", epoch))
            member.generator.manual_seed(derive(member.seed, "noise", epoch))

    def __call__(
        self, batch: Batch, clock: Clock, extras: RowExtras, rate: Tensor | None = None
    ) -> None:
        """Update the weights, and add the losses before the update to the `total`.

        A `rate` on the device takes the place of the schedule's.
        """
        plan, rows = self.plan, batch.y.shape[1]
        x, y = map(self.for_each_member, self._augmented(batch.x, batch.y))
        parts = [Batch(x, y, batch.index)]
        if plan.accumulate > 1:
            sizes = sizes_of_batches(rows, plan.batch_size)
            parts = [*map(Batch, *(values.split(sizes, 1) for values in parts[0]))]
        sums: list[Tensor] = []

        def backward() -> Tensor:
            objectives = []
            for part in parts:
                objective, losses = self._objective(part, clock, extras)
                # By its share of the rows, so that the parts add up to one large batch.
                objective = objective * (part.y.shape[1] / rows) if len(parts) > 1 else objective
                objective.backward()
                objectives.append(objective.detach())
                sums.append(losses.detach().sum(1))
            return sum(objectives[1:], objectives[0])

        scheduled = plan.optimizer.lr * plan.schedule(clock.progress) if rate is None else None
        self.optimizer.update(backward, rate if scheduled is None else float(scheduled))
        for losses in sums[: len(parts)]:  # An optimiser may have gone over them again.
            self.total += losses

    def _objective(self, batch: Batch, clock: Clock, extras: RowExtras) -> tuple[Tensor, Tensor]:
        """What one batch minimises, and its losses, (members, rows)."""
        plan, forward, (x, y, index) = self.plan, self.forward_in_training, batch
        index = self.for_each_member(index)
        weight, soft = (None if each is None else each[index] for each in extras[:2])
        if extras.offsets is not None:
            forward = partial(self._with_offsets, extras.offsets)
        head, rngs, own = plan.training_head, self.member_rngs, None if plan.head else plan.own_loss
        step = Step(
            x, y, forward(x), clock, head, forward, self.everyone, weight, rngs, soft, own, index
        )
        losses = plan.loss(step) if weight is None else plan.loss(step) * weight
        if self.row_weights is not None:
            losses = losses * self.row_weights.gather(1, index)
        objective = losses.sum() / y.shape[1]
        if plan.penalty:
            objective = objective + plan.penalty(step.by_position()).sum()
        for prior in plan.priors:
            objective = objective + sum(prior(stack).sum() for stack in self._weights())
        return objective, losses

    def _with_offsets(self, offsets: Tensor, x: InputBatch, training: bool = True) -> Tensor:
        return self.forward(x, training) + offsets

    def forward(self, x: InputBatch, training: bool) -> Tensor:
        """(members, rows, width)."""
        if not self.plan.runtime.mixed_precision:
            return self.runner(x, training)
        # A graph must hold its own casts of the weights.
        cached = self.plan.runtime.execution != "graph"
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=cached):
            return self.runner(x, training).float()

    def for_each_member(self, values: InputBatch) -> InputBatch:
        """On the device, and expanded if the members share one shuffle."""
        values, members = values.to(self.device), len(self.members)
        return values if len(values) == members else values.expand(members, *values.shape[1:])

    def _augmented(self, x: InputBatch, y: Tensor) -> tuple[InputBatch, Tensor]:
        plan = self.plan
        if plan.joint_augment:
            pairs = map(plan.joint_augment, x.to(self.device), y.to(self.device), self.batch_rngs)
            xs, ys = zip(*pairs, strict=True)
            x, y = torch.stack([*map(as_batch, xs)]), torch.stack(ys)
        if plan.augments:
            x = _each(plan.augments, x.to(self.device), self.member_rngs)
        if plan.augment:
            x = _each([plan.augment] * len(x), x.to(self.device), self.batch_rngs)
        return x, y

    def _weights(self) -> list[dict[str, Tensor]]:
        """Each stack's trainable tensors by name, with an axis for its members."""
        stacks: dict[range, dict[str, Tensor]] = {}
        for name, tensor, members, stacked in self.runner.leaves:
            stacks.setdefault(members, {})[name] = tensor if stacked else tensor[None]
        return list(stacks.values())


class Eager:
    """Takes each step by calling it."""

    def __init__(self, step: TrainStep, rows: Rows) -> None:
        self.step, self.rows, self.sizes = step, rows, step.plan.batch_sizes(len(rows))
        self.extras = RowExtras.for_training(rows, step.plan)

    def epoch(self, epoch: int, seeds: Sequence[int]) -> Iterator[Clock]:
        """Shuffle by these seeds, and after each step give the clock that it had."""
        samples, draws = self.step.plan.samples, self.rows.info.draws
        samples = samples if draws is None else sampler.drawn(draws, seeds, samples)
        batches = self.rows.batches(seeds, self.sizes, samples)
        for batch, clock in zip(batches, self.clocks(epoch), strict=True):
            self.step(batch, clock, self.extras)
            yield clock

    def clocks(self, epoch: int) -> list[Clock]:
        count = len(self.sizes)
        steps = self.step.plan.epochs * count
        return [Clock(epoch * count + number, steps, epoch) for number in range(count)]


def _optimizer(
    plan: Plan, runner: Runner, members: Sequence[Member]
) -> OwnOptimizers | Soap | FusedOptimizer:
    if plan.optimizer.is_torchs:
        return OwnOptimizers(plan.optimizer, runner.leaves, members)
    if plan.optimizer.soap:
        return Soap([leaf.tensor for leaf in runner.leaves])
    return FusedOptimizer(plan.optimizer, runner.leaves, members)


def _each(
    augments: Sequence[Augment], x: InputBatch, rngs: Sequence[torch.Generator]
) -> InputBatch:
    """Each shuffle's batch through its own augmentation."""
    triples = zip(augments, x, rngs, strict=True)
    return torch.stack([as_batch(augment(batch, rng)) for augment, batch, rng in triples])
