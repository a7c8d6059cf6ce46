"""Members that take their steps together."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from dubito.core.plan import Clock, Plan, Step
from dubito.core.rows import Rows
from dubito.core.seeds import derive, generator, seeded
from dubito.engine.distributed.ranks import Ranks
from dubito.engine.execution import ExecutionPlan
from dubito.engine.member import Member
from dubito.engine.optimizer import FusedOptimizer
from dubito.engine.runner import ChainedRunners, Runner


class MemberGroup:
    """One runner and one optimiser over some members. Their losses add, so none affects another."""

    def __init__(self, members: Sequence[Member], runner: Runner, plan: Plan, ranks: Ranks) -> None:
        self.members, self.runner, self.plan = members, runner, plan
        self.device = plan.runtime.device
        self.optimizer = FusedOptimizer(plan.optimizer, runner.leaves, members)
        self.everyone = partial(ranks.everyone, members=len(plan.seeds))
        own = plan.only(torch.tensor([member.index for member in members]))
        self.seeds, self.samples, self.row_weights = own.seeds, own.samples, own.row_weights
        self.folds, self.augments = own.folds, own.augments
        if self.row_weights is not None:
            self.row_weights = self.row_weights.float().to(self.device)
        if plan.penalty:
            # Coupled members must see the same rows.
            alike = own.samples is None and not own.augments
            self.seeds = plan.seeds[:1] * (1 if alike else len(members))

    def train(self, rows: Rows, epoch: int, tick: Callable[[int], None]) -> None:
        """Take one pass over the rows."""
        plan, members, device = self.plan, self.members, self.device
        sizes = plan.batch_sizes(len(rows))
        orders = [derive(seed, "shuffle", epoch) for seed in self.seeds]
        batches = rows.batches(orders, sizes, self.samples)
        rng = [generator(seed, "augment", epoch, device=device) for seed in self.seeds]
        member_rngs = [generator(m.seed, "own augment", epoch, device=device) for m in members]
        for member in members:
            member.generator.manual_seed(derive(member.seed, "noise", epoch))
        forward = partial(self._forward, training=True)
        total = torch.zeros(len(members), device=device)
        with seeded(members[0].seed, "python", epoch):
            for number, (x, y, index) in enumerate(batches, epoch * len(sizes)):
                if self.augments:
                    x = torch.stack([*map(operator.call, self.augments, x.to(device), member_rngs)])
                if plan.augment:
                    x = torch.stack([*map(plan.augment, x.to(device), rng)])
                x, y = self._spread(x), self._spread(y)
                clock = Clock(number, plan.epochs * len(sizes), epoch)
                step = Step(x, y, forward(x), clock, plan.likelihood, forward, self.everyone)
                losses = plan.loss(step)
                if self.row_weights is not None:
                    losses = losses * self.row_weights.gather(1, self._spread(index))
                objective = losses.sum() / y.shape[1]
                if plan.penalty:
                    objective = objective + plan.penalty(step).sum()
                for prior in plan.priors:
                    objective = objective + sum(prior(part).sum() for part in self._weights())
                objective.backward()
                self.optimizer.step(plan.schedule(clock.progress))
                total += losses.detach().sum(1)
                if number == 0:
                    for member, loss in zip(members, losses.mean(1).tolist(), strict=True):
                        member.first_loss = loss
                for collect in plan.collectors:
                    for member in members:
                        collect(member.memory, member.module, clock._replace(step=number + 1))
                tick(len(members))
        for member, loss in zip(members, (total / sum(sizes)).tolist(), strict=True):
            member.log("loss", loss)

    @torch.no_grad()
    def validate(self, rows: Rows, chunk: int) -> None:
        """Score each member on held-out rows."""
        likelihood, point_outputs, parts = self.plan.likelihood, [], []
        with seeded(self.members[0].seed, "validation"):
            for x, y in rows.chunks(chunk):
                outputs = self._forward(self._spread(x[None]), training=False)
                parts.append(likelihood.nll(outputs, self._spread(y[None])))
                point_outputs.append(likelihood.point_outputs(outputs))
        each = torch.cat(parts, 1)
        if self.plan.criterion:
            each = self.plan.criterion(self.everyone(each))[[m.index for m in self.members]]
        losses = each.mean(1).tolist()
        for member, loss, own in zip(
            self.members, losses, torch.cat(point_outputs, -1).cpu(), strict=True
        ):
            member.log("validation_loss", loss)
            member.point_outputs = own

    @torch.no_grad()
    def validate_on_folds(self, rows: Rows, chunk: int) -> None:
        """Score each member on its own fold of the training rows."""
        assert self.folds is not None
        seeds = [derive(member.seed, "fold") for member in self.members]
        sizes = [len(part) for part in self.folds[0].split(chunk)]
        total = torch.zeros(len(self.members), device=self.device)
        with seeded(self.members[0].seed, "validation"):
            for x, y, _ in rows.batches(seeds, sizes, self.folds):
                outputs = self._forward(self._spread(x), training=False)
                total += self.plan.likelihood.nll(outputs, self._spread(y)).sum(1)
        for member, loss in zip(self.members, (total / sum(sizes)).tolist(), strict=True):
            member.log("validation_loss", loss)

    def _weights(self) -> list[dict[str, Tensor]]:
        """Each stack's trainable tensors by name, with an axis for its members."""
        stacks: dict[range, dict[str, Tensor]] = {}
        for name, tensor, members, stacked in self.runner.leaves:
            stacks.setdefault(members, {})[name] = tensor if stacked else tensor[None]
        return list(stacks.values())

    def _spread(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self.device)
        members = len(self.members)
        return tensor if len(tensor) == members else tensor.expand(members, *tensor.shape[1:])

    def _forward(self, x: Tensor, training: bool) -> Tensor:
        if not self.plan.runtime.mixed_precision:
            return self.runner(x, training)
        with torch.autocast(self.device.type, torch.bfloat16):
            return self.runner(x, training).float()


def make_groups(
    members: Sequence[Member], execution: ExecutionPlan, plan: Plan, ranks: Ranks
) -> list[MemberGroup]:
    """A team for each stack, or one team of all if a penalty couples them."""
    modules, generators = [m.module for m in members], [m.generator for m in members]
    runners = execution.runners(modules, plan.likelihood.read, generators)
    if plan.penalty and len(runners) > 1:
        return [MemberGroup(members, ChainedRunners(runners), plan, ranks)]
    pairs = zip(execution.groups(len(members)), runners, strict=True)
    return [MemberGroup(members[group], runner, plan, ranks) for group, runner in pairs]
