"""The temperature of each row, from its distance to the training rows."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.exporting.members import Members
from dubito.methods.shift.distance_temperature import (
    MAX_LOG_TEMPERATURE,
    DistanceTemperature,
    _hinges,
)
from dubito.methods.shift.novelty import _pooled


def temperatures(growth: DistanceTemperature) -> Callable[[Tensor], Tensor]:
    """As calling `growth`."""
    novelty = growth.novelty
    members = Members(novelty.network) if novelty.network and novelty.layers else None

    def views(x: Tensor) -> list[Tensor]:
        if x.ndim == 2 and x.is_floating_point():
            return [x.double()]
        own = [x] if x.ndim == 4 and x.is_floating_point() else []
        hidden = [given for given, _ in members.watched(novelty.layers, x)] if members else []
        return [_on_grid(view.float()) for view in own + hidden]

    def run(x: Tensor) -> Tensor:
        logs = torch.tensor([growth.level], dtype=torch.float64)
        # Without a slope the distances change nothing, and the rows need not be stored.
        if growth.slopes.any():
            each = [bank.signals(view) for bank, view in zip(novelty.banks, views(x), strict=True)]
            signals = (torch.cat(each, 1).double() - novelty.centre) / novelty.scale
            logs = logs + (_hinges(signals, growth.knots) * growth.slopes).sum(1)
        return logs.clamp(max=MAX_LOG_TEMPERATURE).exp()

    return run


def _on_grid(x: Tensor) -> Tensor:
    """As `_pooled`. ONNX has no adaptive pooling, but along each axis that is a matrix."""
    for matrix in _averages(tuple(map(int, x.shape[1:]))):
        x = x.permute(0, 1, *range(3, x.ndim), 2) @ matrix
    return x.flatten(1)


@cache
def _averages(shape: tuple[int, ...]) -> list[Tensor]:
    """Cached by the run before the trace, which then takes them for constants."""
    channels, *sides = shape
    cells = _pooled(torch.zeros(1, *shape)).shape[1] // channels
    return [F.adaptive_avg_pool1d(torch.eye(n), round(cells ** (1 / len(sides)))) for n in sides]
