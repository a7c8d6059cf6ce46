"""One image's or one sentence's predictions, and samples of many to calibrate and score on.

A map stays on the network's grid, which may be far coarser than its image. Its positions at the
image's own size are worked out some at a time, so that memory does not grow with that size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import to_numpy
from dubito.errors import DubitoError
from dubito.uncertainty.distribution import Distribution, join_rows
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.scored import Scored

Size = tuple[int, ...]

FOR_CALIBRATION, FOR_SCORES = 40_000, 400_000
"""About how many positions a sample has at most. A model's file holds a score for each."""

_VALUES_AT_ONCE, _VALUES_IN_A_SAMPLE = 2**19, 2**24
# Of each class in each row, however many rows there are. Entities are seldom longer.
_FEWEST = 4


@dataclass(frozen=True, eq=False)
class Map:
    on_grid: Distribution
    size: Size
    """The row's own: (height, width), or (words,)."""

    def at(self, places: Tensor) -> Distribution:
        """For these positions of the row, counted in reading order."""
        if len(self.size) == 1 or self.size == self.on_grid.grid:
            return self.on_grid[places]
        return interpolated(self.on_grid, self.size, places.numpy())

    def parts(self) -> Iterator[tuple[Tensor, Distribution]]:
        """Every position in turn, with the places of each part."""
        values = max(tensor[:, :1].numel() for tensor in self.on_grid.tensors().values())
        for places in torch.arange(math.prod(self.size)).split(max(_VALUES_AT_ONCE // values, 1)):
            yield places, self.at(places)

    def arrays(self, compute: Callable[[Distribution], dict[str, Any]]) -> dict[str, np.ndarray]:
        """What a function gives for each position, as arrays of (*size, ...)."""
        each = [compute(part) for _, part in self.parts()]
        whole = {n: np.concatenate([to_numpy(part[n], n) for part in each]) for n in each[0]}
        return {name: each.reshape(*self.size, *each.shape[1:]) for name, each in whole.items()}


def maps_in(predicted: Distribution, sizes: Sequence[Size | None]) -> list[Map]:
    """One for each of a batch's rows. A size of None is the grid's."""
    assert predicted.grid is not None
    grid = tuple(map(int, predicted.grid))
    count = math.prod(grid)
    return [
        Map(predicted[row * count : (row + 1) * count], grid if size is None else size)
        for row, size in enumerate(sizes)
    ]


def interpolated(predicted: Distribution, size: Size, places: np.ndarray) -> Distribution:
    """Bilinearly, for those places in each image at that size. Export traces this."""
    assert predicted.grid is not None
    height, width = map(int, predicted.grid)
    down = _neighbours(places // size[1], size[0], height)
    across = _neighbours(places % size[1], size[1], width)
    corners = [(row * width + column, a * b) for row, a in down for column, b in across]

    def mixed(values: Tensor) -> Tensor:
        rest = [*map(int, values.shape[2:])]
        images = values.reshape(int(values.shape[0]), -1, height * width, *rest)
        terms = [
            images.index_select(2, torch.from_numpy(index))
            * torch.from_numpy(share.reshape(-1, *[1] * len(rest)))
            for index, share in corners
        ]
        return sum(terms[1:], terms[0]).flatten(1, 2)

    return predicted.map(mixed).normalised()


def _neighbours(places: np.ndarray, size: int, grid: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Along one axis: the cells of the grid on either side of each place, with their shares."""
    exact = ((places + 0.5) * grid / size - 0.5).clip(0, grid - 1)
    before = exact.astype(np.int64)
    return [(before, 1 - (exact - before)), (np.minimum(before + 1, grid - 1), exact - before)]


def check_sizes(row: int, own: Size, targets: Sequence[int], name: str | None = None) -> None:
    """Refuse targets that are not of their row's size."""
    if tuple(targets) == own:
        return
    where = name or f"Row {row}, counting from 0,"
    if len(own) == len(targets) == 2:
        raise DubitoError(
            f"{where} is {own[1]}×{own[0]} pixels, and its mask is {targets[1]}×{targets[0]}. "
            "Give each image a mask of its own size."
        )
    raise DubitoError(
        f"{where} has {'×'.join(map(str, own))} positions and {'×'.join(map(str, targets))} "
        "targets. Give one target for each word or pixel."
    )


def sampled(
    pairs: Iterable[tuple[Map, Tensor]],
    likelihood: Dense,
    rows: int,
    weight: np.ndarray | None = None,
    group: np.ndarray | None = None,
    most: int = FOR_CALIBRATION,
) -> Scored:
    """Some positions of so many rows' maps and encoded targets, weighted to stand for them all.

    Each class of each row gets as many, so a rare class has evidence too. The positions of a row
    are not independent, so they are one group, unless the rows have groups of their own.
    """
    rng, classes = np.random.default_rng(0), max(len(likelihood.labels), 1)
    predicted, y, weights, origins = [], [], [], []
    for row, (own, targets) in enumerate(pairs):
        check_sizes(row, own.size, targets.shape)
        affordable = min(most, _VALUES_IN_A_SAMPLE // (own.on_grid.members * likelihood.width))
        each = max(affordable // (rows * classes), _FEWEST)
        places, stand_for = _drawn(targets.flatten(), likelihood, each, rng)
        if len(places) and (weight is None or weight[row]):
            predicted.append(own.at(places))
            y.append(targets.flatten()[places])
            weights.append(stand_for * (1 if weight is None else weight[row]))
            origins.append(np.full(len(places), row))
    if not y:
        raise DubitoError("Every target of these rows is ignored. Give rows that have some.")
    origin, shares = np.concatenate(origins), np.concatenate(weights)
    return Scored(
        join_rows(predicted),
        likelihood.decode(torch.cat(y)),
        shares / shares.mean(),
        origin if group is None else group[origin],
        origin=origin,
    )


def _drawn(
    y: Tensor, likelihood: Dense, each: int, rng: np.random.Generator
) -> tuple[Tensor, np.ndarray]:
    """Up to so many places of each class, and how many positions each stands for."""
    counted = likelihood.counted(y).numpy()
    strata = y.numpy() if len(likelihood.labels) else np.zeros(len(y), np.int8)
    places, stand_for = [np.zeros(0, np.int64)], [np.zeros(0)]
    for stratum in np.unique(strata[counted]):
        own = np.flatnonzero(counted & (strata == stratum))
        places.append(own if len(own) <= each else rng.choice(own, each, replace=False))
        stand_for.append(np.full(len(places[-1]), len(own) / len(places[-1])))
    return torch.from_numpy(np.concatenate(places)), np.concatenate(stand_for)
