"""Rows like those that a table will meet, for a teacher to answer and a student to learn from.

Most cross a training row with a near one (after Buciluă, Caruana and Niculescu-Mizil 2006). Some
are far from all, so that the student learns the teacher's doubt there too.
"""

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from dubito.core.rows import TensorRows
from dubito.data.transforms.stand_ins.tables import spread_of_numbers

# A row's neighbours are sought among so many, which keeps the work in proportion to the rows.
_BLOCK, _NEIGHBOURS, _COUNTED = 1200, 8, 10_000
# The shares of the rows that stay as they are, that take one column of any other row, that take
# many, that lack some columns, and that leave the training range.
_UNCHANGED, _SWAPPED, _SCRAMBLED, _BLANKED, _PUSHED = 0.2, 0.2, 0.04, 0.07, 0.04
# Later rows reach a model with the newest time that it knows, whatever their season.
_LATER = 0.4
_FARTHEST = 4.0
"""In standard deviations."""


def made_up_rows(rows: TensorRows, count: int, ordinary: int, rng: Generator) -> Tensor:
    """(count, features), of which the first few are `ordinary`: crossed, and nothing else.

    The features of one column, such as a category's, move together.
    """
    chosen = torch.randperm(len(rows), generator=rng)[:count]
    x, groups = rows.x[chosen], chosen if rows.info.group is None else rows.info.group[chosen]
    widths = torch.tensor(rows.spec.widths or [1] * x.shape[1])
    owners = torch.repeat_interleave(widths)

    def uniform(columns: int = 1) -> Tensor:
        return torch.rand(count, columns, generator=rng, dtype=x.dtype)

    def any_of(choices: int) -> Tensor:
        return torch.randint(choices, (count,), generator=rng)

    def some_rows(share: float) -> Tensor:
        return (uniform() < share) & (torch.arange(count) >= ordinary)[:, None]

    def some_columns(share_of_rows: float, most: float) -> Tensor:
        """Flags for one column, and for up to that share of the others."""
        chosen = uniform(len(widths)) < most * uniform()
        chosen |= F.one_hot(any_of(len(widths)), len(widths)).bool()
        return (chosen & some_rows(share_of_rows))[:, owners]

    nearest, sources = _nearest(x, groups), torch.arange(count) % len(x)
    own, near = x[sources], x[nearest[sources, any_of(nearest.shape[1])]]
    found = near.where((uniform(len(widths)) < uniform())[:, owners], own)
    # A new row has a new value where the training groups seldom share one.
    between = own.lerp(near, 1.4 * uniform(x.shape[1]) - 0.2)
    found = between.where(uniform(x.shape[1]) < 3 * _share_alone(x, groups), found)
    if (time := rows.spec.time_feature) is not None:
        found[:, time] = found[:, time].masked_fill(uniform()[:, 0] < _LATER, rows.x[:, time].max())
    swapped = some_columns(_SWAPPED, 0) | some_columns(_SCRAMBLED, 0.6)
    found = x[any_of(len(x))].where(swapped, found)
    found = found.masked_fill(some_columns(_BLANKED, 1.1), 0)
    outwards = (found - x.mean(0)).sign() * _FARTHEST * uniform(x.shape[1]) * spread_of_numbers(x)
    found = found + outwards * some_columns(_PUSHED, 0.5)
    return own.where(some_rows(_UNCHANGED), found)


def _nearest(x: Tensor, groups: Tensor) -> Tensor:
    """(rows, neighbours), as positions. They are of other groups, as a new row would be."""
    blocks, found = torch.arange(len(x)).tensor_split(-(-len(x) // _BLOCK)), []
    count = min(max(_NEIGHBOURS // len(blocks), 3), len(x) - 1)
    for block in blocks:
        distances = torch.cdist(x[block], x[block])
        distances.masked_fill_(groups[block, None] == groups[block], torch.inf)
        found.append(block[distances.topk(count, largest=False).indices])
    return torch.cat(found)


def _share_alone(x: Tensor, groups: Tensor) -> Tensor:
    """(features,): how many of the rows have a value that no other group has."""
    values, order = x[:_COUNTED].T.sort()
    runs = F.pad(values.diff() != 0, (1, 0)).cumsum(1)
    first, last = (
        torch.zeros_like(runs).scatter_reduce(1, runs, groups[order], end, include_self=False)
        for end in ("amin", "amax")
    )
    return (first == last).gather(1, runs).float().mean(1)
