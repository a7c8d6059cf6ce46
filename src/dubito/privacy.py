"""Summaries that tell of several rows and of no single one, for a model's file to hold."""

import numpy as np

FEWEST_ROWS = 5
"""Whatever a default model keeps summarises at least so many."""


def outer_bounds(x: np.ndarray) -> np.ndarray:
    """(2, ...): the least and the greatest of some rows.

    Unless several rows share it, each is rounded outwards to a few hundredths of the range.
    """
    low, high = x.min(0), x.max(0)
    step = 10 ** np.round(np.log10(np.where(high > low, high - low, 30) / 30))
    rounded = np.floor(low / step) * step, np.ceil(high / step) * step
    shared = [(x == low).sum(0) >= FEWEST_ROWS, (x == high).sum(0) >= FEWEST_ROWS]
    return np.where(shared, [low, high], rounded)
