"""How much evidence weighted or grouped rows hold."""

import numpy as np

from dubito.uncertainty.scored import Scored

# A guess: the rows of one group say about as much as this many independent ones.
_ROWS_A_GROUP = 3


def effective_count(weights: np.ndarray, groups: np.ndarray) -> float:
    """How many equal groups would give as steady a mean (Kish 1965)."""
    sums = np.bincount(groups, weights)
    return float(sums.sum() ** 2 / (sums**2).sum())


def evidence(tested: Scored) -> np.ndarray:
    """How much each row counts against a prior. A group's rows repeat each other."""
    rows = len(tested.y)
    if tested.group is not None:
        rows = min(rows, _ROWS_A_GROUP * len(np.unique(tested.group)))
    return tested.weights * (rows / tested.weights.sum())
