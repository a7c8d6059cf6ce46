"""A quick way for the request that a server gets most: one ordinary row of a table.

Nearly all of such a row's time goes to Python and pandas. So its cells are read directly, and the
model's torch calls are traced once and then replayed. The calls are the same, and so is the answer.
Any row that is in some way unusual takes the usual way, which has the notes and the errors.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.data.inputs import Table
from dubito.data.tables.frame import Frame
from dubito.likelihoods.distribution import Distribution
from dubito.process import ignoring_warnings

if TYPE_CHECKING:
    from dubito.api.model import Model

Replay = Callable[[Tensor], dict[str, Any] | None]

_MOST_TRACES = 8


class OneRow:
    """For one model. Its methods give None unless X is one row with nothing new about it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.replays: dict[float | None, Replay | None] = {}
        """By the level of a region, or None for the distribution."""

    def distribution(self, X: Any) -> Distribution | None:
        tensors = self._outputs(X, None)
        return None if tensors is None else replace(self._any_distribution, **tensors)

    def region(self, X: Any, level: float) -> dict[str, Tensor] | None:
        return self._outputs(X, level) if isinstance(level, float) else None

    def _outputs(self, X: Any, level: float | None) -> dict[str, Any] | None:
        if not self.model.fitted.replays or (values := self._values(X)) is None:
            return None
        if level not in self.replays:
            # A trace takes as long as dozens of rows, so it waits for a second call.
            if len(self.replays) < _MOST_TRACES and not self._needs_a_word(level):
                self.replays[level] = None
            return None
        replay = self.replays[level] = self.replays[level] or self._traced(values, level)
        return replay(values)

    def _needs_a_word(self, level: float | None) -> bool:
        model = self.model
        return level is not None and bool(model.conformal.shortfall(level) or model.cautions(level))

    def _values(self, X: Any) -> Tensor | None:
        """(1, columns), as `encode_with_values` would give them."""
        inputs, numbers = self.model.inputs, None
        if type(X) is pd.DataFrame and len(X) == 1 and type(inputs) is Frame:
            row = dict(zip(map(str, np.asarray(X.columns)), X.to_numpy(object)[0], strict=True))
            numbers = inputs.usual_numbers(row) if len(row) == X.shape[1] else None
        elif type(X) is np.ndarray and type(inputs) is Table and X.shape == (1, *inputs.shape):
            numbers = X[0] if X.dtype.kind in "fi" and np.isfinite(X).all() else None
        return None if numbers is None else torch.from_numpy(np.array([numbers], float))

    @cached_property
    def _any_distribution(self) -> Distribution:
        with torch.no_grad():
            return self.model.judged(torch.zeros(1, *self.model.inputs.shape), None)

    def _traced(self, sample: Tensor, level: float | None) -> Replay:
        model, inputs, signs, names = self.model, self.model.inputs, self.model.signs, list[str]()
        threshold = None if level is None else model.calibration.threshold(level)

        def forward(values: Tensor) -> tuple[Tensor, ...]:
            if isinstance(inputs, Frame):
                x = inputs.features(inputs.numbers_among(values))
            else:
                x = cast(Table, inputs).features(values)
            predicted = model.judged(x, None)
            found = predicted.tensors() if level is None else predicted.region(threshold)
            names[:] = found
            # A row with a gap never gets this far.
            may_be_new = signs and (signs.subjects or signs.clock)
            return signs(values).any() if signs and may_be_new else torch.tensor(
                False
            ), *found.values()

        with ignoring_warnings(), torch.inference_mode(False), torch.no_grad():
            forward(sample := sample.clone())  # It builds what the model caches.
            traced = torch.jit.trace(forward, sample, check_trace=False)

        def replay(values: Tensor) -> dict[str, Any] | None:
            with torch.no_grad(), torch.jit.optimized_execution(False):
                is_new, *found = traced(values)
            return None if is_new else dict(zip(names, found, strict=True))

        return replay
