"""Stacking inside a module, for a network that is itself made of like parts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dubito.core.tensor_batch import InputBatch, tensors_in
from dubito.engine.execution import SAMPLE_ROWS, ExecutionPlan, plan_execution
from dubito.engine.runner import ChainedRunners, Read
from dubito.engine.stacking.stack import GatheringStack


class SubmoduleStack:
    """Runs some modules on one input. Their owner registers them and trains their weights."""

    def __init__(self, modules: Sequence[nn.Module], read: Read, execution: str, rows: int) -> None:
        self.modules, self.read, self.execution, self.rows = modules, read, execution, rows
        self._ready: dict[
            tuple[object, ...], tuple[ExecutionPlan, ChainedRunners, list[torch.Generator]]
        ] = {}

    def __call__(self, x: InputBatch, training: bool) -> Tensor:
        """(modules, rows, width)."""
        execution, runner, generators = self._prepare(x, training)
        for generator in generators if training else ():
            seed = torch.randint(2**62, (), device=x.device)
            if execution.random:  # Reading it makes the host wait for the device.
                generator.manual_seed(int(seed))
        return runner(x.expand(len(self.modules), *x.shape), training)

    def execution_plan(self, x: InputBatch, training: bool) -> ExecutionPlan:
        """How the modules run on inputs like these."""
        return self._prepare(x, training)[0]

    def _prepare(
        self, x: InputBatch, training: bool
    ) -> tuple[ExecutionPlan, ChainedRunners, list[torch.Generator]]:
        key = (x.device, tuple(tensor.dtype for tensor in tensors_in(x)), training)
        if key not in self._ready:
            sample = x[:SAMPLE_ROWS].detach()
            with torch.autocast(x.device.type, enabled=False):
                execution_plan = plan_execution(
                    self.modules, self.read, sample, self.execution, self.rows, training
                )
            generators = [torch.Generator(x.device) for _ in self.modules]
            runners = execution_plan.runners(self.modules, self.read, generators, GatheringStack)
            self._ready[key] = execution_plan, ChainedRunners(runners), generators
        return self._ready[key]
