"""Predicting with a trained mixture of experts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from torch import Tensor

from dubito.core.fitted import Fitted
from dubito.core.recording import is_recorded
from dubito.core.tensor_batch import InputBatch
from dubito.engine.networks import Networks
from dubito.methods.moe.network import keep_top, run_chosen
from dubito.uncertainty.distribution import Distribution


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Fitted, kind="mixture", holds_rows=False):
    """Experts, and a gate that is any classifier over them."""

    experts: Networks
    gate: Fitted
    top_k: int | None = None

    beyond_networks = "the gate that weighs the experts for each row"

    @property
    def members(self) -> int:
        return self.experts.members

    @property
    def passes(self) -> int:
        return (self.top_k or self.experts.passes) + self.gate.passes

    gated = True

    def predicting_parts(self) -> list[Fitted]:
        return [self.experts]

    def forward(self, x: InputBatch) -> Distribution:
        log_weights = keep_top(self.gate(x).answers(), self.top_k)
        if self.top_k is None or is_recorded(x):
            outputs = self.experts.outputs(x)
        else:
            outputs = run_chosen(self._each_expert, x, log_weights)
        return replace(self.experts.likelihood.distribution(outputs), weights=log_weights.exp().T)

    @cached_property
    def _each_expert(self) -> list[Callable[[InputBatch], Tensor]]:
        def outputs_of(expert: Networks, x: InputBatch) -> Tensor:
            return expert.outputs(x)[0]

        # Each gets another number of rows every time, which a stack would trace anew.
        looped = replace(self.experts, stackable=False)
        return [partial(outputs_of, looped.member(index)) for index in range(self.members)]
