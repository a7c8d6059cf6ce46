"""Predictions together with the truth."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.uncertainty.distribution import Distribution, in_parts
from dubito.uncertainty.prediction import Prediction, prediction_of


class Scored(NamedTuple):
    """A distribution, with the true targets in the user's labels or units."""

    distribution: Distribution
    y: np.ndarray
    weight: np.ndarray | None = None
    """How many rows each counts for."""
    group: np.ndarray | None = None
    rows: Any = None
    """The encoded inputs, where they are at hand. They are only carried along here."""
    again: Callable[[Tensor, Tensor], Distribution] | None = None
    """Predicts the rows at some positions from other inputs, by the members that did so before."""
    origin: np.ndarray | None = None
    """Where the rows are pixels or words: a number for the image or the text that each is from."""

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weight is None else self.weight

    def each_target(self) -> tuple[Scored, ...]:
        """Itself, or one for each of several targets."""
        found = []
        for place, own in enumerate(self.distribution.marginals):
            again = self.again and partial(_marginal, self.again, place)
            found.append(self._replace(distribution=own, y=self.y[:, place], again=again))
        return tuple(found) or (self,)

    def tempered(self, temperature: Any) -> Scored:
        again = self.again and partial(_tempered, self.again, temperature)
        return self._replace(distribution=self.distribution.tempered(temperature), again=again)

    def take(self, rows: np.ndarray) -> Scored:
        """The rows that this index or mask picks, without their inputs."""
        known = (None if each is None else each[rows] for each in (self.weight, self.group))
        found = Scored(self.distribution[torch.from_numpy(rows)], self.y[rows], *known)
        return found if self.origin is None else found._replace(origin=self.origin[rows])

    @property
    def targets(self) -> Tensor:
        return self.distribution.targets(self.y)

    @property
    def prediction(self) -> Prediction:
        return prediction_of(self.distribution)

    def row_means(self, values: np.ndarray, rows: int = 0) -> np.ndarray:
        """Of a value for each position, by its `origin`. A row that has none gets 0."""
        assert self.origin is not None
        sums, weights = (np.bincount(self.origin, self.weights * v, rows) for v in (values, 1))
        return sums / np.maximum(weights, 1e-300)

    def log_prob(self) -> np.ndarray:
        """(rows,)."""
        return in_parts(self.distribution, lambda part, y: part.log_prob(y), self.y)

    def expected_errors(self) -> np.ndarray:
        """(rows,)."""
        return in_parts(self.distribution, lambda part: part.expected_errors())

    def errors(self) -> np.ndarray:
        """(rows,)."""
        return in_parts(self.distribution, lambda part, y: part.errors(y), self.y)


def _marginal(again: Any, place: int, positions: Tensor, x: Tensor) -> Distribution:
    return again(positions, x).marginals[place]


def _tempered(again: Any, temperature: Any, positions: Tensor, x: Tensor) -> Distribution:
    return again(positions, x).tempered(temperature)
