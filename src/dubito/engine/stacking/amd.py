"""Ways around MKL, which torch uses for products and tanh, and which is slow on AMD processors."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dubito.process import taking_turns


@cache
def mkl_is_slow() -> bool:
    """Whether this is an AMD processor with AVX-512, which MKL leaves unused."""
    info = Path("/proc/cpuinfo")
    return (
        torch.backends.mkl.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and info.exists()
        and "AuthenticAMD" in info.read_text()
    )


@contextmanager
def through_onednn() -> Iterator[None]:
    """torch hands float32 products to oneDNN only when it is allowed to round to bfloat16."""
    onednn: Any = torch.backends.mkldnn
    setting = onednn.matmul
    with taking_turns():
        if setting.fp32_precision != "none":
            yield
            return
        setting.fp32_precision = "bf16"
        try:
            yield
        finally:
            setting.fp32_precision = "none"


@cache
def onednn_is_exact() -> bool:
    """Whether `through_onednn` is worth it and loses nothing.

    oneDNN takes up the permission to round only on matrix units, which these processors lack.
    The test makes sure of that: 1 + 2⁻²⁰ survives in float32 alone.
    """
    if not mkl_is_slow():
        return False
    x = torch.full((2, 128, 128), 1 + 2**-20, dtype=torch.float32)
    with through_onednn():
        return torch.bmm(x, torch.eye(128, dtype=x.dtype).repeat(2, 1, 1)).equal(x)


class Tanh(torch.autograd.Function):
    """In-place tanh as 2·sigmoid(2x) − 1: a quarter of the time, and within 2e-7."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        # Under mixed precision the subtraction would cost too many digits.
        x = x.mul_(2).sigmoid_().mul_(2).sub_(1) if x.dtype == torch.float32 else x.tanh_()
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(grads[0], *ctx.saved_tensors)
