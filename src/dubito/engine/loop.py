"""The one training loop."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dubito.core.callbacks import RunState, reported_run
from dubito.core.data import Data
from dubito.core.fitted import Run
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.engine import bfloat16, heap
from dubito.engine.checkpoint import Checkpoint
from dubito.engine.distributed.ranks import Ranks
from dubito.engine.distributed.workers import processes
from dubito.engine.execution import SAMPLE_ROWS, ExecutionPlan, plan_execution, plan_sharing
from dubito.engine.frozen import frozen_norms, keep_in_evaluation_mode
from dubito.engine.group import MemberGroup, make_groups
from dubito.engine.member import Member
from dubito.engine.networks import Networks, share_equal
from dubito.engine.own_optimizer import make_optimizers, why_unstackable
from dubito.engine.replay.driver import obstacle
from dubito.errors import Diverged, DubitoError
from dubito.uncertainty.likelihoods.base import HeldOut

_POSITIONS_AT_ONCE = 2**16


@torch.inference_mode(False)
def train(plan: Plan, data: Data) -> Networks:
    """Train one network for each of the plan's seeds."""
    runtime = plan.runtime
    if runtime.stopped_at:
        # This run may build on the stopped one, which the next call would take further.
        plan = replace(plan, runtime=replace(runtime, checkpoint=None))
    elif runtime.checkpoint is not None and not runtime.content_addressed:
        file = runtime.checkpoint / f"run-{next(runtime.runs)}.checkpoint"
        plan = replace(plan, runtime=replace(runtime, checkpoint=file))
    if plan.epochs:
        with processes(_run, plan, data) as ranks:
            networks = _run(plan, data, ranks)
    else:
        networks = Networks.as_built(plan.architecture, plan.likelihood, plan.seeds)
    if data.refitting:
        return networks
    outputs = _pooled_outputs(networks, plan, data.validation or data.train)
    return replace(networks, likelihood=plan.likelihood.fit_noise(outputs))


def _pooled_outputs(networks: Networks, plan: Plan, rows: Rows) -> Iterator[HeldOut]:
    """In chunks. Nothing runs unless the likelihood asks for them."""
    head, members, size = plan.training_head, None, _rows_at_once(plan, 1024)
    for (x, y), weight in zip(rows.chunks(size), rows.weights.split(size), strict=True):
        x = networks.widened(x.to(plan.runtime.device))
        members = members or networks.stacked(x, head.read)
        yield head.pooled(members(x)), y, weight


def _rows_at_once(plan: Plan, usual: int) -> int:
    """Large images with a target for each pixel go no more than a batch at a time."""
    return min(usual, max(_POSITIONS_AT_ONCE // plan.likelihood.positions, plan.batch_size))


def _run(plan: Plan, data: Data, ranks: Ranks) -> Networks:
    """Train this process's share of the members; every process gets all of the result."""
    count, device = len(plan.seeds), plan.runtime.device
    members = [_build_member(plan, index, len(data.train)) for index in ranks.share_of(count)]
    execution = _execution(plan, data, members)
    chunk = _rows_at_once(plan, execution.chunk)
    # Before any choice of bfloat16, so that the run resumes on a processor that lacks it.
    checkpoint = Checkpoint(plan, data, members, ranks)
    plan, execution = _in_bfloat16(plan, execution, data, members[0])
    rows, held_out = data.train.to(device), data.validation and data.validation.to(device)
    validated = bool(held_out) or plan.folds is not None
    callbacks = plan.runtime.callbacks if ranks.rank == 0 else ()
    state = _state(plan, rows, members, ranks, checkpoint.resume())
    obstacles = None
    if plan.runtime.execution == "graph":
        obstacles = [*filter(None, [obstacle(plan, rows, ranks.size)])]
    active: list[Member] = []
    groups: list[MemberGroup] = []
    with heap.retained(), torch.enable_grad(), reported_run(callbacks, state):
        while not state.finished:
            running = [member for member in members if not member.stopped]
            if running != active:
                active, groups = running, make_groups(running, execution, plan, ranks, obstacles)
            for group in groups:
                group.train(rows, state.epochs_done, callbacks)
                if plan.folds is not None:
                    group.validate_on_folds(rows, chunk)
                elif held_out:
                    group.validate(held_out, chunk)
            for member in running:
                member.schedulers.after_epoch(member.curves)
            _end_epoch(plan, members, ranks, state.epochs_done + 1, validated)
            state = _state(plan, rows, members, ranks, state.epochs_done + 1)
            checkpoint.maybe_save(state.epochs_done, last=state.finished)
            answers = [callback.epoch_end(state) for callback in callbacks]
            if ranks.exchange(any(answers))[0] and not state.finished:
                plan.runtime.stopped_at.append(state.epochs_done)
                checkpoint.maybe_save(state.epochs_done, last=True)
                break
    for seed in plan.seeds if ranks.size > 1 else ():
        plan.architecture.build(seed)  # A user's factory is called now or never.
    ends = ranks.gather([(m.weights(), m.memory, m.curves) for m in members], count)
    weights, memories, curves = zip(*ends, strict=True)
    for index, tensors in enumerate(weights):
        if any(tensor.isnan().any() for tensor in tensors.values()):
            raise _diverged(plan, index, state.epochs_done, "weights are NaN")
    if obstacles is not None:
        execution = execution.replayed(obstacles, device)
    reason = execution.reason + (
        f"; {ranks.size} processes share the members" if ranks.size > 1 else ""
    )
    return Networks(
        plan.architecture,
        plan.likelihood,
        plan.seeds,
        share_equal(weights),
        Run(execution.name, reason, _table(curves), checkpoint.earlier_seconds),
        stackable=plan.runtime.execution != "loop",
        collected=share_equal(memories),
    )


def _build_member(plan: Plan, index: int, rows: int) -> Member:
    seed, device = plan.seeds[index], plan.runtime.device
    module = plan.architecture.build(seed).to(device)
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise DubitoError("The network has no parameters to train. Unfreeze some of them.")
    for norm in frozen_norms(module):
        keep_in_evaluation_mode(norm)
    optimizers, schedulers = make_optimizers(plan, module, rows)
    rng = torch.Generator(device)
    return Member(index, seed, module, rng, optimizers=optimizers, schedulers=schedulers)


def _execution(plan: Plan, data: Data, members: Sequence[Member]) -> ExecutionPlan:
    asked = plan.runtime.execution
    modules, read = [member.module for member in members], plan.training_head.read
    sample = data.train.head(min(SAMPLE_ROWS, plan.batch_size)).to(plan.runtime.device)
    if reason := why_unstackable(plan, members[0]):
        if asked == "stacked":
            raise DubitoError(
                f"The members cannot be stacked, since {reason}. Leave execution out."
            )
        return replace(plan_execution(modules, read, sample, "loop", training=True), reason=reason)
    own_rows = plan.samples is not None or plan.augments
    may_share = plan.architecture.may_share_frozen and len(plan.seeds) > 1 and not own_rows
    if may_share and (shared := plan_sharing(modules, read, sample, asked, training=True)):
        return shared
    rows = min(plan.batch_size, len(data.train))
    execution = plan_execution(modules, read, sample, asked, rows, training=True)
    # Under a penalty the members share each batch, and so its shape.
    if data.inputs.ragged and execution.group > 1 and asked == "auto" and not plan.penalty:
        return ExecutionPlan("loop", "the members' batches differ in shape")
    return execution


def _in_bfloat16(
    plan: Plan, execution: ExecutionPlan, data: Data, member: Member
) -> tuple[Plan, ExecutionPlan]:
    """Both as they were, unless the plan leaves the precision open and that pays."""
    if not (plan.runtime.may_round and bfloat16.is_native(plan.runtime.device)):
        return plan, execution
    if not bfloat16.pays(member.module, plan.training_head.read, data.train.head(2)):
        return plan, execution
    reason = f"{execution.reason}; in bfloat16, which this processor runs faster"
    runtime = replace(plan.runtime, mixed_precision=True)
    return replace(plan, runtime=runtime), replace(execution, reason=reason)


def _state(plan: Plan, rows: Rows, members: Sequence[Member], ranks: Ranks, done: int) -> RunState:
    local = [(m.stopped, {name: curve[-1] for name, curve in m.curves.items()}) for m in members]
    stopped, latest = zip(*ranks.gather(local, len(plan.seeds)), strict=True)
    metrics = {name: tuple(each.get(name, math.nan) for each in latest) for name in latest[0]}
    steps = len(plan.batch_sizes(len(rows))) * len(members)
    return RunState(done, plan.epochs, steps, metrics, stopped)


def _end_epoch(
    plan: Plan, members: Sequence[Member], ranks: Ranks, epoch: int, validated: bool
) -> None:
    """End an epoch: raise if any member diverged, and stop those that no longer improve."""
    count = len(plan.seeds)
    for member in members:
        # Its best weights can stand alone, unless other members or a collector count on the rest.
        if member.has_diverged() and member.has_learned() and not (plan.penalty or plan.collectors):
            member.stopped = True
            warnings.warn(
                f"Member {member.index} diverged in epoch {epoch}, so it stops at its best earlier "
                f"weights. {_advice(plan)}",
                stacklevel=2,
            )
    news = [(m.has_diverged(), m.curves["loss"][-1], m.point_outputs) for m in members]
    diverged, losses, point_outputs = zip(*ranks.gather(news, count), strict=True)
    if any(diverged):
        index = diverged.index(True)
        raise _diverged(plan, index, epoch, f"loss is {losses[index]:.3g}")
    if validated and plan.folds is None:
        disagreement = plan.training_head.disagreement(torch.stack(point_outputs)).tolist()
        for member in members:
            member.log("disagreement", disagreement[member.index])
    if validated and plan.patience is not None:
        losses = tuple(ranks.gather([m.curves["validation_loss"][-1] for m in members], count))
        # Coupled members balance each other's errors, so their weights must be of one epoch.
        losses = (sum(losses) / count,) * count if plan.penalty else losses
        for member in members:
            member.update_early_stopping(losses[member.index], plan.patience)


def _diverged(plan: Plan, index: int, epoch: int, sign: str) -> Diverged:
    return Diverged(
        f"Training diverged: in epoch {epoch}, member {index}'s {sign}. {_advice(plan)}"
    )


def _advice(plan: Plan) -> str:
    lr = "" if plan.optimizer.make else f" (lr is {plan.optimizer.lr:g})"
    return f"Lower the learning rate{lr}, set clip=1.0, or scale the inputs."


def _table(curves: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
    epochs = max(len(each["loss"]) for each in curves)

    def padded(curve: list[float]) -> list[float]:
        return [*curve] + [math.nan] * (epochs - len(curve))

    return {
        name: torch.tensor([padded(each[name]) for each in curves], dtype=torch.float32)
        for name in curves[0]
    }
