"""The unlike members that averaging and stacking take."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from dubito.core.data import Data
from dubito.core.expression import Call, parse, to_string
from dubito.core.fitted import Fitted, pooled
from dubito.core.method import Method, Trait, check_supported
from dubito.core.plan import Plan
from dubito.core.seeds import derive
from dubito.errors import DubitoError, check_choice
from dubito.methods import registry
from dubito.methods.combining.sklearn_member import NAMED, SklearnMember
from dubito.methods.settings import (
    DEFAULTS,
    TRAINING_SETTINGS,
    for_plan,
    is_estimator,
    with_settings,
)
from dubito.methods.single import Single
from dubito.methods.subplans import per_member
from dubito.nets.built_in import check_name
from dubito.nets.choosing import another_network
from dubito.uncertainty.likelihoods.dense import Dense

ESTIMATOR_SETTINGS = ["net", *TRAINING_SETTINGS]
"""What a member may set for itself."""
# In a string, only those that no method has an option of the same name for.
_SETTINGS = ("net", "epochs", "batch_size", "optimizer", "lr", "weight_decay")
_TABLE_MEMBERS = ("single", "gradient-boosting", "linear")
# scikit-learn's models take the rows whole, in memory.
_MOST_VALUES = 2**27


@dataclass(frozen=True)
class Combination(Method):
    """A method over `members`: methods, estimators, scikit-learn models, or strings for them."""

    members: tuple[Any, ...] | None = None

    traits = Trait.CHOOSES

    def __post_init__(self) -> None:
        if self.members is None:
            return
        if not isinstance(self.members, tuple | list) or not self.members:
            raise DubitoError(
                f"{self.name} takes a list of members, such as [ensemble, gradient-boosting]; "
                f"got {self.members!r}."
            )
        object.__setattr__(self, "members", tuple(map(as_member, self.members)))

    @property
    def states_members(self) -> bool:
        """Its `members` are methods, each of which takes the networks that it is given."""
        return False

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
                member.check(plan, data)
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

    base_traits = Trait.GIVES_NETWORKS | Trait.CROSS_FITS

    def __str__(self) -> str:
        call = parse(str(self.base))
        return to_string(call._replace(options=call.options | dict(self.settings)))

    @property
    def needs_pixels(self) -> bool:
        return bool({"net", "augment"} & dict(self.settings).keys()) or self.base.needs_pixels

    def resolve(self, plan: Plan, data: Data) -> Variant:
        plan = self.edit(plan, data)
        plan.architecture.build(0)  # One that does not suit the data fails before any training.
        return replace(self, base=self.base.resolve(plan, data))

    def fit(self, plan: Plan, data: Data) -> Fitted:
        return self.base.fit(self.edit(plan, data), data)

    def edit(self, plan: Plan, data: Data) -> Plan:
        """The plan with these settings."""
        settings = dict(self.settings)
        if "net" in settings:
            architecture = another_network(settings.pop("net"), plan, data)
            plan = replace(plan, architecture=architecture, unset=plan.unset - {"net"})
            plan = plan.with_own_loss(plan.own_loss, data.train) if plan.own_loss else plan
        return with_settings(plan, for_plan(settings, data.inputs))


def as_member(given: Any) -> Method:
    """One entry of `members`, as a method."""
    if isinstance(given, Method):
        return given
    if isinstance(given, str):
        call = parse(given)
        if call.name in NAMED:
            return SklearnMember.named(call)
        if call.name not in registry.registry():
            try:
                check_name(given)
            except DubitoError:
                check_choice("member", call.name, [*registry.names(), *NAMED])
            return Variant(Single(), (("net", to_string(call)),))
        settings = {k: _plain(v) for k, v in call.options.items() if k in _SETTINGS}
        rest = {k: v for k, v in call.options.items() if k not in _SETTINGS}
        method = registry.parse(to_string(call._replace(options=rest)))
    elif is_estimator(given):
        params = given.get_params(deep=False)
        if params["pretrained"] or is_estimator(params["net"]):
            raise DubitoError("A member trains from the start. For trained ones use dubito.wrap.")
        if params.get("loss") or params.get("callbacks"):
            raise DubitoError("loss and callbacks serve all members. Give them to the outer model.")
        settings = {
            k: params[k] for k in ESTIMATOR_SETTINGS if params.get(k, DEFAULTS[k]) != DEFAULTS[k]
        }
        method = registry.parse(params["method"])
    else:
        return SklearnMember(given)
    return Variant(method, tuple(settings.items())) if settings else method


def usual_members(plan: Plan, data: Data, networks_only: bool = False) -> tuple[str, ...]:
    """The members where none are given: as unlike as the data allows."""
    spec = data.inputs
    if not spec.suits_built_in:
        return ("single",) * 3
    if spec.is_image:
        return "single", "single", "single" if isinstance(plan.likelihood, Dense) else "mlp"
    networks_only = networks_only or not SklearnMember.supports_likelihood(plan.likelihood)
    if networks_only or spec.shape[0] * len(data.train) >= _MOST_VALUES:
        return "single", "single", "mlp(hidden=[64])"
    return _TABLE_MEMBERS


def _plain(value: Any) -> Any:
    return to_string(value) if isinstance(value, Call) else value
