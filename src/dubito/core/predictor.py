"""What a model predicts with, which need not be torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from dubito.core.tensor_batch import InputBatch
from dubito.storage.records import Record
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood

_CHUNK_VALUES, _CHUNK_ROWS = 2**21, 2**14


class Query(NamedTuple):
    """Some rows, in the two forms that a predictor may read."""

    encoded: InputBatch
    """By the model's `Inputs`. Drift is measured on these, whatever the predictor reads."""
    raw: Any = None
    """As the user gave them. Only a predictor that is not torch needs these."""

    def split(self, size: int) -> Iterator[Query]:
        """So many rows at a time."""
        for place, part in enumerate(self.encoded.split(size)):
            rows = slice(place * size, (place + 1) * size)
            yield Query(
                part, None if self.raw is None else getattr(self.raw, "iloc", self.raw)[rows]
            )


class Predictor(Record, ABC):
    """From rows to a distribution for each.

    Sets, intervals, decisions, drift and estimates need no more than this. Gradients, a layer's
    features and export need a `Fitted`, which is the kind of predictor that a method returns.
    """

    @property
    @abstractmethod
    def members(self) -> int:
        """How many members its predictions have."""

    @property
    def can_be_called(self) -> bool:
        """Whether it can answer for rows that dubito makes up. Saved predictions cannot."""
        return True

    def responds_to(self, column: str) -> bool:
        """Whether changing a column shows what that column does to a prediction."""
        return True

    @property
    def knows_its_doubt(self) -> bool:
        """If not, only the point of its distributions means anything."""
        return True

    def rows_at_once(self, likelihood: Likelihood) -> int:
        """With more members or positions, fewer rows, so that working memory stays the same."""
        rows = _CHUNK_VALUES // (self.members * likelihood.width * likelihood.positions)
        return min(max(rows, 1), _CHUNK_ROWS)

    @abstractmethod
    def distribution_for(self, query: Query) -> Distribution:
        """On the CPU. A row's answer must not depend on the other rows."""

    def details(self) -> dict[str, Any]:
        """What it learned that a user may want to read, by name."""
        return {}
