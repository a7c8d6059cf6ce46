"""Fitting one temperature to held-out rows."""

from typing import Any

import numpy as np
import scipy

from dubito.arrays import as_doubles, doubles
from dubito.uncertainty.scored import Scored

_LOG_RANGE = (-7.0, 14.0)


def best_temperature(held_out: Scored) -> Any:
    """The temperature with the lowest loss on these rows, or one for each of several targets."""
    if held_out.distribution.marginals:
        return tuple(map(best_temperature, held_out.each_target()))
    weights = as_doubles(held_out.weights)
    losses = held_out.distribution.temperature_loss(held_out.targets, float(weights.sum()))

    def loss(log_t: float) -> float:
        return float((losses(doubles(log_t)) * weights).sum())

    # A mixture's loss may have several dips, so a coarse grid finds the deepest first.
    start = min(np.arange(*_LOG_RANGE), key=loss)
    found = scipy.optimize.minimize_scalar(
        loss, bounds=(start - 1, start + 1), options={"xatol": 1e-7}
    )
    return float(np.exp(found.x))
