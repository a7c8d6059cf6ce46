"""Predictions together with the truth."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.prediction import Prediction, in_parts

if TYPE_CHECKING:
    from dubito.core.rows import Rows


class Scored(NamedTuple):
    """A distribution, with the true targets in the user's labels or units."""

    distribution: Distribution
    y: np.ndarray
    weight: np.ndarray | None = None
    """How many rows each counts for."""
    group: np.ndarray | None = None
    rows: Rows | None = None
    """The encoded inputs, where they are at hand."""

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weight is None else self.weight

    def each_target(self) -> tuple[Scored, ...]:
        """Itself, or one for each of several targets."""
        marginals = enumerate(self.distribution.marginals)
        return tuple(self._replace(distribution=d, y=self.y[:, k]) for k, d in marginals) or (self,)

    def take(self, rows: np.ndarray) -> Scored:
        """The rows that this index or mask picks, without their inputs."""
        known = (None if each is None else each[rows] for each in (self.weight, self.group))
        return Scored(self.distribution[torch.from_numpy(rows)], self.y[rows], *known)

    @property
    def targets(self) -> Tensor:
        return self.distribution.targets(self.y)

    @property
    def prediction(self) -> Prediction:
        return self.distribution.to_prediction()

    def log_prob(self) -> np.ndarray:
        """(rows,)."""
        return in_parts(self.distribution, lambda part, y: part.log_prob(y), self.y)

    def expected_errors(self) -> np.ndarray:
        """(rows,)."""
        return in_parts(self.distribution, lambda part: part.expected_errors())

    def errors(self) -> np.ndarray:
        """(rows,)."""
        return in_parts(self.distribution, lambda part, y: part.errors(y), self.y)
