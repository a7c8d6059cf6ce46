"""The predictor of a wrapped model that dubito does not run itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import doubles
from dubito.core.predictor import Predictor, Query
from dubito.errors import DubitoError, listed
from dubito.model.wrapping.sources import SavedPredictions, Source
from dubito.storage.records import Record
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical, ClassMixture
from dubito.uncertainty.likelihoods.gaussian import VARIANCE_FLOOR
from dubito.uncertainty.likelihoods.normal_mixture import NormalMixture

LEAST_LOG_PROB = -30.0
"""A forest's vote can be 0, and that is no certainty."""

Pairs = Sequence[tuple[np.ndarray, np.ndarray]]
"""For each fold, the positions that it keeps and those that it holds out."""


class Examples(NamedTuple):
    """Calibration rows, as a `Correction` learns from them."""

    own: Any
    """The distribution that the model itself gives."""
    x: Tensor
    y: Tensor
    """As that distribution's `targets` gives them."""
    weights: np.ndarray
    compared: Tensor
    """For each feature, whether a value beyond these rows' range should add doubt."""

    def take(self, rows: np.ndarray | Tensor) -> Examples:
        index = torch.as_tensor(rows)
        weights = self.weights[index.numpy()]
        return Examples(self.own[index], self.x[index], self.y[index], weights, self.compared)


class Correction(Record, ABC):
    """What `calibrate` learns of how a model errs."""

    @classmethod
    @abstractmethod
    def learned(cls, rows: Examples, folds: Pairs) -> tuple[Correction, Distribution]:
        """From all of the rows. And for each row, the answer of one that did not learn from its
        fold. A row that no fold holds out may get any answer.
        """

    @abstractmethod
    def __call__(self, own: Any, x: Tensor) -> Distribution:
        """From the model's own distribution, and the rows' plain features."""


@dataclass(frozen=True, eq=False, repr=False)
class Foreign(Predictor, kind="foreign", holds_rows=False):
    source: Source
    likelihood: Likelihood
    shares: tuple[float, ...]
    """The members'."""
    correction: Correction | None = None
    features: int = 0
    """How many of an encoded row's first features the correction reads."""

    @property
    def members(self) -> int:
        return self.source.members

    @property
    def can_be_called(self) -> bool:
        return self.source.can_be_called

    def responds_to(self, column: str) -> bool:
        return not isinstance(self.source, SavedPredictions) or column in self.source.columns

    @property
    def knows_its_doubt(self) -> bool:
        return self.correction is not None or isinstance(self.likelihood, Categorical)

    def distribution_for(self, query: Query) -> Distribution:
        own = self.own_distribution(query.raw, query.encoded.device)
        if self.correction is None:
            return own
        return self.correction(own, self.plain_features(query.encoded))

    def plain_features(self, encoded: Any) -> Tensor:
        return encoded.flatten(1)[:, : self.features].cpu()

    def own_distribution(self, raw: Any, device: torch.device) -> Distribution:
        """Before any correction. A number's variance is then only that among the members."""
        if isinstance(self.likelihood, Categorical):
            logs = self.source.log_probs(raw, device).clamp(min=LEAST_LOG_PROB).log_softmax(2)
            return ClassMixture(self._weights(logs), logs, self._classes(logs.shape[2]))
        means = self.source.numbers(raw, device)
        if means.shape[2] != 1:
            raise DubitoError(
                f"{self.source} gives {means.shape[2]} numbers for a row, and a regressor gives "
                "one. For several targets, wrap a function or a column for each."
            )
        return NormalMixture(
            self._weights(means), means[:, :, 0], 0 * means[:, :, 0] + VARIANCE_FLOOR
        )

    def _weights(self, outputs: Tensor) -> Tensor:
        return doubles(self.shares)[:, None].repeat(1, outputs.shape[1])

    def _classes(self, width: int) -> np.ndarray:
        if not len(classes := self.likelihood.labels):
            return np.arange(width)
        if len(classes) != width:
            raise DubitoError(
                f"{self.source} gives probabilities for {width} classes, but "
                f"the classes are {listed(classes)}. Give one for each, and name them in their "
                "order with classes=[...]."
            )
        return classes
