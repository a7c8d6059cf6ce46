"""The versions of the test data that a model is scored on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dubito.core.prediction import Prediction
from dubito.data.images import as_images
from dubito.errors import DubitoError
from dubito.report.cell import CLEAN, UNKNOWN
from dubito.shifts import Shift
from dubito.study import scoring


class Trial(NamedTuple):
    """One version of the test data."""

    label: str
    level: float
    shift: Shift | None = None

    @property
    def identity(self) -> str:
        """The same for the same images, whatever other levels are scored."""
        return f"{replace(self.shift, levels=None) if self.shift else self.label} {self.level:g}"


@dataclass(frozen=True, eq=False)
class TestData:
    """Test rows, the shifts to apply to them, and inputs of unknown classes."""

    X: Any
    y: np.ndarray
    shifts: Sequence[Shift] = ()
    unknown: Any = None

    @cached_property
    def labelled(self) -> dict[str, Shift]:
        """The shifts by name, or by their whole string where two share a name."""
        names = [shift.name for shift in self.shifts]
        return {s.name if names.count(s.name) == 1 else str(s): s for s in self.shifts}

    @property
    def units(self) -> dict[str, str]:
        return {label: shift.unit for label, shift in self.labelled.items()}

    def trials(self) -> Iterator[Trial]:
        yield Trial(CLEAN, 0)
        for label, shift in self.labelled.items():
            if self.X.ndim not in (3, 4):
                raise DubitoError(
                    f"{label} shifts images, but X has shape {self.X.shape}. Pass images as (rows, "
                    "channels, height, width), or leave shifts out and pass other rows as ood."
                )
            for level in shift.levels_for(as_images(self.X[:1]).shape[1:]):
                yield Trial(label, level, shift)
        if self.unknown is not None:
            yield Trial(UNKNOWN, 0)

    def scorer(self, predict: Callable[[Any], Prediction]) -> Callable[[Trial], dict[str, Any]]:
        """A function that gives one model's scores and detail for a trial."""
        known = predict(self.X)

        def score(trial: Trial) -> dict[str, Any]:
            X, y = (self.unknown, None) if trial.label == UNKNOWN else (self.X, self.y)
            if trial.shift:
                X = trial.shift.apply(X, trial.level)
                X = X[:, 0] if self.X.ndim == 3 else X
            p = known if X is self.X else predict(X)
            return {"scores": scoring.scores(p, y, known), "detail": scoring.detail(p, X, y)}

        return score
