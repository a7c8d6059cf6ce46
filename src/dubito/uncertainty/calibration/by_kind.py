"""Mondrian conformal prediction (Vovk et al. 2003), with a calibration for each kind of row."""

from dataclasses import dataclass

import numpy as np

from dubito.uncertainty.calibration.conformal import Calibration
from dubito.uncertainty.distribution import KindThresholds, Threshold
from dubito.uncertainty.score_quantiles import ScoreQuantiles


@dataclass(frozen=True, eq=False, repr=False)
class ByKind(Calibration):
    """The ordinary rows' comes first. It serves any kind that has no rows of its own."""

    parts: tuple[Calibration, ...]

    @property
    def rows(self) -> int:
        return self.parts[0].rows

    @property
    def evidence(self) -> int:
        return self.parts[0].evidence

    @property
    def quantiles(self) -> tuple[ScoreQuantiles, ...]:
        ordinary = self.parts[0].quantiles
        return ordinary and tuple((part.quantiles or ordinary)[0] for part in self.parts)

    def shortfall(self, level: float) -> str | None:
        return self.parts[0].shortfall(level)

    def threshold(self, level: float) -> Threshold:
        if self.shortfall(level):
            return self.parts[0].threshold(level)
        return self.central(level)

    def central(self, level: float) -> Threshold:
        each = (part if part.rows else self.parts[0] for part in self.parts)
        return KindThresholds(tuple(part.central(level) for part in each))

    def of_classes(self) -> tuple[Calibration, ...]:
        return self.parts[0].of_classes()

    def caution(self, level: float, classes: np.ndarray) -> str | None:
        return self.parts[0].caution(level, classes)
