"""The matrix products of a stacked linear layer."""

from collections.abc import Callable

import torch
from torch import Tensor


def batched_linear(
    shape: tuple[int, ...], outputs: int, dtype: torch.dtype, device: torch.device
) -> Callable[..., Tensor]:
    return _batched


def _batched(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if bias is None:
        return torch.bmm(x, weight.mT)
    return torch.baddbmm(bias.unsqueeze(1), x, weight.mT)
