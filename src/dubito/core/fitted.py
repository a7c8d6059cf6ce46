"""What a method returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields

from torch import Tensor

from dubito.core.prediction import Prediction
from dubito.core.records import Record


@dataclass(frozen=True, eq=False)
class Run(Record, kind="run"):
    """How one call of the training loop went."""

    execution: str
    """The path, "stacked" or "loop"."""
    reason: str
    curves: dict[str, Tensor]
    """Each is (members, epochs), with NaN after a member has stopped."""


class Fitted(Record, ABC):
    """A trained model: a frozen dataclass of tensors, settings and other records."""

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
