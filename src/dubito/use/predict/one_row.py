"""A quick way for the request that a server gets most: one ordinary row of a table.

Nearly all of such a row's time goes to Python and pandas. So its cells are read directly, and the
model's torch calls are traced once and then replayed. The calls are the same, and so is the answer.
Any row that is in some way unusual takes the usual way, which has the notes and the errors.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.data.inputs import Inputs, Table
from dubito.data.tables.frame import Frame
from dubito.process import ignoring_warnings
from dubito.uncertainty.distribution import Distribution, Threshold
from dubito.use.newness.signs import SignReader

Replay = Callable[[Tensor], dict[str, Any] | None]

# One for each level that is asked for, which a caller could vary without end.
_MOST_TRACES = 8


def usual_values(inputs: Inputs, X: Any) -> Tensor | None:
    """(1, columns), as `encode_with_values` would give them, if X is one row of known values."""
    numbers = None
    if type(X) is pd.DataFrame and len(X) == 1 and type(inputs) is Frame:
        row = dict(zip(map(str, np.asarray(X.columns)), X.to_numpy(object)[0], strict=True))
        numbers = inputs.usual_numbers(row) if len(row) == X.shape[1] else None
    elif type(X) is np.ndarray and type(inputs) is Table and X.shape == (1, *inputs.shape):
        numbers = X[0] if X.dtype.kind in "fi" and np.isfinite(X).all() else None
    return None if numbers is None else torch.from_numpy(np.array([numbers], float))


def features_of(inputs: Inputs, values: Tensor) -> Tensor:
    """The encoded row, from those."""
    if isinstance(inputs, Frame):
        return inputs.features(inputs.numbers_among(values))
    return cast(Table, inputs).features(values)


@dataclass(eq=False)
class OneRow:
    """For one model. Its methods give None unless X is one row with nothing new about it."""

    inputs: Inputs
    signs: SignReader | None
    judged: Callable[[Tensor, None], Distribution]
    threshold: Callable[[float], Threshold | None]
    """For a level, unless that needs the usual way."""
    replays: dict[float | None, Replay | None] = field(default_factory=dict)
    """By the level of a region, or None for the distribution."""

    def distribution(self, X: Any) -> Distribution | None:
        tensors = self._outputs(X, None)
        return None if tensors is None else replace(self._any_distribution, **tensors)

    def region(self, X: Any, level: float) -> dict[str, Tensor] | None:
        return self._outputs(X, level) if isinstance(level, float) else None

    def _outputs(self, X: Any, level: float | None) -> dict[str, Any] | None:
        if (values := usual_values(self.inputs, X)) is None:
            return None
        if level not in self.replays:
            # A trace takes as long as dozens of rows, so it waits for a second call.
            is_quiet = level is None or self.threshold(level) is not None
            if is_quiet and len(self.replays) < _MOST_TRACES:
                self.replays[level] = None
            return None
        replay = self.replays[level] = self.replays[level] or self._traced(values, level)
        return replay(values)

    @cached_property
    def _any_distribution(self) -> Distribution:
        with torch.no_grad():
            return self.judged(torch.zeros(1, *self.inputs.shape), None)

    def _traced(self, sample: Tensor, level: float | None) -> Replay:
        inputs, signs, names = self.inputs, self.signs, list[str]()
        threshold = None if level is None else self.threshold(level)

        def forward(values: Tensor) -> tuple[Tensor, ...]:
            predicted = self.judged(features_of(inputs, values), None)
            found = predicted.tensors() if level is None else predicted.region(threshold)
            names[:] = found
            # A row with a gap never gets this far.
            if signs and (signs.subjects or signs.clock):
                return signs(values).any(), *found.values()
            return torch.tensor(False), *found.values()

        with ignoring_warnings(), torch.inference_mode(False), torch.no_grad():
            forward(sample := sample.clone())  # It builds what the model caches.
            traced = torch.jit.trace(forward, sample, check_trace=False)

        def replay(values: Tensor) -> dict[str, Any] | None:
            with torch.no_grad(), torch.jit.optimized_execution(False):
                is_new, *found = traced(values)
            return None if is_new else dict(zip(names, found, strict=True))

        return replay
