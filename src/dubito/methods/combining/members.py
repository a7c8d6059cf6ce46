"""The unlike members that averaging and stacking take."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from dubito.core.architecture import Architecture
from dubito.core.data import Data
from dubito.core.expression import Call, parse, to_string
from dubito.core.fitted import Fitted, pooled
from dubito.core.method import Method, check_supported
from dubito.core.plan import Plan
from dubito.core.schedules import SCHEDULES
from dubito.core.seeds import derive
from dubito.errors import DubitoError, check_choice, check_count
from dubito.methods.combining.sklearn_member import NAMED, SklearnMember
from dubito.methods.combining.weights import per_member
from dubito.methods.single import Single
from dubito.nets.built_in import BuiltIn, check_name, pick
from dubito.nets.user.module import UserModule
from dubito.transforms.augment import augmentation

# What a member may set for itself. In a string only the first six, which no method has too.
_SETTINGS = "net epochs batch_size optimizer lr weight_decay".split()
ESTIMATOR_SETTINGS = [*_SETTINGS, *"momentum clip schedule patience augment".split()]
_TABLE_MEMBERS = ("single", "gradient-boosting", "linear")
# scikit-learn's models take the rows whole, in memory.
_MOST_VALUES = 2**27


@dataclass(frozen=True)
class Combination(Method):
    """A method over `members`: methods, estimators, scikit-learn models, or strings for them."""

    members: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        if self.members is None:
            return
        if not isinstance(self.members, tuple | list) or not self.members:
            raise DubitoError(
                f"{self.name} takes a list of members, such as [ensemble, gradient-boosting]; "
                f"got {self.members!r}."
            )
        object.__setattr__(self, "members", tuple(map(as_member, self.members)))

    @abstractmethod
    def combine(self, members: list[tuple[Method, Plan]], data: Data) -> Fitted:
        """Train and weigh the members, each of which has a plan with one seed."""

    def resolve(self, plan: Plan, data: Data) -> Combination:
        members = map(as_member, self.members or usual_members(plan, data))
        return replace(self, members=tuple(member.resolve(plan, data) for member in members))

    def fit(self, plan: Plan, data: Data) -> Fitted:
        method, models = self.resolve(plan, data), []
        for member in method.members or ():
            if isinstance(member, SklearnMember):
                check_supported(member, plan, data)
                member.check(plan)
        for alone, rows in per_member(plan, data, self.name):
            members = [
                (member, replace(alone, seeds=(derive(alone.seeds[0], "unlike", index),)))
                for index, member in enumerate(method.members or ())
            ]
            models.append(method.combine(members, rows))
        return pooled(models)


@dataclass(frozen=True)
class Variant(Method):
    """The `base` method with some of the estimator's settings changed, such as `net` or `lr`."""

    base: Method
    settings: tuple[tuple[str, Any], ...]

    def __str__(self) -> str:
        call = parse(str(self.base))
        return to_string(call._replace(options=call.options | dict(self.settings)))

    @property
    def gives_networks(self) -> bool:
        return self.base.gives_networks

    @property
    def cross_fits(self) -> bool:
        return self.base.cross_fits

    def resolve(self, plan: Plan, data: Data) -> Variant:
        plan = self.edit(plan, data)
        plan.architecture.build(0)  # One that does not suit the data fails before any training.
        return replace(self, base=self.base.resolve(plan, data))

    def fit(self, plan: Plan, data: Data) -> Fitted:
        return self.base.fit(self.edit(plan, data), data)

    def edit(self, plan: Plan, data: Data) -> Plan:
        """The plan with these settings."""
        settings = dict(self.settings)
        for name in {"epochs", "batch_size", "patience"} & settings.keys():
            if (name, settings[name]) != ("patience", None):
                check_count(name, settings[name])
        if isinstance(schedule := settings.get("schedule"), str):
            check_choice("schedule", schedule, SCHEDULES)
            settings["schedule"] = SCHEDULES[schedule]
        if "augment" in settings:
            settings["augment"] = augmentation(settings["augment"], data.inputs)
        if "net" in settings:
            settings["architecture"] = _architecture(settings.pop("net"), plan, data)
            plan = replace(plan, unset=plan.unset - {"net"})
        return plan.using(**settings)


def as_member(given: Any) -> Method:
    """One entry of `members`, as a method."""
    from dubito import methods  # The list holds the methods that are built on this file.

    if isinstance(given, Method):
        return given
    if isinstance(given, str):
        call = parse(given)
        if call.name in NAMED:
            return SklearnMember.named(call)
        if call.name not in methods.registry():
            try:
                check_name(given)
            except DubitoError:
                check_choice("member", call.name, [*methods.names(), *NAMED])
            return Variant(Single(), (("net", to_string(call)),))
        settings = {k: _plain(v) for k, v in call.options.items() if k in _SETTINGS}
        rest = {k: v for k, v in call.options.items() if k not in _SETTINGS}
        method = methods.parse(to_string(call._replace(options=rest)))
    elif hasattr(given, "predict_dist") and not isinstance(given, type):
        params, usual = given.get_params(deep=False), type(given)().get_params()
        if params["pretrained"] or hasattr(params["net"], "predict_dist"):
            raise DubitoError("A member trains from the start. For trained ones use dubito.wrap.")
        settings = {k: params[k] for k in ESTIMATOR_SETTINGS if params[k] != usual[k]}
        method = methods.parse(params["method"])
    else:
        return SklearnMember(given)
    return Variant(method, tuple(settings.items())) if settings else method


def usual_members(plan: Plan, data: Data, networks_only: bool = False) -> tuple[str, ...]:
    """The members where none are given: as unlike as the data allows."""
    spec = data.inputs
    if not spec.suits_built_in:
        return ("single",) * 3
    if spec.is_image:
        return "single", "single", "mlp"
    if networks_only or spec.shape[0] * len(data.train) >= _MOST_VALUES:
        return "single", "single", "mlp(hidden=[64])"
    return _TABLE_MEMBERS


def _plain(value: Any) -> Any:
    return to_string(value) if isinstance(value, Call) else value


def _architecture(net: Any, plan: Plan, data: Data) -> Architecture:
    spec, likelihood = data.inputs, plan.likelihood
    if not isinstance(net, str):
        module = UserModule.of(net).sized_for(spec, plan.architecture)
        suited = likelihood.suited_to(module.endings())
        if getattr(suited, "centre", None) != getattr(likelihood, "centre", None):
            raise DubitoError(
                f"{module.label}'s mean is bounded, so it cannot reach a standardised target. "
                "End it in a linear layer."
            )
        return module
    check_name(net)
    if isinstance(plan.architecture, BuiltIn):
        return replace(plan.architecture, net=pick(net, spec))
    if not spec.suits_built_in:
        raise DubitoError(f"{net} takes a table or images of float32. Give a module of your own.")
    # A user's module gets the rows as they were given, but a built-in one needs them standardised.
    most = max(2**22 // math.prod(spec.shape), 2)
    x = data.train.thinned(most).head(most).transpose(0, 1).flatten(1)
    scale = x.std(1, correction=0)
    return BuiltIn(
        pick(net, spec), spec.shape, likelihood.width, x.mean(1), scale.where(scale > 0, 1)
    )
