"""The directions in which a model's loss rises, for shifts that are aimed at it."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.core.fitted import Fitted
from dubito.data.tables.frame import Frame
from dubito.engine.devices import resolve_device, without_cudnn
from dubito.errors import DubitoError
from dubito.model.model import Model

# Room for the activations that every pass keeps until the gradient is taken.
_CPU_BYTES, _GPU_BYTES = 2**27, 2**30


def loss_signs(model: Model, x: Any, y: np.ndarray) -> np.ndarray:
    """Shaped as x: the sign of each row's loss gradient, through the whole mixture.

    Encoding only ever scales an input by a positive number, which leaves the sign as it is.
    """
    device = resolve_device(model.device)
    if model.inputs.backbones:
        raise DubitoError(
            "fgsm has no gradient through a backbone. Fit with none, or leave it out."
        )
    if isinstance(model.inputs, Frame) or not isinstance(x, np.ndarray):
        raise DubitoError("fgsm cannot move a DataFrame's columns. Use arrays of numbers.")
    signs = np.empty(x.shape, np.int8)

    def fill(start: int, rows: int) -> None:
        part = slice(start, start + rows)
        inputs = model.inputs.encode(x[part], start).to(device, copy=True)
        gradients = _gradient(model.fitted, inputs, y[part])
        signs[part] = gradients.sign().nan_to_num().cpu().numpy().reshape(signs[part].shape)

    # Images seldom meet a recurrent layer, and convolutions are slow without cuDNN.
    cudnn = nullcontext() if x.ndim == 4 else without_cudnn(device)
    with torch.inference_mode(False), torch.enable_grad(), cudnn:
        room = _CPU_BYTES if device.type == "cpu" else _GPU_BYTES
        rows = min(max(2 * room // _bytes_kept(lambda: fill(0, 2)), 2), 1024)
        for start in range(2, len(x), rows):
            fill(start, rows)
    return signs


def _bytes_kept(run: Callable[[], None]) -> int:
    """About how many bytes of activations a call keeps for its backward pass."""
    sizes = [1]

    def keep(tensor: Tensor) -> Tensor:
        sizes.append(tensor.nbytes * tensor.requires_grad)
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        run()
    return sum(sizes)


def _gradient(fitted: Fitted, x: Tensor, y: np.ndarray) -> Tensor:
    if x.is_floating_point():
        predicted = fitted(x.requires_grad_())
        error = predicted.attack_loss(predicted.targets(y)).sum()
        if error.requires_grad:
            error.backward(inputs=[x])
    if x.grad is None:
        raise DubitoError(
            "fgsm needs the gradient with respect to the inputs, and this network gives none: "
            "its inputs are indices, or it detaches them. Leave fgsm out."
        )
    return x.grad
