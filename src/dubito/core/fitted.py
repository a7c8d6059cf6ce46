"""What a method returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.calibration.temperature import best_temperature, tempered
from dubito.core.answers import are_means, mixed
from dubito.core.data import Data
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.errors import DubitoError
from dubito.likelihoods.prediction import Prediction, join_members, join_rows
from dubito.storage.records import Record

# Enough rows to calibrate on; fewer are taken where they would fill over 128 MB.
_HELD_OUT_ROWS, _HELD_OUT_VALUES = 5000, 2**24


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


class Scored(NamedTuple):
    """Predictions with the true targets, in the user's labels or units."""

    prediction: Prediction
    y: np.ndarray


class Fitted(Record, ABC):
    """A trained model: a frozen dataclass of tensors, settings and other records."""

    @property
    @abstractmethod
    def members(self) -> int:
        """How many members its predictions have."""

    @property
    def passes(self) -> int:
        """How many forward passes a row's prediction takes."""
        return self.members

    @property
    def gated(self) -> bool:
        """Whether a gate sets the members' weights for each row."""
        return False

    @abstractmethod
    def predict(self, x: Tensor) -> Prediction:
        """Predict encoded inputs on the device that holds them. This changes no state."""

    def answers(self, x: Tensor) -> Tensor:
        """The mixture's log probabilities or mean, with gradients; see `core/answers.py`."""
        raise DubitoError(
            f"fgsm needs the gradient with respect to the inputs, and a part of this model "
            f"({type(self).__name__}) gives none. Leave fgsm out, or use a method made of networks."
        )

    def scored(self, rows: Rows, plan: Plan) -> Scored:
        """Its predictions for all of these rows."""
        parts = (self.predict(x.to(plan.runtime.device)) for x, _ in rows.chunks(1024))
        return Scored(join_rows(parts, len(rows)), plan.likelihood.decode(rows.y))

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        """Predictions for some rows that it did not train on, straight after `fit`."""
        if data.validation is None:
            return None
        return self.scored(data.validation.thinned(self.affordable_rows(plan)), plan)

    def affordable_rows(self, plan: Plan) -> int:
        """How many rows `held_out` should give at most."""
        values = self.members * plan.likelihood.width
        return min(max(_HELD_OUT_VALUES // values, 200), _HELD_OUT_ROWS)

    def calibrated(self, predict: Callable[[Fitted], Prediction], y: np.ndarray) -> Fitted:
        """The model with its confidence fitted to new rows, which `predict` runs a model on."""
        return Tempered(self, best_temperature(predict(self), y))

    def details(self) -> dict[str, Any]:
        """What it learned that a user may want to read, by name."""
        return {}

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
    """A mixture of models, which may be unlike."""

    parts: tuple[Fitted, ...]
    shares: tuple[float, ...] = ()
    """They sum to one. With none, the models weigh the same."""

    @property
    def members(self) -> int:
        return sum(part.members for part in self.parts)

    @property
    def passes(self) -> int:
        return sum(part.passes for part in self.parts)

    @property
    def gated(self) -> bool:
        return all(part.gated for part in self.parts)

    def predict(self, x: Tensor) -> Prediction:
        return join_members([part.predict(x) for part in self.parts], self.shares)

    def answers(self, x: Tensor) -> Tensor:
        shares = torch.tensor(self.shares or [1] * len(self.parts), dtype=torch.float64)
        return mixed(torch.stack([part.answers(x) for part in self.parts]), shares.log()[:, None])

    def details(self) -> dict[str, Any]:
        each = [part.details() for part in self.parts]
        return {name: [part.get(name) for part in each] for found in each for name in found}


@dataclass(frozen=True, eq=False, repr=False)
class FittedWrapper(Fitted):
    """A model that adds something to another."""

    base: Fitted

    @property
    def members(self) -> int:
        return self.base.members

    @property
    def passes(self) -> int:
        return self.base.passes

    @property
    def gated(self) -> bool:
        return self.base.gated

    def predict(self, x: Tensor) -> Prediction:
        return self.base.predict(x)

    def answers(self, x: Tensor) -> Tensor:
        # A layer that changes the prediction must say how, or its base would be attacked instead.
        unchanged = type(self).predict is FittedWrapper.predict
        return self.base.answers(x) if unchanged else super().answers(x)

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.base.held_out(plan, data)

    def details(self) -> dict[str, Any]:
        return self.base.details()


@dataclass(frozen=True, eq=False, repr=False)
class WithDetails(FittedWrapper, kind="noted"):
    """A model with some `details` of its own."""

    notes: dict[str, Any]

    def details(self) -> dict[str, Any]:
        return self.base.details() | self.notes


@dataclass(frozen=True, eq=False, repr=False)
class Tempered(FittedWrapper, kind="tempered"):
    """A model at another temperature."""

    temperature: float

    def predict(self, x: Tensor) -> Prediction:
        return tempered(self.base.predict(x), self.temperature)

    def answers(self, x: Tensor) -> Tensor:
        answers = self.base.answers(x)
        return answers if are_means(answers) else (answers / self.temperature).log_softmax(-1)

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        found = self.base.held_out(plan, data)
        return found and Scored(tempered(found.prediction, self.temperature), found.y)

    def calibrated(self, predict: Callable[[Fitted], Prediction], y: np.ndarray) -> Fitted:
        return self.base.calibrated(predict, y)

    def details(self) -> dict[str, Any]:
        return self.base.details() | {"temperature": self.temperature}


def pooled(parts: Sequence[Fitted]) -> Fitted:
    """One model from several, for a method whose plan held more than one member."""
    return parts[0] if len(parts) == 1 else Pool(tuple(parts))
