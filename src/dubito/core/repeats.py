"""Rows that are copies of one another, as oversampling makes them."""

import torch
from torch import Tensor

from dubito.core.seeds import generator

# A network's features for one input differ by about this share from batch to batch, at most.
_TOLERANCE = 1e-4


def distinct(
    x: Tensor, y: Tensor | None = None, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The first position of each distinct row of (rows, features), and how often it occurs.

    Rows with unlike targets `y` are distinct. With `weights`, those are added up instead.
    """
    first, places = copies_among(x, y)
    return first, places.bincount(weights)


def copies_among(x: Tensor, y: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The same positions, and each row's place among them."""
    y = torch.zeros(len(x)) if y is None else y
    # Copies lie side by side along any direction.
    direction = torch.randn(x.shape[1], generator=generator(0, "repeats"), dtype=x.dtype)
    order = (x @ direction).argsort(stable=True)
    order = order[y[order].argsort(stable=True)]
    pairs = zip(order[:-1].split(4096), order[1:].split(4096), strict=True)
    new = [
        ((x[a] - x[b]).norm(dim=1) > _TOLERANCE * x[a].norm(dim=1)) | (y[a] != y[b])
        for a, b in pairs
    ]
    group = torch.cat([torch.zeros(1, dtype=torch.bool), *new]).cumsum(0)
    first = torch.full([int(group[-1]) + 1], len(x)).scatter_reduce(0, group, order, "amin")
    return first[group][order.argsort()].unique(return_inverse=True)
