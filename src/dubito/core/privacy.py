"""Summaries that tell of several rows and of no single one, for a model's file to hold."""

import numpy as np
import torch
from torch import Tensor

from dubito.core.repeats import copies_among
from dubito.storage.records import FEWEST_ROWS

_CANDIDATES, _ROWS_AT_ONCE = 3 * FEWEST_ROWS, 1024


def cells_of(points: Tensor, strata: Tensor | None = None) -> Tensor:
    """(rows,): a number for each of (rows, features), shared by at least `FEWEST_ROWS` near ones.

    This is microaggregation (Domingo-Ferrer and Mateo-Sanz 2002). No row is in two cells, since
    means that overlap could be solved for the rows. Copies count once, or a cell might be one row.
    A cell keeps within one of the `strata`, such as a class, wherever that has enough rows.
    """
    points = points.detach().float()
    first, places = copies_among(points)
    points, cells = points[first] - points.mean(0), np.full(len(first), -1)
    own = np.zeros(len(first)) if strata is None else strata[first].numpy()
    for stratum in np.unique(own):
        _fill(cells, points, np.flatnonzero(own == stratum))
    _fill(cells, points, np.arange(len(cells)))
    return torch.from_numpy(np.unique(cells, return_inverse=True)[1])[places]


def _fill(cells: np.ndarray, points: Tensor, among: np.ndarray) -> None:
    """Put those rows in new cells, and the last few in the nearest. Too few may stay in none."""
    free, candidates = among[cells[among] < 0], _CANDIDATES
    while len(free) >= FEWEST_ROWS:
        nearest, distances = _nearest(points[free], points[free], min(candidates, len(free)))
        # The tightest first. A row whose neighbours are taken waits for a round that looks further.
        for near in free[nearest[distances[:, FEWEST_ROWS - 1].argsort(kind="stable")]]:
            if cells[near[0]] < 0 and len(near := near[cells[near] < 0]) >= FEWEST_ROWS:
                cells[near[:FEWEST_ROWS]] = near[0]
        free, candidates = free[cells[free] < 0], 2 * candidates
    placed = among[cells[among] >= 0]
    if len(free) and len(placed):
        cells[free] = cells[placed[_nearest(points[free], points[placed], 1)[0][:, 0]]]


def means_in(cells: Tensor, values: Tensor) -> Tensor:
    """(cells, features), from (rows, features)."""
    sizes = cells.bincount()
    sums = values.new_zeros(len(sizes), values.shape[1]).index_add_(0, cells, values)
    return sums / sizes[:, None]


def centres_of(points: Tensor, strata: Tensor | None = None) -> Tensor:
    """The means of `cells_of` these."""
    return means_in(cells_of(points, strata), points)


def quantiles(rising: np.ndarray, parts: int) -> np.ndarray:
    """(parts + 1,): where some sorted values begin, end, and divide into so many equal parts.

    Each is a value that several rows share, or else the mean of those around it.
    """
    ranks = np.arange(parts + 1) * (len(rising) - 1) // parts
    exact, size = rising[ranks], min(FEWEST_ROWS, len(rising))
    shared = rising.searchsorted(exact, "right") - rising.searchsorted(exact) >= FEWEST_ROWS
    windows = (ranks - size // 2).clip(0, len(rising) - size)[:, None] + np.arange(size)
    return np.sort(np.where(shared, exact, (rising[windows] / size).sum(1)))


def outer_bounds(x: np.ndarray) -> np.ndarray:
    """(2, ...): the least and the greatest of some rows.

    Unless several rows share it, each is rounded outwards, in steps of about a 30th of the range.
    """
    low, high = x.min(0), x.max(0)
    places = -np.round(np.log10(np.where(high > low, high / 30 - low / 30, 1))).clip(-300, 300)
    # Whole powers of ten are exact, where their reciprocals are not.
    up, down = 10 ** places.clip(0), 10 ** (-places).clip(0)
    outer = np.floor(low * up / down) * down / up, np.ceil(high * up / down) * down / up
    shared = [(x == low).sum(0) >= FEWEST_ROWS, (x == high).sum(0) >= FEWEST_ROWS]
    return np.where(shared, [low, high], [np.minimum(outer[0], low), np.maximum(outer[1], high)])


def _nearest(points: Tensor, among: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
    """(rows, count) twice: positions and distances, the nearest first."""
    each = [torch.cdist(x, among).topk(count, largest=False) for x in points.split(_ROWS_AT_ONCE)]
    distances, positions = (torch.cat(parts).numpy() for parts in zip(*each, strict=True))
    return positions, distances
