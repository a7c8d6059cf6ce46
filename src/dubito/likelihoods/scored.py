"""Predictions together with the truth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from torch import Tensor

from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.prediction import Prediction, in_parts


class Scored(NamedTuple):
    """A distribution, with the true targets in the user's labels or units."""

    distribution: Distribution
    y: np.ndarray

    @property
    def targets(self) -> Tensor:
        return self.distribution.targets(self.y)

    @property
    def prediction(self) -> Prediction:
        return self.distribution.to_prediction()

    def log_prob(self) -> np.ndarray:
        """(rows,)."""
        return in_parts(self.distribution, lambda part, y: part.log_prob(y), self.y)

    def errors(self) -> np.ndarray:
        """(rows,)."""
        return in_parts(self.distribution, lambda part, y: part.errors(y), self.y)
