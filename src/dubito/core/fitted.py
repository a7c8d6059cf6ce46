"""What a method returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from torch import Tensor

from dubito.core.prediction import Prediction, join_members
from dubito.core.records import Record


@dataclass(frozen=True, eq=False)
class Run(Record, kind="run"):
    """How one call of the training loop went."""

    execution: str
    """The path, "stacked" or "loop"."""
    reason: str
    curves: dict[str, Tensor]
    """Each is (members, epochs), with NaN after a member has stopped."""
    earlier_seconds: float = 0.0
    """The training time that a checkpoint saved this fit."""


class Fitted(Record, ABC):
    """A trained model: a frozen dataclass of tensors, settings and other records."""

    @property
    @abstractmethod
    def members(self) -> int:
        """How many members its predictions have."""

    @property
    def gated(self) -> bool:
        """Whether a gate sets the members' weights for each row."""
        return False

    @abstractmethod
    def predict(self, x: Tensor) -> Prediction:
        """Predict encoded inputs on the device that holds them. This changes no state."""

    def runs(self) -> Iterator[Run]:
        """The training runs behind this model."""
        for field in fields(self):
            value = getattr(self, field.name)
            for part in value if isinstance(value, tuple) else [value]:
                if isinstance(part, Run):
                    yield part
                elif isinstance(part, Fitted):
                    yield from part.runs()

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """For what `predict` derives from the fields, such as modules. It is never copied."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cache"}


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Fitted, kind="pool"):
    """Models of equal weight."""

    parts: tuple[Fitted, ...]

    @property
    def members(self) -> int:
        return sum(part.members for part in self.parts)

    @property
    def gated(self) -> bool:
        return self.parts[0].gated

    def predict(self, x: Tensor) -> Prediction:
        return join_members([part.predict(x) for part in self.parts])


def pooled(parts: Sequence[Fitted]) -> Fitted:
    """One model from several, for a method whose plan held more than one member."""
    return parts[0] if len(parts) == 1 else Pool(tuple(parts))
