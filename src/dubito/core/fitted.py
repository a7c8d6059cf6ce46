"""What a method returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.plan import Plan
from dubito.core.predictor import Predictor, Query
from dubito.core.recording import is_exporting, needs_gradient, no_gradient
from dubito.core.rows import Rows
from dubito.core.tensor_batch import InputBatch
from dubito.errors import DubitoError
from dubito.storage.records import Record, walk
from dubito.uncertainty.calibration.temperature import best_temperature
from dubito.uncertainty.distribution import Distribution, join_members, join_rows
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.maps import Map, maps_in
from dubito.uncertainty.prediction import Prediction, distribution_of, prediction_of
from dubito.uncertainty.scored import Scored

# Enough rows to calibrate on; fewer are taken where they would fill over 128 MB.
_HELD_OUT_ROWS, _HELD_OUT_VALUES = 5000, 2**24


@dataclass(frozen=True, eq=False)
class Run(Record, kind="run", holds_rows=False):
    """How one call of the training loop went."""

    execution: str
    """The path, "stacked" or "loop"."""
    reason: str
    curves: dict[str, Tensor]
    """Each is (members, epochs), with NaN after a member has stopped."""
    earlier_seconds: float = 0.0
    """The training time that a checkpoint saved this fit."""


class Fitted(Predictor):
    """A trained model: a frozen dataclass of tensors, settings and other records."""

    beyond_networks: ClassVar[str | None] = None
    """What it adds to its networks, in words, which `modules()` says that those lack."""

    @property
    def passes(self) -> int:
        """How many forward passes a row's prediction takes."""
        return self.members

    @property
    def gated(self) -> bool:
        """Whether a gate sets the members' weights for each row."""
        return False

    @property
    def replays(self) -> bool:
        """Whether `forward` is a few small calls on the CPU, worth tracing for one row."""
        return False

    def forward(self, x: InputBatch) -> Distribution:
        """From encoded inputs, on the device that holds them, to a distribution on the CPU.

        Predictions, input gradients and ONNX export all come from this. It changes no state.
        Call the model, `model(x)`, and not this method.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward.")

    def __call__(self, x: InputBatch) -> Distribution:
        """`forward`, or as much as a model that defines `predict` instead can give."""
        if not self._defines_predict:
            return self.forward(x)
        if is_exporting():
            raise DubitoError(
                f"A part of this model ({type(self).__name__}) predicts with code of its own, "
                "which cannot be exported. Serve it with dubito.load, or give that part a forward."
            )
        with torch.enable_grad():  # It may take gradients of its own.
            predicted = distribution_of(self.predict(x.detach()))
        return predicted.following(self.answers(x)) if needs_gradient(x) else predicted

    def distribution_for(self, query: Query) -> Distribution:
        return self(query.encoded)

    def predict(self, x: InputBatch) -> Prediction:
        """`forward` in NumPy."""
        with torch.no_grad():
            return prediction_of(self.forward(x))

    def answers(self, x: InputBatch) -> Tensor:
        """The mixture's log probabilities, (rows, classes), or mean, (rows, 1), with gradients."""
        if self._defines_predict:
            raise no_gradient(type(self).__name__)
        return self.forward(x).answers()

    @property
    def _defines_predict(self) -> bool:
        return type(self).predict is not Fitted.predict

    def scored_chunks(self, rows: Rows, plan: Plan) -> Iterator[Scored]:
        """Its predictions for all of these rows, some at a time."""
        for x, y in rows.chunks(1024):
            yield Scored(self(x.to(plan.runtime.device)), plan.likelihood.decode(y))

    def scored(self, rows: Rows, plan: Plan) -> Scored:
        """Its predictions for all of these rows, or for a sample of their pixels or words."""
        if isinstance(plan.likelihood, Dense):
            return rows.sampled_by(self.maps(rows, plan), plan.likelihood)
        parts = (part.distribution for part in self.scored_chunks(rows, plan))
        found = rows.scored_by(join_rows(parts, len(rows)), plan.likelihood)
        return found._replace(again=lambda _, x: self(x.to(plan.runtime.device)))

    def maps(self, rows: Rows, plan: Plan) -> Iterator[tuple[Map, Tensor]]:
        """For dense targets: each row's predictions, with its encoded targets."""
        for x, y in rows.chunks(self.rows_at_once(plan.likelihood)):
            predicted = self(x.to(plan.runtime.device))
            yield from zip(maps_in(predicted, [tuple(y.shape[1:])] * len(y)), y, strict=True)

    def log_probs(self, rows: Rows, plan: Plan) -> np.ndarray:
        """(rows,): the log probability that it gives each target, or the mean of a row's."""
        return self.row_scores(Scored.log_prob, rows, plan)

    def row_scores(
        self, score: Callable[[Scored], np.ndarray], rows: Rows, plan: Plan
    ) -> np.ndarray:
        """(rows,): that score of each target, or the mean of a row's."""
        if isinstance(plan.likelihood, Dense):
            scored = self.scored(rows, plan)
            return scored.row_means(score(scored), len(rows))
        return np.concatenate([score(part) for part in self.scored_chunks(rows, plan)])

    def log_likelihood(self, rows: Rows, plan: Plan) -> float:
        """Their sum, with each row counted by its weight."""
        return float((self.log_probs(rows, plan) * rows.weights.numpy()).sum())

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        """Predictions for some rows that it did not train on, straight after `fit`."""
        if data.validation is None:
            return None
        return self.scored(data.validation.thinned(self.affordable_rows(plan)), plan)

    def affordable_rows(self, plan: Plan) -> int:
        """How many rows `held_out` should give at most."""
        values = self.members * plan.likelihood.width
        return min(max(_HELD_OUT_VALUES // values, 200), _HELD_OUT_ROWS)

    def calibrated(self, score: Callable[[Fitted], Scored]) -> Fitted:
        """With its confidence fitted to new labelled rows, which `score` runs a model on."""
        return Tempered(self, best_temperature(score(self)))

    def of_target(self, place: int) -> Fitted:
        """One of its several targets, to score it on its own."""
        return _OneTarget(self, place)

    def predicting_parts(self) -> list[Fitted]:
        """The models inside it whose answers it combines."""
        values = (getattr(self, each.name) for each in fields(self))
        parts = chain.from_iterable(v if isinstance(v, tuple) else [v] for v in values)
        return [part for part in parts if isinstance(part, Fitted)]

    def after_the_fit(self) -> Fitted:
        """Without whatever only the fit needed, such as a teacher."""
        return self

    def for_refitted_norms(self) -> Fitted:
        """Without any doubt of a shift that `adapt` is about to undo."""
        return self

    def runs(self) -> Iterator[Run]:
        """The training runs behind this model."""
        return walk(self, Run)

    def best_epochs(self) -> int | None:
        """After how many epochs its members did best on their held-out rows, on average."""
        curves = [run.curves.get("validation_loss") for run in self.runs()]
        best = [curve.nan_to_num(math.inf).argmin(1) + 1 for curve in curves if curve is not None]
        return math.ceil(torch.cat(best).double().mean()) if best else None


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Fitted, kind="pool", holds_rows=False):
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

    def forward(self, x: InputBatch) -> Distribution:
        return join_members([part(x) for part in self.parts], self.shares)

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

    @property
    def replays(self) -> bool:
        """A plug-in's wrapper may branch on the values."""
        return self.base.replays and type(self).__module__.startswith("dubito.")

    def forward(self, x: InputBatch) -> Distribution:
        return self.base(x)

    def details(self) -> dict[str, Any]:
        return self.base.details()


@dataclass(frozen=True, eq=False, repr=False)
class WithDetails(FittedWrapper, kind="noted", holds_rows=False):
    """A model with some `details` of its own."""

    notes: dict[str, Any]

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.base.held_out(plan, data)

    def details(self) -> dict[str, Any]:
        return self.base.details() | self.notes


@dataclass(frozen=True, eq=False, repr=False)
class Tempered(FittedWrapper, kind="tempered", holds_rows=False):
    """A model at another temperature."""

    temperature: Any
    """A number, or one for each of several targets."""

    def forward(self, x: InputBatch) -> Distribution:
        return self.base(x).tempered(self.temperature)

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        found = self.base.held_out(plan, data)
        return found and found.tempered(self.temperature)

    def calibrated(self, score: Callable[[Fitted], Scored]) -> Fitted:
        return self.base.calibrated(score)

    def details(self) -> dict[str, Any]:
        return self.base.details() | {"temperature": self.temperature}


@dataclass(frozen=True, eq=False, repr=False)
class _OneTarget(FittedWrapper):
    place: int

    def forward(self, x: InputBatch) -> Distribution:
        return self.base(x).marginals[self.place]


def pooled(parts: Sequence[Fitted]) -> Fitted:
    """One model from several, for a method whose plan held more than one member."""
    return parts[0] if len(parts) == 1 else Pool(tuple(parts))
