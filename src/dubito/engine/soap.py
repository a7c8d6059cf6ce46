"""SOAP: Adam along the principal axes of each matrix's gradients (Vyas et al. 2024).

On targets without noise, such as a teacher's, it gets closer than Adam in half of the steps.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_BETAS, _MEMORY, _EPSILON = (0.9, 0.97), 0.9, 1e-10
# The axes follow every other gradient. They are found anew at these steps, then at this interval.
_EARLY, _INTERVAL = (1, 3, 7), 20
# Finding the axes of a side takes time in the cube of its length.
_LONGEST_SIDE = 300


class Soap:
    """For the tensors of one member. No checkpoint holds its state."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors, self.steps = list(tensors), 0
        # One row each, so that Adam's arithmetic takes a few calls for all of the tensors.
        self.state = self.tensors[0].new_zeros(4, sum(each.numel() for each in self.tensors))
        parts = self.state.split([each.numel() for each in self.tensors], 1)
        self.each = [_Axes(*part.view(4, *t.shape)) for part, t in zip(parts, tensors, strict=True)]

    def update(self, backward: Callable[[], Tensor], lr: float | Tensor | None) -> None:
        """Take gradients by `backward` and apply them."""
        backward()
        self._step(float(lr or 0))

    @torch.no_grad()
    def _step(self, lr: float) -> None:
        self.steps += 1
        renew = self.steps in _EARLY or self.steps % _INTERVAL == 0
        for tensor, axes in zip(self.tensors, self.each, strict=True):
            assert tensor.grad is not None
            axes.take(tensor.grad, self.steps % 2 == 0, renew)
            tensor.grad = None
        gradient, mean, square, step = self.state
        mean.lerp_(gradient, 1 - _BETAS[0])
        square.mul_(_BETAS[1]).addcmul_(gradient, gradient, value=1 - _BETAS[1])
        torch.mul(mean, (square + _EPSILON**2).rsqrt_(), out=step)
        unbiased = math.sqrt(1 - _BETAS[1] ** self.steps) / (1 - _BETAS[0] ** self.steps)
        for tensor, axes in zip(self.tensors, self.each, strict=True):
            tensor.add_(axes.turned_back(axes.step), alpha=-lr * unbiased)


class _Axes:
    """One tensor's share of Adam's state, which is held along these axes."""

    def __init__(self, gradient: Tensor, mean: Tensor, square: Tensor, step: Tensor) -> None:
        self.gradient, self.mean, self.square, self.step = gradient, mean, square, step
        sides = enumerate(gradient.shape) if gradient.ndim == 2 else ()
        self.moments = {side: gradient.new_zeros(n, n) for side, n in sides if n <= _LONGEST_SIDE}
        self.axes: dict[int, Tensor] = {}

    def take(self, gradient: Tensor, watch: bool, renew: bool) -> None:
        for side, moment in self.moments.items() if renew or watch else ():
            along = gradient.T if side else gradient
            moment.addmm_(along, along.T, beta=_MEMORY)
        if renew and self.moments:
            mean = self.turned_back(self.mean).clone()
            self.axes = {side: self._renewed(side) for side in self.moments}
            self.mean.copy_(self.turned(mean))
        self.gradient.copy_(self.turned(gradient))

    def turned(self, matrix: Tensor) -> Tensor:
        for side, axes in self.axes.items():
            matrix = matrix @ axes if side else axes.T @ matrix
        return matrix

    def turned_back(self, matrix: Tensor) -> Tensor:
        for side, axes in self.axes.items():
            matrix = matrix @ axes.T if side else axes @ matrix
        return matrix

    def _renewed(self, side: int) -> Tensor:
        """By one step of power iteration, after the first time. The longest come first."""
        moment = self.moments[side]
        if side not in self.axes:
            return torch.linalg.eigh(moment.double()).eigenvectors.flip(1).to(moment.dtype)
        stretched = moment @ self.axes[side]
        order = (stretched * self.axes[side]).sum(0).argsort(descending=True)
        self.square.copy_(self.square.index_select(side, order))
        return torch.linalg.qr(stretched[:, order]).Q
