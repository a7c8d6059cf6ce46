"""The matrix products of a stacked linear layer, each through the quickest route for its size."""

from typing import Any

import torch
from torch import Tensor

from dubito.engine.stacking import amd

# Below this many inputs, the Python of a custom backward costs more than its layouts save.
_FEW_INPUTS = 64
# With so few outputs, a product fills the processor's vectors only along the rows.
_FEW_OUTPUTS = 4
# Multiplications in one member's product, from which oneDNN's set-up pays for itself.
_LARGE_PRODUCT = 2**19


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """(members, rows, inputs) through weights (members, outputs, inputs)."""
    if (
        weight.shape[1] <= _FEW_OUTPUTS
        and x.is_cpu
        and bias is not None
        and not torch.is_grad_enabled()
    ):
        return torch.baddbmm(bias.unsqueeze(2), weight, x.mT).mT.contiguous()
    if x.shape[2] >= _FEW_INPUTS and x.is_cpu and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(x, weight, bias)
    return _batched(x, weight, bias)


class _Linear(torch.autograd.Function):
    """Gives the weights' gradient in their own layout; autograd's is transposed, then copied."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad, needs = ctx.saved_tensors, grads[0].contiguous(), ctx.needs_input_grad
        return (
            _product(grad, weight.mT) if needs[0] else None,
            _product(grad.mT, x.mT) if needs[1] else None,
            grad.sum(1) if needs[2] else None,
        )


def _batched(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return torch.bmm(x, weight.mT)
    return torch.baddbmm(bias.unsqueeze(1), x, weight.mT)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.shape[1] * x.shape[2] * weight.shape[1] >= _LARGE_PRODUCT and amd.onednn_is_exact():
        with amd.through_onednn():
            return _batched(x, weight, bias)
    return _batched(x, weight, bias)
