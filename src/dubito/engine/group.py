"""Members that take their steps together, and the passes over the rows that drive them."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from dubito.core.callbacks import Callback
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.core.seeds import derive, seeded
from dubito.core.tensor_batch import InputBatch
from dubito.engine.distributed.ranks import Ranks
from dubito.engine.execution import ExecutionPlan
from dubito.engine.member import Member
from dubito.engine.own_optimizer import OwnOptimizers
from dubito.engine.replay.cuda import ParallelRunners
from dubito.engine.replay.driver import Replaying
from dubito.engine.runner import ChainedRunners, Runner
from dubito.engine.step import Eager, RowExtras, TrainStep


class MemberGroup:
    """Some members, with the step that they share."""

    def __init__(
        self,
        members: Sequence[Member],
        runner: Runner,
        plan: Plan,
        ranks: Ranks,
        same_rows: bool,
        make_driver: Callable[[TrainStep, Rows], Eager],
    ) -> None:
        self.make_driver = make_driver
        self.driver: Eager | None = None
        self.members, self.plan = members, plan.only(torch.tensor([m.index for m in members]))
        self.everyone = partial(ranks.everyone, members=len(plan.seeds))
        self.shuffle_seeds = self.plan.seeds
        if same_rows:
            one_batch = plan.samples is None and not plan.augments
            self.shuffle_seeds = plan.seeds[:1] if one_batch else plan.seeds[:1] * len(members)
        self.step = TrainStep(self.plan, members, runner, self.shuffle_seeds, self.everyone)

    def train(self, rows: Rows, epoch: int, callbacks: Sequence[Callback]) -> None:
        """Take one pass over the rows, which are the same each time."""
        members, total = self.members, self.step.total.zero_()
        driver = self.driver = self.driver or self.make_driver(self.step, rows)
        orders = [derive(seed, "shuffle", epoch) for seed in self.shuffle_seeds]
        self.step.reseed(epoch)
        optimizer = self.step.optimizer
        stepping = optimizer.stepping() if isinstance(optimizer, OwnOptimizers) else nullcontext()
        with seeded(members[0].seed, "python", epoch), stepping:
            for clock in driver.epoch(epoch, orders):
                if clock.step == 0:
                    for member, loss in zip(members, total.tolist(), strict=True):
                        member.first_loss = loss / driver.sizes[0]
                for member in members:
                    member.schedulers.after_step(clock.step + 1)
                for collect in self.plan.collectors:
                    for member in members:
                        collect(member.memory, member.module, clock._replace(step=clock.step + 1))
                for callback in callbacks:
                    callback.step_end(len(members))
        self._log("loss", total / sum(driver.sizes))

    @torch.no_grad()
    def validate(self, rows: Rows, chunk: int) -> None:
        """Score each member on held-out rows."""
        points, parts, start = [], [], 0
        weight, soft, _ = RowExtras.of(rows, self.step.device)
        with seeded(self.members[0].seed, "validation"):
            for x, y in rows.chunks(chunk):
                targets = y if soft is None else soft[start : start + len(y)]
                outputs, losses = self._evaluate(x[None], targets[None])
                start += len(y)
                parts.append(losses)
                points.append(self.plan.training_head.point_outputs(outputs))
        losses = torch.cat(parts, 1)
        if self.plan.criterion:
            losses = self.plan.criterion(self.everyone(losses))[[m.index for m in self.members]]
        if weight is not None:
            losses = losses * weight
        self._log("validation_loss", losses.mean(1))
        for member, answers in zip(self.members, torch.cat(points, -1).cpu(), strict=True):
            member.point_outputs = answers

    @torch.no_grad()
    def validate_on_folds(self, rows: Rows, chunk: int) -> None:
        """Score each member on its own fold of the training rows."""
        folds = self.plan.folds
        assert folds is not None
        seeds = [derive(member.seed, "fold") for member in self.members]
        sizes = [len(part) for part in folds[0].split(chunk)]
        total = torch.zeros(len(self.members), device=self.plan.runtime.device, dtype=torch.float32)
        weight, soft, _ = RowExtras.of(rows, self.step.device)
        with seeded(self.members[0].seed, "validation"):
            for x, y, index in rows.batches(seeds, sizes, folds):
                losses = self._evaluate(x, y if soft is None else soft[index])[1]
                total += (losses if weight is None else losses * weight[index]).sum(1)
        self._log(
            "validation_loss", total / (sum(sizes) if weight is None else weight[folds].sum(1))
        )

    def _evaluate(self, x: InputBatch, y: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs as the members would predict, and their losses."""
        outputs = self.step.forward(self.step.for_each_member(x), training=False)
        return outputs, self.plan.row_loss(outputs, self.step.for_each_member(y))

    def _log(self, curve: str, values: Tensor) -> None:
        for member, value in zip(self.members, values.tolist(), strict=True):
            member.log(curve, value)


def make_groups(
    members: Sequence[Member],
    execution: ExecutionPlan,
    plan: Plan,
    ranks: Ranks,
    obstacles: list[str] | None = None,
) -> list[MemberGroup]:
    """A group for each stack, or one of all the members if they must see the same rows.

    Given a list for any `obstacles`, they replay their steps, and all in one graph.
    """
    modules, generators = [m.module for m in members], [m.generator for m in members]
    runners = execution.runners(modules, plan.training_head.read, generators)
    same_rows, device = bool(plan.penalty) or execution.shares_batches, plan.runtime.device
    driver = Eager if obstacles is None else partial(Replaying, obstacles=obstacles)
    group = partial(MemberGroup, plan=plan, ranks=ranks, same_rows=same_rows, make_driver=driver)
    if len(runners) > 1 and (same_rows or obstacles == []):
        # Members that share a frozen part take its result from each other.
        parallel = obstacles == [] and device.type == "cuda" and not execution.shares_batches
        joined = ParallelRunners(runners, device) if parallel else ChainedRunners(runners)
        return [group(members, joined)]
    pairs = zip(execution.groups(len(members)), runners, strict=True)
    return [group(members[span], runner) for span, runner in pairs]
