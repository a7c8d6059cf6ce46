"""Choosing a setting on stand-in shifts.

Clean validation rows cannot tell which value holds up under shift, and choosing on the shifted test
data is not open to a real user. So one model is trained for each value, and the one kept has the
lowest NLL(validation rows) + `caution` · NLL(the same rows under stand-ins).

Source: Petrulionyte 2021 poses the problem, for the weight of a diversity penalty.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from dubito.core.data import Data
from dubito.core.fitted import Fitted, WithDetails
from dubito.core.input_spec import ARRAYS
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan
from dubito.data.transforms import stand_ins
from dubito.errors import DubitoError, check_choice, check_number
from dubito.methods.combining.members import ESTIMATOR_SETTINGS, Variant
from dubito.methods.diversity.ncl import NCL
from dubito.methods.shift.novelty import BANK_ROWS, Novelty
from dubito.methods.shift.proxy_shifts import (
    SELECTION_ROWS,
    check_stand_ins,
    in_memory,
    shifted,
    without_a_cluster,
)
from dubito.methods.shift.unlabelled import density_ratio_weights


@dataclass(frozen=True)
class Select(Method):
    """The `base` method, at the one of the `values` of a `setting` that does best on stand-ins.

    Parameters
    ----------
    base : Method
        The method to tune.
    setting : str
        One of the estimator's, such as "lr", or an option of the base; "gate_method.prior_variance"
        reaches into a nested method. Where both have the name, as with "schedule", the base's is
        "method.schedule".
    values : list or None
        The values to try. None, for a number among the base's own options, is that number times
        1/4, 1 and 4.
    on : list of str, callable or StandIn, or None
        The stand-ins to score on. None is splices and scrambles for images, and resampled, noise
        and extrapolation for a table.
    caution : float
        How much the stand-ins count against the clean rows.

    Examples
    --------
    >>> from dubito.methods import PairwiseCE
    >>> print(Select(PairwiseCE(), "weight", [0.1, 0.3, 1]))
    select(pairwise-ce, values=[0.1, 0.3, 1])
    """

    base: Method = field(default=NCL())
    setting: str = "weight"
    values: tuple[Any, ...] | None = None
    on: Any = None
    caution: float = 1.0

    name = "select"
    takes_dense_targets = False
    traits = Trait.CHOOSES
    supported_inputs = ARRAYS
    needs_pixels = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("caution", self.caution)
        if self.on is not None:
            object.__setattr__(self, "on", stand_ins.checked(self.on))
        if self.values is not None:
            if np.isscalar(self.values) or not len(self.values):
                raise DubitoError(f"values must be a list of some to try; got {self.values!r}.")
            object.__setattr__(self, "values", tuple(self.values))
            _candidates(self)

    uses_unlabelled = True

    def resolve(self, plan: Plan, data: Data) -> Select:
        method, spec = self, data.inputs
        if self.on is None:
            if not stand_ins.on_offer(spec):
                raise DubitoError("select has stand-ins for tables and images. Give yours as on=.")
            method = replace(method, on=stand_ins.usual("select", spec))
        if self.values is None:
            base = self.base.resolve(plan, data)
            current: Any = getattr(base, self.setting, None)
            if type(current) not in (int, float):
                raise DubitoError(
                    f"select needs the values of {self.setting} to try. Give values=."
                )
            values = tuple(current * factor for factor in (1 / 4, 1, 4))
            method = replace(
                method, base=base, values=_usable(base, self.setting, values, plan, data)
            )
        return method

    def ignored_options(self, plan: Plan, data: Data) -> dict[str, str]:
        if self.resolve(plan, data).on:
            return {}
        return {"caution": "there are no stand-ins to select on"}

    def inner_methods(self) -> list[Method]:
        return _candidates(self) or [self.base]

    def fit(self, plan: Plan, data: Data) -> Fitted:
        method = self.resolve(plan, data)
        candidates = [candidate.resolve(plan, data) for candidate in _candidates(method)]
        check_stand_ins(method.on, data, None)
        data = replace(data, reserved=True)
        rows = in_memory(data.validation_for(self.name), SELECTION_ROWS)
        changes = [stand_ins.look_up(e, rows.spec) for e in method.on if e != stand_ins.CLUSTERS]
        parts = [rows, shifted(rows, changes, SELECTION_ROWS, plan.seeds[0])] if changes else [rows]
        second = without_a_cluster(plan, data) if stand_ins.CLUSTERS in method.on else None
        caution = self.caution / 2 if changes and second else self.caution
        shares = zip(parts, [1, caution], strict=False)
        weights = np.concatenate(
            [share * p.weights.numpy() / p.total_weight for p, share in shares]
        )
        if data.unlabelled is not None:
            novelty = Novelty.of(None, in_memory(data.train, BANK_ROWS), rows.x, rows.x.device)
            weights += density_ratio_weights(
                [novelty(part.x) for part in parts], novelty(data.unlabelled)
            ).numpy()

        best, losses = None, []
        for candidate in candidates:
            fitted = candidate.fit(plan, data)
            each = [fitted.log_probs(part, plan) for part in parts]
            loss = -weights @ np.concatenate(each)
            if second:
                model = candidate.fit(*second[:2])
                loss -= caution * model.log_likelihood(second[2], plan) / second[2].total_weight
            losses.append(float(loss))
            if np.argmin(losses) == len(losses) - 1:
                best = fitted
        assert best is not None
        chosen = str(candidates[np.argmin(losses)])
        return WithDetails(best, {"chosen": chosen, "losses": np.array(losses)})


def _candidates(select: Select) -> list[Method]:
    return [_with(select.base, select.setting, value) for value in select.values or ()]


def _with(method: Any, path: str, value: Any) -> Method:
    if path in ESTIMATOR_SETTINGS:
        return Variant(method, ((path, value),))
    return _with_option(method, path.removeprefix("method."), value)


def _with_option(method: Any, path: str, value: Any) -> Method:
    name, _, rest = path.partition(".")
    if not isinstance(method, Method):
        raise DubitoError(f"Cannot set {path} on {method!r}, which is no method. Check setting.")
    check_choice(f"setting of {method.name}", name, [field.name for field in fields(method)])
    return replace(
        method, **{name: _with_option(getattr(method, name), rest, value) if rest else value}
    )


def _usable(base: Method, setting: str, values: tuple[Any, ...], plan: Plan, data: Data) -> Any:
    """The values that the base does not refuse."""
    usable = []
    for value in values:
        with suppress(DubitoError):
            _with(base, setting, value).resolve(plan, data)
            usable.append(value)
    return tuple(usable)
