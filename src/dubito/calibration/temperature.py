"""Fitting one temperature to held-out rows."""

import numpy as np
from scipy.optimize import minimize_scalar

from dubito.arrays import doubles
from dubito.likelihoods.scored import Scored

_LOG_RANGE = (-7.0, 14.0)


def best_temperature(held_out: Scored) -> float:
    """The temperature with the lowest loss on these rows."""
    losses = held_out.distribution.temperature_loss(held_out.targets)

    def loss(log_t: float) -> float:
        return float(losses(doubles(log_t)).sum())

    # A mixture's loss may have several dips, so a coarse grid finds the deepest first.
    start = min(np.arange(*_LOG_RANGE), key=loss)
    found = minimize_scalar(loss, bounds=(start - 1, start + 1), options={"xatol": 1e-7})
    return float(np.exp(found.x))
