"""A rule that decides or defers each row, for `decide` and `dubito predict`."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dubito.errors import DubitoError, check_number
from dubito.uncertainty.calibration.outcomes import Outcomes
from dubito.uncertainty.distribution import Distribution, in_parts
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.scored import Scored
from dubito.use.decide.costs import cheapest, cost_matrix, costs_of_a_miss
from dubito.use.decide.risk import limit_for
from dubito.use.predict.calibrated import Calibrated

# A number's expected cost is the mean over its quantiles at these levels.
_LEVELS = (np.arange(200) + 0.5) / 200


class Rule(ABC):
    """For one target."""

    defer: float | None = None

    @abstractmethod
    def __call__(self, predicted: Any, unfamiliar: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of `decide`."""

    @abstractmethod
    def tried(self, scored: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With no row deferred: each decision's expected cost, its real cost, and its error."""


@dataclass(frozen=True, eq=False)
class ClassRule(Rule):
    costs: np.ndarray
    """(true, decided)."""
    limits: np.ndarray
    """For each kind of row, the greatest expected cost at which it is decided."""
    defer: float | None = None

    def __call__(self, predicted: Any, unfamiliar: np.ndarray) -> dict[str, np.ndarray]:
        places, cost = cheapest(predicted.probs.numpy(), self.costs)
        deferred = (cost > self.limits[predicted.row_kinds.numpy()]) | unfamiliar
        return {
            "decision": predicted.classes[places],
            "deferred": deferred,
            "expected_cost": cost if self.defer is None else np.where(deferred, self.defer, cost),
        }

    def tried(self, scored: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y = scored.targets.numpy()
        places, expected = cheapest(scored.distribution.expectations().numpy(), self.costs)
        return expected, self.costs[y, places], (places != y).astype(float)


@dataclass(frozen=True, eq=False)
class NumberRule(Rule):
    """The newsvendor's: the quantile at which one more unit saves as much as it costs."""

    under: float
    over: float

    def __call__(self, predicted: Any, unfamiliar: np.ndarray) -> dict[str, np.ndarray]:
        decision, expected = in_parts(predicted, self._decided).T
        return {"decision": decision, "expected_cost": expected}

    def tried(self, scored: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        decision, expected = in_parts(scored.distribution, self._decided).T
        y = scored.targets.numpy()
        return expected, self._cost(y - decision), (y - decision) ** 2

    def _decided(self, predicted: Any) -> np.ndarray:
        quantile = predicted.predictive.quantile
        decision = quantile(self.under / (self.under + self.over)).numpy()
        costs = (self._cost(quantile(level).numpy() - decision) for level in _LEVELS)
        return np.column_stack([decision, sum(costs) / len(_LEVELS)])

    def _cost(self, shortfall: np.ndarray) -> np.ndarray:
        return np.maximum(self.under * shortfall, -self.over * shortfall)


@dataclass(frozen=True, eq=False)
class Policy:
    """A rule for each target."""

    rules: Mapping[str | None, Rule]

    @classmethod
    def of(
        cls,
        model: Calibrated,
        costs: Any = None,
        defer: float | None = None,
        max_error: float | None = None,
        confidence: float = 0.95,
    ) -> Policy:
        """From the arguments of `decide`, checked."""
        model.check_not_dense("decide")
        if model.likelihood.task != Categorical.task:
            if defer is not None or max_error is not None:
                raise DubitoError(
                    "Deferring is for classes, and this model predicts a number. Give only the "
                    "costs of each unit under and over, or act on its intervals."
                )
            return cls(dict.fromkeys(model.views(), NumberRule(*costs_of_a_miss(costs))))
        if defer is not None:
            check_number("defer", defer, -math.inf)
        if max_error is not None:
            check_number("max_error", max_error, 0, 1, "()")
            check_number("confidence", confidence, 0.5, 1, "[)")
            if costs is not None or defer is not None:
                raise DubitoError("Give either the costs or max_error, since each sets the rule.")
        rules: dict[str | None, Rule] = {}
        for name, view in model.views().items():
            limits = [math.inf if defer is None else defer] * (1 + len(view.kinds))
            if max_error is not None:
                limits = _limits(view, max_error, confidence)
            matrix = cost_matrix(costs, view.likelihood.labels)
            rules[name] = ClassRule(matrix, np.array(limits), defer)
        return cls(rules)

    def columns(self, predicted: Distribution, unfamiliar: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(self.rules.items(), predicted.marginals or [predicted], strict=True)
        return {
            f"{target}_{name}" if target else name: column
            for (target, rule), part in parts
            for name, column in rule(part, unfamiliar).items()
        }


def decided(model: Calibrated, X: Any, policy: Policy) -> pd.DataFrame:
    """What `decide` returns."""
    defers = model.reference and model.likelihood.task == Categorical.task
    parts = model.flagged(X, model.monitor() if defers else None)
    found = pd.concat((pd.DataFrame(policy.columns(*part)) for part in parts), ignore_index=True)
    return found.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else found


def _limits(model: Calibrated, max_error: float, confidence: float) -> list[float]:
    """For each kind of row."""
    if model.is_adapted:
        raise DubitoError(
            "max_error rests on labelled rows like the new ones, and this model was adapted to "
            "rows that had shifted. Calibrate it on some of those, with their labels."
        )
    limit, warning = limit_for(model.held_out_outcomes("max_error"), max_error, confidence)
    if warning:
        warnings.warn(warning, stacklevel=4)
    return [limit, *(_limit_or_none(k.outcomes, max_error, confidence) for k in model.kinds)]


def _limit_or_none(outcomes: Outcomes | None, max_error: float, confidence: float) -> float:
    """Where a kind's held-out rows cannot bear out the promise, all of its rows are deferred."""
    with suppress(DubitoError):
        if outcomes:
            return limit_for(outcomes, max_error, confidence).expected_error
    return -math.inf
