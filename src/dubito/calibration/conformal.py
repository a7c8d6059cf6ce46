"""Split conformal prediction (Vovk, Gammerman and Shafer 2005)."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from dubito.errors import DubitoError, check_number
from dubito.likelihoods.prediction import ClassPrediction, GaussianPrediction, Prediction
from dubito.storage.records import Record


@dataclass(frozen=True, eq=False, repr=False)
class Conformal(Record, kind="conformal"):
    """How surprising the targets of rows that were not trained on turned out, in rising order.

    A class scores −log of its probability, and a number its distance from the mean in standard
    deviations, so sets and intervals grow with each row's uncertainty.
    """

    scores: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.float64))

    @classmethod
    def of(cls, p: Prediction, y: np.ndarray) -> Conformal:
        if isinstance(p, GaussianPrediction):
            scores = abs(p._targets(y) - p.mean) / p.std
        else:
            scores = -p.log_prob(y)
        return cls(torch.from_numpy(np.sort(scores)))

    def threshold(self, level: float) -> float:
        """The ⌈(n + 1)·level⌉-th smallest score."""
        check_number("level", level, 0, 1, "()")
        rows = len(self.scores)
        # Rounded, because a product such as 100 × 0.07 lands just above a whole number.
        rank = max(math.ceil(round((rows + 1) * level, 9)), 1)
        if rank > rows:
            needed = max(math.ceil(round(level / (1 - level), 6)), 1)
            raise DubitoError(
                f"A level of {level:g} needs at least {needed} calibration rows, and this model "
                f"has {rows}. Calibrate it on more labelled rows that it did not train on"
                + (", or lower the level." if rows else ".")
            )
        return float(self.scores[rank - 1])

    def sets(self, p: ClassPrediction, level: float) -> np.ndarray:
        """(rows, classes): which classes are in each row's set. The likeliest always is."""
        logs = p._log_mix(p.member_log_probs)
        inside = -logs <= self.threshold(level)
        inside[np.arange(len(p)), p.probs.argmax(1)] = True
        return inside

    def interval(self, p: GaussianPrediction, level: float) -> tuple[np.ndarray, np.ndarray]:
        """(lower, upper) for each row."""
        reach = self.threshold(level) * p.std
        return p.mean - reach, p.mean + reach
