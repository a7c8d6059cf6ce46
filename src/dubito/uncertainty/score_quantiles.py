"""A conformal predictive distribution (Vovk et al. 2019).

The members place and scale each row's distribution. Its shape is that of the held-out rows'
conformal scores, so its quantiles hold as often as its intervals do.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy

# Beyond these log odds, a probability rounds to 0 or 1.
_FURTHEST = 40.0
# Keeps equal scores in order, so that the CDF is the inverse of the quantiles.
_LEAST_RISE = 1e-9


@dataclass(frozen=True, eq=False)
class ScoreQuantiles:
    """The distribution of a conformal score: linear in the log odds, between rising knots."""

    log_odds: np.ndarray
    scores: np.ndarray

    @classmethod
    def through(cls, levels: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> ScoreQuantiles:
        """From the ends of central intervals, at rising levels above 0.

        Beyond the widest, each tail goes on at its mean slope.
        """
        median, odds = (lower[0] + upper[0]) / 2, scipy.special.logit((1 + levels) / 2)
        ends = median + (np.array([lower[-1], upper[-1]]) - median) * _FURTHEST / odds[-1]
        scores = np.maximum.accumulate([ends[0], *lower[::-1], median, *upper, ends[1]])
        log_odds = np.array([-_FURTHEST, *-odds[::-1], 0, *odds, _FURTHEST])
        return cls(log_odds, scores + _LEAST_RISE * log_odds)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return np.interp(scipy.special.logit(q), self.log_odds, self.scores)

    def cdf(self, scores: np.ndarray) -> np.ndarray:
        return scipy.special.expit(np.interp(scores, self.scores, self.log_odds, -np.inf, np.inf))


class ScoreDistribution(Protocol):
    """What a model's calibration offers to its predictions."""

    @property
    def quantiles(self) -> tuple[ScoreQuantiles, ...]:
        """One for all rows, or for each kind. Nothing, to take the mixture at its word."""

    def central(self, level: float) -> Any:
        """The threshold of the interval at this level. Too few rows are made up for by a guess."""
