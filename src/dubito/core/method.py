"""The interface of a method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from enum import Flag, auto
from functools import reduce
from itertools import chain
from typing import ClassVar

from dubito.core.data import Data
from dubito.core.expression import Named
from dubito.core.fitted import Fitted
from dubito.core.input_spec import ANY_INPUTS, InputKind, check_inputs
from dubito.core.plan import Plan
from dubito.core.trial import Trial
from dubito.errors import DubitoError
from dubito.likelihoods.base import Likelihood
from dubito.likelihoods.distribution import Distribution
from dubito.storage.records import walk


class Trait(Flag):
    """What other methods may count on. `Method` explains each."""

    GIVES_NETWORKS = auto()
    CROSS_FITS = auto()
    POST_HOC = auto()
    CHOOSES = auto()
    """It decides more on the validation rows than when to stop."""


class Method(Named, ABC):
    """A frozen dataclass that edits the plan, calls its `base` method, and edits the result.

    A plan may already hold several members; the method then applies to each. A setting that
    cannot work is refused in `__post_init__`, or in `fit` before the base is called.
    """

    supported_likelihoods: ClassVar[tuple[type[Likelihood], ...]] = (Likelihood,)
    """The tasks that it takes. Any other is refused before training, with `task_advice`."""
    task_advice: ClassVar[str] = "Use method='ensemble'."
    supported_inputs: ClassVar[frozenset[InputKind]] = ANY_INPUTS
    traits: ClassVar[Trait] = Trait(0)
    base_traits: ClassVar[Trait] = Trait(0)
    """Those that it has if its base does."""

    def __post_init__(self) -> None:
        if "base" in self.__dataclass_fields__ and not isinstance(vars(self)["base"], Method):
            raise DubitoError(
                f"{self.name} wraps another method, but got {vars(self)['base']!r}. "
                "Give a method first, and settings by name."
            )

    @abstractmethod
    def fit(self, plan: Plan, data: Data) -> Fitted:
        """Train."""

    def refit(self, first: Fitted, plan: Plan, data: Data) -> Fitted:
        """For rows in time order: train again with the newest too, which `first` was scored on.

        It runs for as long as the first fit found best. A method that has more to choose than
        that holds out other rows instead.
        """
        assert data.whole is not None
        if any(Trait.CHOOSES in each.traits or _is_plugin(each) for each in walk(self, Method)):
            return self.fit(plan, data.with_the_newest(plan.seeds[0]))
        if plan.patience is not None and (epochs := first.best_epochs()):
            plan = plan.using(epochs=epochs)
        alike = (each for each in walk(first, Likelihood) if type(each) is type(plan.likelihood))
        plan = replace(plan, likelihood=next(alike, plan.likelihood))
        return self.fit(
            plan, replace(data, train=data.whole, validation=None, whole=None, refitting=True)
        )

    def rehearse(
        self, fitted: Fitted, plan: Plan, trials: Sequence[Trial]
    ) -> list[Distribution] | None:
        """What a model like `fitted` predicts for each trial's tested rows, having learned only
        from that trial's own. With None, a plain network stands in for it.
        """
        return None

    @classmethod
    def supports_likelihood(cls, likelihood: Likelihood) -> bool:
        """Whether it has declared that likelihood."""
        return isinstance(likelihood, cls.supported_likelihoods)

    @property
    def gives_networks(self) -> bool:
        """Whether `fit` returns plain `Networks`, which other methods can build on."""
        return self._has(Trait.GIVES_NETWORKS, lambda base: base.gives_networks)

    @property
    def cross_fits(self) -> bool:
        """Whether its model has `held_out` predictions even without validation rows."""
        return self._has(Trait.CROSS_FITS, lambda base: base.cross_fits)

    @property
    def is_post_hoc(self) -> bool:
        """Whether it has anything to add to a trained network without training it further."""
        return self._has(Trait.POST_HOC, lambda base: base.is_post_hoc)

    @property
    def uses_unlabelled(self) -> bool:
        """Whether it looks at `Data.unlabelled`."""
        return False

    @property
    def needs_pixels(self) -> bool:
        """Whether it works on images themselves, so that `auto` must take no backbone for them."""
        return any(inner.needs_pixels for inner in _held_by(self))

    def ignored_options(self, plan: Plan, data: Data) -> dict[str, str]:
        """The options that can have no effect on this fit, each with the reason."""
        return {}

    def inner_methods(self) -> list[Method]:
        """The methods that it runs on the same task."""
        return _held_by(self)

    def _has(self, trait: Trait, ask: Callable[[Method], bool]) -> bool:
        return trait in self.traits or (trait in self.base_traits and ask(vars(self)["base"]))

    def resolve(self, plan: Plan, data: Data) -> Method:
        """The same method with every automatic choice made."""
        inner = {field.name: getattr(self, field.name) for field in fields(self)}
        changes = {k: v.resolve(plan, data) for k, v in inner.items() if isinstance(v, Method)}
        return replace(self, **changes)


def check_supported(method: Method, plan: Plan, data: Data) -> None:
    """Refuse data that a method, or one that it will run, has not declared that it takes."""
    name, likelihood = getattr(method, "name", None) or str(method), plan.likelihood
    if not method.supports_likelihood(likelihood):
        raise DubitoError(
            f"{name} does not take {likelihood.task} with a {likelihood.kind} likelihood. "
            f"{method.task_advice}"
        )
    check_inputs(name, method.supported_inputs, data.inputs)
    if _is_plugin(method):
        return  # A plug-in may hold methods that it only chooses among.
    for inner in _held_by(method):
        check_supported(inner, plan, data)


def ignored_settings(method: Method, plan: Plan, data: Data) -> Iterator[str]:
    """A note on each option that was changed from its default and can have no effect."""
    if _is_plugin(method):
        return
    for path, reason in method.ignored_options(plan, data).items():
        *parents, option = path.split(".")
        owner = reduce(getattr, parents, method)
        if getattr(owner, option) != owner.__dataclass_fields__[option].default:
            yield f"{method.name} ignores {path}, since {reason}. Leave it out."
    for inner in method.inner_methods():
        yield from ignored_settings(inner, plan, data)


def _is_plugin(method: Method) -> bool:
    return not type(method).__module__.startswith("dubito.")


def _held_by(method: Method) -> list[Method]:
    values = (value if isinstance(value, tuple) else [value] for value in vars(method).values())
    return [inner for inner in chain.from_iterable(values) if isinstance(inner, Method)]
