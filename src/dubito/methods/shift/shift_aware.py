"""Caution on unfamiliar inputs, learned from stand-in shifts.

Two steps, neither of which sees a real shift. In training, a `share` of each batch is replaced by
stand-ins: the network learns to see through those that keep their sense, and to give no answer to
those that do not. Afterwards each row gets a temperature T(x) that grows with its distance from the
training rows, fitted to minimise NLL(validation rows) + `caution` · NLL(other stand-ins).

Sources: Hendrycks, Mazeika and Dietterich 2019 (https://arxiv.org/abs/1812.04606) for training on
outliers; Modas et al. 2022 (https://arxiv.org/abs/2112.13547) for random filters and tones; Sun et
al. 2022 (https://arxiv.org/abs/2204.06507) for distances between features; Tomani et al. 2021
(https://arxiv.org/abs/2012.10988) and 2023 for calibrating on perturbed rows and by density.
`benchmarks/unseen-shifts.md` has the measurements.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from dubito.core.data import Data
from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.input_spec import ARRAYS
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan
from dubito.core.tensor_batch import InputBatch
from dubito.data.transforms import stand_ins
from dubito.data.transforms.augment import Compose
from dubito.errors import DubitoError, check_number
from dubito.methods.ensembles.ensemble import Ensemble
from dubito.methods.shift.distance_temperature import (
    DistanceTemperature,
    fit_distance_temperature,
    score_on_proxy_shifts,
)
from dubito.methods.shift.proxy_shifts import PartialBatchAugment, check_stand_ins
from dubito.storage.records import stored_as
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.scored import Scored


@dataclass(frozen=True)
class ShiftAware(Method):
    """The `base` method, trained on stand-in shifts and less sure of unfamiliar inputs.

    Parameters
    ----------
    base : Method
        The method to train and calibrate.
    train : list of str, callable or StandIn, or None
        The stand-ins to train on; an empty list skips that step. None is filters, tones and
        scrambles for images, and none for other inputs.
    calibrate : list of str, callable or StandIn, or None
        The stand-ins that each row's temperature is fitted on; an empty list skips that step. None
        is splices for images, and resampled, noise and extrapolation for a table.
    without : list of str
        Names of single shifts, such as "fog". The stand-ins that resemble one are left out.
    share : float
        The share of each batch that is replaced by the `train` stand-ins.
    caution : float or None
        How much the `calibrate` stand-ins count against the clean rows. None is 0.01 for a table
        and 0.05 otherwise.

    Examples
    --------
    >>> print(ShiftAware(without=["translation"]))
    shift-aware(without=[translation])
    """

    base: Method = field(default=Ensemble())
    train: Any = None
    calibrate: Any = None
    without: Any = ()
    share: float = 0.25
    caution: float | None = None

    name = "shift-aware"
    takes_dense_targets = False
    takes_several_targets = True
    traits = Trait.CHOOSES
    base_traits = Trait.CROSS_FITS
    supported_inputs = ARRAYS
    needs_pixels = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("share", self.share, 0, 1, "(]")
        if self.caution is not None:
            check_number("caution", self.caution)
        for step in ("train", "calibrate"):
            if getattr(self, step) is not None:
                object.__setattr__(self, step, stand_ins.checked(getattr(self, step)))
        object.__setattr__(self, "without", stand_ins.shift_names(self.without))
        if stand_ins.CLUSTERS in (self.train or ()):
            raise DubitoError("The stand-in 'clusters' changes no row. Move it to calibrate.")

    @property
    def uses_unlabelled(self) -> bool:
        return bool(self.calibrate)

    def resolve(self, plan: Plan, data: Data) -> ShiftAware:
        spec = data.inputs
        if not stand_ins.on_offer(spec) and self.train is None and self.calibrate is None:
            raise DubitoError(
                f"{self.name} has stand-ins for tables and images, but a row of X has {spec}. "
                "Give your own as calibrate=, or use method='temperature(ensemble)'."
            )
        train, calibrate = (
            stand_ins.unlike(
                stand_ins.usual(step, spec) if given is None else given, self.without, spec
            )
            for step, given in (("train", self.train), ("calibrate", self.calibrate))
        )
        base, caution = self.base.resolve(plan, data), self.caution
        if caution is None:
            caution = 0.01 if spec.is_flat else 0.05
        return replace(
            self, base=base, train=train, calibrate=calibrate, without=(), caution=caution
        )

    def ignored_options(self, plan: Plan, data: Data) -> dict[str, str]:
        method, ignored = self.resolve(plan, data), {}
        if not method.train:
            ignored["share"] = "there are no stand-ins to train on; a table has only those in train"
        if not method.calibrate:
            ignored["caution"] = "there are no stand-ins to calibrate on"
        return ignored

    def fit(self, plan: Plan, data: Data) -> Fitted:
        method, spec = self.resolve(plan, data), data.inputs
        check_stand_ins(method.train, data, None)
        check_stand_ins(method.calibrate, data, self.name)
        plan = self._with_stand_ins(plan, data)
        fitted = method.base.fit(plan, data)
        if not method.calibrate:
            return fitted
        # Ordinary rows keep the base's confidence where the validation rows cannot set another:
        # a table's are often few, and a base that cross-fits may have trained on them.
        level = 0.0 if spec.is_flat or method.base.cross_fits else None
        results = score_on_proxy_shifts(fitted, method.base, method.calibrate, plan, data)
        temperature = fit_distance_temperature(results, method.caution or 0, level)
        return RowTempered(fitted, temperature, method.base.cross_fits)

    def refit(self, first: Fitted, plan: Plan, data: Data) -> Fitted:
        base, plan = self.base.resolve(plan, data), self._with_stand_ins(plan, data)
        if not (self.resolve(plan, data).calibrate and isinstance(first, RowTempered)):
            return base.refit(first, plan, data)
        return replace(first, base=base.refit(first.base, plan, data))

    def _with_stand_ins(self, plan: Plan, data: Data) -> Plan:
        if not (entries := self.resolve(plan, data).train):
            return plan
        chosen = tuple(stand_ins.look_up(entry, data.inputs) for entry in entries)
        augment = Compose((plan.augment, PartialBatchAugment(chosen, self.share)))
        return replace(plan, augment=augment)


@dataclass(frozen=True, eq=False, repr=False)
class RowTempered(FittedWrapper, kind="cautious", holds_rows=False):
    """A model with a temperature for each row."""

    temperature: DistanceTemperature = field(metadata=stored_as("growth"))
    cross_fitted: bool

    beyond_networks = "the temperature that rises for unfamiliar rows"

    @property
    def passes(self) -> int:
        return self.base.passes + bool(self.temperature.novelty.layers)

    def forward(self, x: InputBatch) -> Distribution:
        return self.base(x).tempered(self.temperature(x))

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.base.held_out(plan, data) if self.cross_fitted else super().held_out(plan, data)

    def details(self) -> dict[str, Any]:
        return self.base.details() | {"least_temperature": math.exp(self.temperature.level)}
