"""For methods that move the inputs: their range, and gradients with respect to them."""

from dataclasses import replace

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.data.transforms.augment import Compose
from dubito.errors import DubitoError
from dubito.nets.anatomy import trial_module
from dubito.storage.identity import checkpoint_tag


def input_range(rows: Rows) -> tuple[Tensor, Tensor]:
    """Each input's least and greatest value; one pair for all if the rows vary in shape."""
    ends = [x.aminmax(dim=0) for x, _ in rows.chunks(4096)]
    if len({low.shape for low, _ in ends}) > 1:
        return min(low.min() for low, _ in ends), max(high.max() for _, high in ends)
    lows, highs = map(torch.stack, zip(*ends, strict=True))
    return lows.amin(0), highs.amax(0)


def with_input_gradients(plan: Plan, data: Data, who: str) -> Plan:
    """The plan whose `Step.x` takes gradients, or an error if the network has none to give."""
    sample = data.train.head(2)
    if data.inputs.is_continuous:
        sample = sample.clone().requires_grad_()
        with trial_module(plan.architecture, sample) as module:
            outputs = plan.likelihood.read(module(sample.clone()))
            if outputs.requires_grad:
                outputs.sum().backward()
    if not data.inputs.is_continuous or sample.grad is None:
        raise DubitoError(
            f"{who} needs the gradient with respect to the inputs, and this network gives none: "
            "its inputs are indices, or it detaches them. Use another method."
        )
    return replace(plan, augment=Compose((plan.augment, _require_grad)))


@checkpoint_tag("_tracked")
def _require_grad(x: Tensor, generator: torch.Generator) -> Tensor:
    return x.detach().requires_grad_()
