"""What a model predicts with, which need not be torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from dubito.core.tensor_batch import InputBatch
from dubito.storage.records import Record
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.scored import Scored


class Query(NamedTuple):
    """Some rows, in the two forms that a predictor may read."""

    encoded: InputBatch
    """By the model's `Inputs`. Drift is measured on these, whatever the predictor reads."""
    raw: Any = None
    """As the user gave them. Rows that dubito makes up have no such form."""


class Predictor(Record, ABC):
    """From rows to a distribution for each.

    Sets, intervals, decisions, drift and estimates need no more than this. Gradients, a layer's
    features and export need a `Fitted`, which is the kind of predictor that a method returns.
    """

    @property
    @abstractmethod
    def members(self) -> int:
        """How many members its predictions have."""

    @abstractmethod
    def distribution_for(self, query: Query) -> Distribution:
        """On the CPU. A row's answer must not depend on the other rows."""

    @abstractmethod
    def calibrated(self, score: Callable[[Any], Scored]) -> Predictor:
        """With its confidence fitted to new labelled rows, which `score` runs a predictor on."""

    def details(self) -> dict[str, Any]:
        """What it learned that a user may want to read, by name."""
        return {}
