"""Targets that are nothing like the rest, such as 999999 for "unknown"."""

import math
import re
import warnings

import numpy as np
import pandas as pd

from dubito.errors import listed

# How many times as far from the median as any ordinary value a wild one is.
_GAP = 10
# More rows than this are a group of their own, unless they all hold one value.
_MOST_ROWS, _MOST_SHARE = 10, 0.05
_FEWEST_ORDINARY = 10
# Codes for "unknown" are made of nines, or are the largest that their type can hold.
_CODE, _HUGE = re.compile(r"9{2,}[7-9]?(\.9+)?|8{3,}|7{3,}"), 1e15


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


def stray_values(y: np.ndarray, wild: np.ndarray) -> np.ndarray:
    """The `wild` values, less those that many rows share, as they do a fixed payout.

    A code for "unknown", such as 99999, is stray however many rows have it.
    """
    counts = pd.Series(y).groupby(y).transform("size").to_numpy()
    return wild & ((counts <= _MOST_ROWS) | are_codes(y))


def are_codes(y: np.ndarray) -> np.ndarray:
    """Flags the values that look like a code for "unknown"."""
    sizes = pd.Series(np.abs(y))
    codes = [
        size
        for size in sizes[wild_values(y)].unique()
        if _CODE.fullmatch(f"{size:.10g}") or math.log2(size + 1) % 1 == 0 or size >= _HUGE
    ]
    return sizes.isin(codes).to_numpy()


def warn_of_wild(
    y: np.ndarray, wild: np.ndarray, left_out_of: str, lines: pd.Index | None = None
) -> None:
    """Name the rows that are about to be left out, by their `lines` if they are a file's."""
    if wild.any() and y.ndim == 2:
        for column in y.astype(float).T:
            warn_of_wild(column, wild & wild_values(column), left_out_of, lines)
    elif wild.any():
        plural = "s" if wild.sum() > 1 else ""
        where = f"row{plural} {listed(np.flatnonzero(wild))}, counting from 0"
        if lines is not None:
            where = f"{lines.name}{plural} {listed(lines[wild])}"
        warnings.warn(
            f"Wild target in {where}: "
            f"{listed(pd.unique(y[wild]))}, where all others lie between {y[~wild].min()} and "
            f"{y[~wild].max()}. The inputs do not explain that, and it would widen every "
            f"interval, so it is left out of {left_out_of}. Correct it or, if it is real, fit with "
            "a likelihood for amounts, 'positive' or 'count', and include such rows.",
            stacklevel=4,
        )
