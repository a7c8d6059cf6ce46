"""A rule that decides or defers each row, for `decide` and `dubito predict`."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from dubito.api.model import Model
from dubito.calibration.adaptive import Adaptive
from dubito.decisions.costs import cheapest, cost_matrix
from dubito.decisions.risk import limit_for
from dubito.errors import DubitoError, check_number
from dubito.likelihoods.categorical import Categorical, ClassMixture
from dubito.likelihoods.distribution import Distribution


@dataclass(frozen=True, eq=False)
class Rule:
    """For one target."""

    costs: np.ndarray
    """(true, decided)."""
    defer: float | None
    limit: float
    """The greatest expected cost at which a row is decided."""

    def __call__(self, predicted: ClassMixture, unfamiliar: np.ndarray) -> dict[str, np.ndarray]:
        places, cost = cheapest(predicted.probs.numpy(), self.costs)
        deferred = (cost > self.limit) | unfamiliar
        return {
            "decision": predicted.classes[places],
            "deferred": deferred,
            "expected_cost": cost if self.defer is None else np.where(deferred, self.defer, cost),
        }


@dataclass(frozen=True, eq=False)
class Policy:
    """A rule for each target."""

    rules: Mapping[str | None, Rule]

    @classmethod
    def of(
        cls,
        model: Model,
        costs: Any = None,
        defer: float | None = None,
        max_error: float | None = None,
        confidence: float = 0.95,
    ) -> Policy:
        """From the arguments of `decide`, checked."""
        if model.likelihood.task != Categorical.task:
            raise DubitoError(
                "Decisions are among classes, and this model predicts a number. Leave the costs "
                "and max_error out, and act on its intervals."
            )
        if defer is not None:
            check_number("defer", defer, -math.inf)
        if max_error is not None:
            check_number("max_error", max_error, 0, 1, "()")
            check_number("confidence", confidence, 0.5, 1, "[)")
            if costs is not None or defer is not None:
                raise DubitoError("Give either the costs or max_error, since each sets the rule.")
        rules = {}
        for name, view in model.views().items():
            limit = math.inf if defer is None else defer
            if max_error is not None:
                limit = _limit(view, max_error, confidence)
            matrix = cost_matrix(costs, view.likelihood.labels)
            rules[name] = Rule(matrix, defer, limit)
        return cls(rules)

    def columns(self, predicted: Distribution, unfamiliar: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(self.rules.items(), predicted.marginals or [predicted], strict=True)
        return {
            f"{target}_{name}" if target else name: column
            for (target, rule), part in parts
            for name, column in rule(cast(ClassMixture, part), unfamiliar).items()
        }


def decided(model: Model, X: Any, policy: Policy) -> pd.DataFrame:
    """What `decide` returns."""
    parts = model.flagged(X, model.monitor() if model.reference else None)
    found = pd.concat((pd.DataFrame(policy.columns(*part)) for part in parts), ignore_index=True)
    return found.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else found


def _limit(model: Model, max_error: float, confidence: float) -> float:
    if model.unadapted:
        raise DubitoError(
            "max_error rests on labelled rows like the new ones, and this model was adapted to "
            "rows that had shifted. Calibrate it on some of those, with their labels."
        )
    limit, warning = limit_for(model.held_out_outcomes("max_error"), max_error, confidence)
    if warning:
        warnings.warn(warning, stacklevel=4)
    elif isinstance(model.conformal, Adaptive):
        warnings.warn(
            "max_error rests on the rows of the last fit or calibration, and not on those given "
            "to update. If the data has drifted, calibrate on recent rows.",
            stacklevel=4,
        )
    return limit
