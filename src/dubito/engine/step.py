"""One training step. `group.py` drives it."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from dubito.core.plan import Augment, Clock, Plan, Step
from dubito.core.rows import Batch
from dubito.core.seeds import derive
from dubito.core.tensor_batch import InputBatch, as_batch
from dubito.engine.member import Member
from dubito.engine.optimizer import FusedOptimizer
from dubito.engine.runner import Runner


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
        self.optimizer = FusedOptimizer(plan.optimizer, runner.leaves, members)
        weights = plan.row_weights
        self.row_weights = None if weights is None else weights.float().to(self.device)
        self.batch_rngs = [torch.Generator(self.device) for _ in shuffle_seeds]
        self.member_rngs = [torch.Generator(self.device) for _ in members]
        self.forward_in_training = partial(self.forward, training=True)

    def reseed(self, epoch: int) -> None:
        """Set every random stream to the start of an epoch."""
        for seed, rng in zip(self.shuffle_seeds, self.batch_rngs, strict=True):
            rng.manual_seed(derive(seed, "augment", epoch))
        for member, rng in zip(self.members, self.member_rngs, strict=True):
            rng.manual_seed(derive(member.seed, "own augment", epoch))
            member.generator.manual_seed(derive(member.seed, "noise", epoch))

    def __call__(self, batch: Batch, clock: Clock, sample_weight: Tensor | None = None) -> Tensor:
        """Update the weights, and give the losses before the update, (members, rows).

        `sample_weight` has a factor for every training row, on the device.
        """
        plan, forward = self.plan, self.forward_in_training
        x, y = self.for_each_member(self._augmented(batch.x)), self.for_each_member(batch.y)
        weight = None if sample_weight is None else sample_weight[self.for_each_member(batch.index)]
        step = Step(x, y, forward(x), clock, plan.training_head, forward, self.everyone, weight)
        losses = plan.loss(step) if weight is None else plan.loss(step) * weight
        if self.row_weights is not None:
            losses = losses * self.row_weights.gather(1, self.for_each_member(batch.index))
        objective = losses.sum() / y.shape[1]
        if plan.penalty:
            objective = objective + plan.penalty(step).sum()
        for prior in plan.priors:
            objective = objective + sum(prior(stack).sum() for stack in self._weights())
        objective.backward()
        self.optimizer.step(plan.schedule(clock.progress))
        return losses.detach()

    def forward(self, x: InputBatch, training: bool) -> Tensor:
        """(members, rows, width)."""
        if not self.plan.runtime.mixed_precision:
            return self.runner(x, training)
        with torch.autocast(self.device.type, torch.bfloat16):
            return self.runner(x, training).float()

    def for_each_member(self, values: InputBatch) -> InputBatch:
        """On the device, and expanded if the members share one shuffle."""
        values, members = values.to(self.device), len(self.members)
        return values if len(values) == members else values.expand(members, *values.shape[1:])

    def _augmented(self, x: InputBatch) -> InputBatch:
        plan = self.plan
        if plan.augments:
            x = _each(plan.augments, x.to(self.device), self.member_rngs)
        if plan.augment:
            x = _each([plan.augment] * len(x), x.to(self.device), self.batch_rngs)
        return x

    def _weights(self) -> list[dict[str, Tensor]]:
        """Each stack's trainable tensors by name, with an axis for its members."""
        stacks: dict[range, dict[str, Tensor]] = {}
        for name, tensor, members, stacked in self.runner.leaves:
            stacks.setdefault(members, {})[name] = tensor if stacked else tensor[None]
        return list(stacks.values())


def _each(
    augments: Sequence[Augment], x: InputBatch, rngs: Sequence[torch.Generator]
) -> InputBatch:
    """Each shuffle's batch through its own augmentation."""
    triples = zip(augments, x, rngs, strict=True)
    return torch.stack([as_batch(augment(batch, rng)) for augment, batch, rng in triples])
