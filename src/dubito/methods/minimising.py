"""Fitting a few numbers by SciPy's L-BFGS-B, with gradients from torch."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy
import torch
from torch import Tensor


def minimise(
    loss: Callable[[Tensor], Tensor],
    start: np.ndarray,
    bounds: Sequence[tuple[float | None, float | None]] | None = None,
    **options: float,
) -> np.ndarray:
    """Where the loss is lowest. `options` are SciPy's, such as `maxiter`."""

    @torch.inference_mode(False)
    @torch.enable_grad()
    def with_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        free = torch.tensor(values, requires_grad=True)
        total = loss(free)
        return total.item(), torch.autograd.grad(total, free)[0].numpy()

    return scipy.optimize.minimize(
        with_gradient, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options
    ).x
