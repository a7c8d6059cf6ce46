"""Split conformal prediction (Vovk, Gammerman and Shafer 2005)."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from dubito.errors import check_number
from dubito.likelihoods.distribution import ROUNDING
from dubito.likelihoods.prediction import in_parts
from dubito.likelihoods.scored import Scored
from dubito.storage.records import Record


@dataclass(frozen=True, eq=False, repr=False)
class Conformal(Record, kind="conformal"):
    """How surprising the targets of rows that were not trained on turned out, in rising order.

    The distribution says what a score is, and which set or interval a threshold stands for.
    """

    scores: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.float64))

    @classmethod
    def of(cls, held_out: Scored) -> Conformal:
        scores = in_parts(
            held_out.distribution, lambda part, y: part.conformal_score(y), held_out.y
        )
        return cls(torch.from_numpy(np.sort(scores)))

    def threshold(self, level: float) -> float:
        """The ⌈(n + 1)·level⌉-th smallest score; infinite if there are not that many."""
        check_number("level", level, 0, 1, "()")
        rank = self._rank(level)
        if rank > len(self.scores):
            return math.inf
        score = float(self.scores[rank - 1])
        # Repeated rows tie, and rounding must not put all of them beyond the threshold at once.
        near = (self.scores[max(rank - 2, 0) : rank + 1] - score).abs() < ROUNDING / 100
        return score + ROUNDING if near.sum() > 1 else score

    def shortfall(self, level: float) -> str | None:
        """Why there are too few calibration rows for this level, if there are."""
        check_number("level", level, 0, 1, "()")
        if self._rank(level) <= (rows := len(self.scores)):
            return None
        needed = max(math.ceil(round(level / (1 - level), 6)), 1)
        return (
            f"A level of {level:g} needs at least {needed} calibration rows, and this model "
            f"has {rows}. Calibrate it on more labelled rows that it did not train on"
            + (", or lower the level." if rows else ".")
        )

    def _rank(self, level: float) -> int:
        # Rounded, because a product such as 100 × 0.07 lands just above a whole number.
        return max(math.ceil(round((len(self.scores) + 1) * level, 9)), 1)
