"""How much evidence weighted or grouped rows hold."""

import numpy as np


def effective_count(weights: np.ndarray, groups: np.ndarray) -> float:
    """How many equal groups would give as steady a mean (Kish 1965)."""
    sums = np.bincount(groups, weights)
    return float(sums.sum() ** 2 / (sums**2).sum())
