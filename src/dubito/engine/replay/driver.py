"""An epoch in which the rows, their order, the rate and the clock all live on the device."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from dubito.core.plan import Clock, Plan
from dubito.core.rows import Rows, TensorRows, shuffles
from dubito.engine.replay import cuda
from dubito.engine.replay.snapshot import (
    check_alike,
    copy_of,
    leaving_the_host_alone,
    state_of,
    taken_back,
)
from dubito.engine.replay.tape import Tape, Unreplayable
from dubito.engine.step import Eager, TrainStep

# Eager steps of each size of batch, which trace its shape and let the libraries pick kernels.
_WARM_UP = 2


class _Graph(Protocol):
    def replay(self) -> None: ...


def obstacle(plan: Plan, rows: Rows, ranks: int) -> str | None:
    """Why a run cannot be replayed, as far as that shows before it starts."""
    device = plan.runtime.device
    if rows.info.draws is not None:
        return "a sampler draws its rows on the host"
    if plan.optimizer.is_torchs:
        return "an optimiser of your own may keep its state outside the device"
    if device.type not in ("cuda", "cpu"):
        return f"{device.type} has no graphs"
    if not isinstance(rows, TensorRows) or rows.x.device.type != device.type:
        return "the rows are not all on the device"
    return "a penalty couples several processes" if plan.penalty and ranks > 1 else None


class Replaying(Eager):
    """Records a graph for each size of batch, and trusts it once it has matched an eager step.

    If that fails, the reason joins the run's `obstacles` and every later step is eager.
    """

    rows: TensorRows

    def __init__(self, step: TrainStep, rows: Rows, obstacles: list[str]) -> None:
        super().__init__(step, rows)
        self.obstacles, self.seen = obstacles, Counter[int]()
        self.graphs: dict[int, _Graph] = {}
        empty = partial(torch.zeros, device=step.device)
        sizes, self.steps = self.sizes, step.plan.epochs * len(self.sizes)
        self.order = empty(len(step.shuffle_seeds), sum(sizes), dtype=torch.int64)
        # CUDA's fused optimisers take the rate only in single precision.
        self.rates = empty(len(sizes), dtype=torch.float64 if self.order.is_cpu else torch.float32)
        self.place = empty(2, dtype=torch.int64)
        """The steps of this epoch that are done, and the epoch."""
        self.offsets = torch.arange(max(sizes), device=step.device)

    def epoch(self, epoch: int, seeds: Sequence[int]) -> Iterator[Clock]:
        if self.obstacles:
            yield from super().epoch(epoch, seeds)
            return
        plan, clocks = self.step.plan, self.clocks(epoch)
        rates = [plan.optimizer.lr * plan.schedule(clock.progress) for clock in clocks]
        self.order.copy_(shuffles(seeds, len(self.rows), plan.samples))
        self.rates.copy_(torch.tensor(rates, dtype=self.rates.dtype))
        self.place.copy_(torch.tensor([0, epoch]))
        for number, (size, clock) in enumerate(zip(self.sizes, clocks, strict=True)):
            if size in self.graphs:
                self.graphs[size].replay()
            else:
                start = number * self.sizes[0]
                self._unrecorded(self.order[:, start : start + size], clock)
            yield clock

    def _unrecorded(self, index: Tensor, clock: Clock) -> None:
        """An eager step. After the warm-up, a graph must do the same to be kept."""
        size, state = index.shape[1], state_of(self.step)
        self.seen[size] += 1
        graph = None if self.obstacles or self.seen[size] <= _WARM_UP else self._record(size)
        if graph:
            before = copy_of(state)
            with taken_back(self.step, [self.place]):
                graph.replay()
                replayed = copy_of(state)
        self.step(self.rows.batch(index), clock, self.extras)
        self.place[0].add_(1)
        if graph:
            try:
                check_alike(before, replayed, state)
                self.graphs[size] = graph
            except Unreplayable as refusal:
                self.obstacles.append(str(refusal))

    def _record(self, size: int) -> _Graph | None:
        step, device = partial(self._from_device, size), self.step.device
        try:
            with taken_back(self.step, [self.place]), leaving_the_host_alone(self.step):
                if device.type == "cuda":
                    return cuda.capture(step, device, self.step.generators)
                return Tape(step, self.step.generators)
        except Unreplayable as refusal:
            self.obstacles.append(str(refusal))
        except Exception as error:  # The same step has just run eagerly.
            cause = str(error).strip().partition("\n")[0]
            self.obstacles.append(f"recording failed ({cause})")
        return None

    def _from_device(self, size: int) -> None:
        done, epoch = self.place
        index = self.order.index_select(1, self.offsets[:size] + done * self.sizes[0])
        clock: Any = ((done + epoch * len(self.sizes)).double(), self.steps, epoch.double())
        rate = self.rates.index_select(0, done[None])[0]
        self.step(self.rows.batch(index), Clock(*clock), self.extras, rate)
        done.add_(1)
