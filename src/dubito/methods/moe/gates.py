"""Choosing a gate."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from dubito.core.architecture import Architecture, Wrapper
from dubito.core.data import Data
from dubito.core.input_spec import ARRAYS, InputSpec, check_inputs
from dubito.core.plan import Plan
from dubito.errors import DubitoError
from dubito.nets.anatomy import final_layers, trial_module
from dubito.nets.built_in import BuiltIn
from dubito.nets.gates import SMALLEST_SIDE
from dubito.nets.user.module import UserModule
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.likelihoods.base import logits_of

GATES = ("auto", "conv", "mlp", "expert")


def gate_architecture(gate: Any, plan: Plan, experts: int, data: Data) -> Architecture:
    """The gate that `MoE.gate` names, for the plan's experts and these rows."""
    expert, spec, sample = plan.architecture, data.inputs, data.train.head(2)
    if not isinstance(gate, str):
        architecture = replace(UserModule.of(gate), role="gate").sized_for(spec, expert)
        with trial_module(architecture, sample) as module:
            found = getattr(logits_of(module(sample.clone())), "shape", None)
        if found != (len(sample), experts):
            raise DubitoError(f"The gate must return (rows, {experts}): one logit for each expert.")
        return architecture
    if gate == "auto":
        gate = _usual_gate(spec)
    if isinstance(expert, BuiltIn):
        return replace(
            expert, net=expert.net if gate == "expert" else f"{gate}-gate", outputs=experts
        )
    if gate != "expert":
        check_inputs(f"gate={gate}", ARRAYS, spec)
        return BuiltIn(f"{gate}-gate", spec.shape, experts)
    final = final_layers(expert, plan.likelihood.read, sample)
    if len(final) == 1 and isinstance(expert.build(0).get_submodule(final[0]), nn.Linear):
        return NewHead(expert, final[0], experts)
    raise DubitoError(
        "gate=expert needs a network that ends in one nn.Linear layer. "
        "Use gate=mlp, or pass a module of your own as the gate."
    )


def _usual_gate(spec: InputSpec) -> str:
    if not spec.is_continuous or spec.dtype != torch.float32:
        return "expert"
    return "conv" if spec.is_image and min(spec.shape[1:]) >= SMALLEST_SIDE else "mlp"


@checkpoint_tag("NewHead")
@dataclass(frozen=True, eq=False)
class NewHead(Wrapper, kind="new-head", holds_rows=False):
    """A network with its last linear layer replaced by one of another width."""

    layer: str
    outputs: int

    def create(self, seed: int) -> nn.Module:
        module = self.base.build(seed)
        old = module.get_submodule(self.layer)
        assert isinstance(old, nn.Linear)
        new = nn.Linear(old.in_features, self.outputs, dtype=old.weight.dtype)
        if not self.layer:
            return new
        module.set_submodule(self.layer, new)
        return module
