"""Scores from the errors that a model expects, corrected by how those held on held-out rows.

For classes this is confidence-based performance estimation (CBPE), as in NannyML. The range is
simulated, from chance in the new rows, from doubt in the correction, from how the held-out periods
differed, and from a term that grows as the estimate leaves the held-out score.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from dubito.uncertainty.calibration.outcomes import Outcomes, names_positive
from dubito.uncertainty.distribution import Distribution

LEVEL = 0.9
_DRAWS = 2000
# On the log odds of a mistake: an offset, a slope, and an offset for the second of two classes.
_PRIOR = np.array([0.5, 0.25, 0.5])
# The share of a change in the log error that may be wrong, as a standard deviation.
_MISJUDGED = 0.3
# An unfamiliar row's squared error may be so many times what was expected.
_WORST_VARIANCE = 4
# Neighbouring periods are alike, so few are independent. Student's t allows for that.
_INDEPENDENT_PERIODS = 5
# Two guesses for dense targets. A few held-out rows may all have gone as expected, and the rows of
# a batch are seldom independent: their log error may be off together, by this standard deviation.
_LEAST_SCATTER_OF_SHARES, _BETWEEN_SCENES = 0.05, 0.1


class Expected(NamedTuple):
    """What a forecast needs of each row."""

    errors: np.ndarray
    positive: np.ndarray
    kinds: np.ndarray

    @classmethod
    def of(cls, predicted: Distribution) -> Expected:
        each = predicted.expected_errors(), names_positive(predicted), predicted.row_kinds
        return cls(*(values.numpy() for values in each))

    @classmethod
    def joined(cls, parts: list[Expected]) -> Expected:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> Expected:
        return Expected(*(values[rows] for values in self))


class Forecast(NamedTuple):
    scores: pd.DataFrame
    """By name: the estimate, lower and upper."""
    error: float
    """The error rate, or the RMSE."""
    draws: np.ndarray
    """Of that error."""


@dataclass(frozen=True, eq=False)
class Forecaster(ABC):
    outcomes: Outcomes
    corrects: bool
    """Not after `adapt`, whose temperature is already such a correction."""
    of_kinds: tuple[Outcomes | None, ...]
    """For each kind of row after the ordinary one."""

    @staticmethod
    def of(
        outcomes: Outcomes,
        classes: int,
        corrects: bool = True,
        of_kinds: tuple[Outcomes | None, ...] = (),
        dense: bool = False,
    ) -> Forecaster:
        if classes and dense:
            return _ForShares(outcomes, corrects, of_kinds, classes)
        if classes:
            return _ForClasses(outcomes, corrects, of_kinds, classes)
        return _ForNumbers(outcomes, corrects, of_kinds)

    def __call__(self, rows: Expected, unfamiliar: float = 0) -> Forecast:
        """By the held-out rows of the kind that most of these are.

        `unfamiliar` is the share of them, beyond chance, of which little can be said.
        """
        own = (self.outcomes, *self.of_kinds)[np.bincount(rows.kinds).argmax()]
        return replace(self, outcomes=own or self.outcomes).forecast(rows, unfamiliar)

    @abstractmethod
    def forecast(self, rows: Expected, unfamiliar: float) -> Forecast:
        """By its `outcomes`."""

    def _periods(self, rng: np.random.Generator) -> np.ndarray:
        """Draws of how far a period lies from the others, on the scale of `between_periods`."""
        return (self.outcomes.between_periods or 0) * rng.standard_t(_INDEPENDENT_PERIODS, _DRAWS)

    @abstractmethod
    def scores(self, errors: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> pd.Series:
        """The same scores as they came out, from each row's actual error."""

    @abstractmethod
    def error_of(self, scores: pd.Series) -> float:
        """The `error` that goes with these."""

    def usual_error(self) -> float:
        """What it would estimate for the held-out rows themselves."""
        errors, positive = self.outcomes.expected.numpy(), self.outcomes.positive.numpy()
        return self(Expected(errors, positive, np.zeros(len(errors), int))).error

    def held_out(self) -> pd.Series:
        known = self.outcomes
        return self.scores(known.errors.numpy(), known.positive.numpy(), known.weights.numpy())


@dataclass(frozen=True, eq=False)
class _ForClasses(Forecaster):
    classes: int

    def forecast(self, rows: Expected, unfamiliar: float) -> Forecast:
        rng, (best, covariance) = np.random.default_rng(0), self._correction()
        # Rows of like confidence are drawn together.
        keys = 2 * np.round(10 * _log_odds(rows.errors)) + rows.positive
        _, first, bins, counts = np.unique(keys, True, True, True)
        odds, positive = np.bincount(bins, _log_odds(rows.errors)) / counts, rows.positive[first]
        x = _features(odds, positive)
        wrong = scipy.special.expit(odds + x @ best)
        estimate = self._scores(wrong * counts, counts, positive)
        usual = _features(_log_odds(self.outcomes.expected.numpy()), self.outcomes.positive.numpy())
        before = scipy.special.expit(usual[:, 1] + usual @ best).mean()
        moved = _log_odds(1 - estimate["accuracy"]) - _log_odds(before)
        odds = odds + rng.multivariate_normal(best, covariance, _DRAWS) @ x.T
        odds += _MISJUDGED * abs(moved) * rng.normal(size=(_DRAWS, 1))
        odds += self._periods(rng.spawn(1)[0])[:, None]
        draws = self._scores(rng.binomial(counts, scipy.special.expit(odds)), counts, positive)
        scores = _with_ranges(estimate, draws)
        guess = np.where(scores.index == "accuracy", 1 / self.classes, 0)
        scores["lower"] -= unfamiliar * (scores["lower"] - guess).clip(lower=0)
        # The model may also doubt unfamiliar rows that it gets right.
        spare = (self.held_out() - scores["upper"]).clip(lower=0).fillna(0)
        scores["upper"] += unfamiliar * spare / 2
        return Forecast(scores, float(1 - estimate["accuracy"]), 1 - draws["accuracy"])

    def scores(self, errors: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> pd.Series:
        return pd.Series(self._scores(errors * weights, weights, positive), dtype=float)

    def error_of(self, scores: pd.Series) -> float:
        return float(1 - scores["accuracy"])

    def _scores(
        self, wrong: np.ndarray, counts: np.ndarray, positive: np.ndarray
    ) -> dict[str, np.ndarray]:
        """From the number of mistakes in each bin, along the last axis."""
        found = {"accuracy": 1 - wrong.sum(-1) / counts.sum()}
        if self.classes == 2:
            hits, missed = (counts - wrong) @ positive, wrong @ ~positive
            with np.errstate(invalid="ignore"):  # With no such rows there is no such score.
                found |= {"precision": hits / (counts @ positive), "recall": hits / (hits + missed)}
        return found

    def _correction(self) -> tuple[np.ndarray, np.ndarray]:
        """A logistic regression's weights and their covariance. Zero leaves the model's odds."""
        known = self.outcomes
        odds, wrong, weights = (
            _log_odds(known.expected.numpy()),
            known.errors.numpy(),
            known.weights.numpy(),
        )
        x = _features(odds, known.positive.numpy())

        def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
            z = odds + x @ w
            value = weights @ (np.logaddexp(0, z) - wrong * z) + ((w / _PRIOR) ** 2).sum() / 2
            return value, (weights * (scipy.special.expit(z) - wrong)) @ x + w / _PRIOR**2

        def hessian(w: np.ndarray) -> np.ndarray:
            p = scipy.special.expit(odds + x @ w)
            return (x.T * weights * p * (1 - p)) @ x + np.diag(_PRIOR**-2)

        best = scipy.optimize.minimize(loss, np.zeros(3), (), "trust-exact", True, hessian).x
        return best * self.corrects, np.linalg.inv(hessian(best))


@dataclass(frozen=True, eq=False)
class _ForAmounts(Forecaster):
    """For errors of any size, which are taken to be some multiple of those expected."""

    def mean_error(self, rows: Expected, least_scatter: float) -> tuple[float, np.ndarray]:
        """The estimate, and draws of it. `least_scatter` is for a row's error over its expected."""
        rng, known = np.random.default_rng(0), self.outcomes
        usual, errors, weights = known.expected.numpy(), known.errors.numpy(), known.weights.numpy()
        total = max(weights @ errors, 1e-300)
        ratio = total / (weights @ usual)
        expected = rows.errors.clip(1e-150, 1e150)
        estimate = expected.mean() * (ratio if self.corrects else 1)
        # Each is the variance of the logarithm of the mean error.
        scatter = self.scatter(errors, ratio * usual, weights)
        chance = max(scatter, least_scatter) * ((expected / expected.sum()) ** 2).sum()
        doubt = weights @ ((errors - ratio * usual) / total) ** 2
        moved = (_MISJUDGED * np.log(expected.mean() / np.average(usual, weights=weights))) ** 2
        draws = estimate * rng.gamma(1 / chance, chance, _DRAWS)
        draws *= rng.lognormal(0, np.sqrt(doubt + moved), _DRAWS)
        return estimate, draws * np.exp(self._periods(rng).clip(-100, 100))

    def scatter(self, errors: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> float:
        return np.cov(errors / expected, aweights=weights, ddof=0).item()


@dataclass(frozen=True, eq=False)
class _ForShares(_ForAmounts):
    """A row's error is the share of its pixels or words that are wrong."""

    classes: int

    def forecast(self, rows: Expected, unfamiliar: float) -> Forecast:
        error, draws = self.mean_error(rows, _LEAST_SCATTER_OF_SHARES)
        draws = draws * np.random.default_rng(1).lognormal(0, _BETWEEN_SCENES, _DRAWS)
        error, draws = min(error, 1), draws.clip(max=1)
        scores = _with_ranges({"accuracy": np.array(1 - error)}, {"accuracy": 1 - draws})
        scores["lower"] -= unfamiliar * (scores["lower"] - 1 / self.classes).clip(lower=0)
        return Forecast(scores, float(error), draws)

    def scatter(self, errors: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> float:
        # One mistake in a sure sentence would swamp a variance of ratios.
        return float(weights @ (errors - expected) ** 2 / max(weights @ expected**2, 1e-300))

    def scores(self, errors: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> pd.Series:
        return pd.Series({"accuracy": 1 - np.average(errors, weights=weights)})

    def error_of(self, scores: pd.Series) -> float:
        return float(1 - scores["accuracy"])


@dataclass(frozen=True, eq=False)
class _ForNumbers(_ForAmounts):
    def forecast(self, rows: Expected, unfamiliar: float) -> Forecast:
        # The squares of normal noise scatter by 2.
        estimate, squares = self.mean_error(rows, least_scatter=2)
        draws = np.sqrt(squares)
        scores = _with_ranges({"rmse": np.sqrt(estimate)}, {"rmse": draws})
        scores["upper"] *= np.sqrt(1 + unfamiliar * (_WORST_VARIANCE - 1))
        return Forecast(scores, float(np.sqrt(estimate)), draws)

    def scores(self, errors: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> pd.Series:
        return pd.Series({"rmse": np.sqrt(np.average(errors, weights=weights))})

    def error_of(self, scores: pd.Series) -> float:
        return float(scores["rmse"])


def _with_ranges(estimates: dict[str, np.ndarray], draws: dict[str, np.ndarray]) -> pd.DataFrame:
    best = pd.Series(estimates, dtype=float)
    ends = pd.DataFrame(draws).quantile([(1 - LEVEL) / 2, (1 + LEVEL) / 2]).to_numpy()
    lower, upper = np.fmin(ends[0], best), np.fmax(ends[1], best)
    return pd.DataFrame({"estimate": best, "lower": lower, "upper": upper})


def _log_odds(errors: np.ndarray) -> np.ndarray:
    return scipy.special.logit(np.clip(errors, 1e-5, 1 - 1e-5))


def _features(odds: np.ndarray, positive: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(odds)), odds, positive])
