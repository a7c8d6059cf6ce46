"""Targets that are nothing like the rest, such as 999999 for "unknown"."""

import warnings

import numpy as np
import pandas as pd

from dubito.errors import listed

# How many times as far from the median as any ordinary value a wild one is.
_GAP = 10
# More rows than this are a group of their own, unless they all hold one value.
_MOST_ROWS, _MOST_SHARE = 10, 0.05
_FEWEST_ORDINARY = 10


def wild_values(y: np.ndarray) -> np.ndarray:
    """Flag a few values beyond a wide gap. A heavy tail thins out with no such gap."""
    distances = np.abs(y - np.median(y))
    order = np.argsort(-distances)
    most = min(max(int(_MOST_SHARE * len(y)), 1), len(y) - _FEWEST_ORDINARY)
    far = distances[order[: max(most, 0) + 1]]
    wild = np.zeros(len(y), bool)
    # Where all other values are equal, there is no scale to measure a gap by.
    for count in np.flatnonzero((far[:-1] > _GAP * far[1:]) & (far[1:] > 0)) + 1:
        if count <= _MOST_ROWS or len(np.unique(np.abs(y[order[:count]]))) == 1:
            wild[order[:count]] = True
    return wild


def warn_of_wild(
    y: np.ndarray, wild: np.ndarray, left_out_of: str, lines: pd.Index | None = None
) -> None:
    """Name the rows that are about to be left out, by their `lines` if they are a file's."""
    if wild.any() and y.ndim == 2:
        for column in y.astype(float).T:
            warn_of_wild(column, wild_values(column), left_out_of, lines)
    elif wild.any():
        plural = "s" if wild.sum() > 1 else ""
        where = f"row{plural} {listed(np.flatnonzero(wild))}, counting from 0"
        if lines is not None:
            where = f"{lines.name}{plural} {listed(lines[wild])}"
        warnings.warn(
            f"Wild target in {where}: "
            f"{listed(pd.unique(y[wild]))}, where all others lie between {y[~wild].min()} and "
            f"{y[~wild].max()}. That would widen every interval, so it is left out of "
            f"{left_out_of}. Correct it or, if it is real, predict the target's logarithm.",
            stacklevel=4,
        )
