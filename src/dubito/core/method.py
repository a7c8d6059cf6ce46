"""The interface of a method."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from enum import Flag, auto
from functools import reduce
from itertools import chain
from numbers import Integral
from typing import ClassVar

from dubito.core.data import Data
from dubito.core.expression import Named
from dubito.core.fitted import Fitted
from dubito.core.input_spec import ANY_INPUTS, InputKind, check_inputs
from dubito.core.plan import Plan
from dubito.core.trial import Trial
from dubito.errors import DubitoError
from dubito.storage.records import walk
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.dense import Dense

_MULTIPLYING_OPTIONS = "members experts passes samples views cycles folds repeats".split()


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
    takes_several_targets: ClassVar[bool] = False
    """Whether its networks give all targets at once. If not, it is fitted to each in turn."""
    takes_dense_targets: ClassVar[bool] = True
    """Whether it works with a target for each pixel or word, as any that only edits a plan does."""
    is_automatic: ClassVar[bool] = False
    """Whether it picks another method to suit the data, and so leaves other choices open too."""
    adapts_backbone: ClassVar[bool] = False
    """Whether it trains inside a backbone, and so needs pixels or tokens and not their features."""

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
        if any(Trait.CHOOSES in each.traits or is_plugin(each) for each in walk(self, Method)):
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
        if isinstance(likelihood, Dense):
            return cls.takes_dense_targets and cls.supports_likelihood(likelihood.base)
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

    @property
    def member_count(self) -> int:
        """How many members it makes of each one that it is given, as far as its options tell."""
        options = (getattr(self, name, None) for name in _MULTIPLYING_OPTIONS)
        own = math.prod(int(count) for count in options if isinstance(count, Integral))
        base = getattr(self, "base", None)
        return own * base.member_count if isinstance(base, Method) else own

    @property
    def states_members(self) -> bool:
        """Whether it says how many networks there are, where others take those they are given."""
        own = self.is_automatic or hasattr(self, "members") or hasattr(self, "experts")
        return own or any(inner.states_members for inner in _held_by(self))

    @property
    def trains_only_networks(self) -> bool:
        """If not, some members cannot learn from a user's loss or from soft labels."""
        return all(inner.trains_only_networks for inner in _held_by(self))

    def cautions(self, changed_settings: Sequence[str]) -> list[str]:
        """What to warn a user of, who has changed these settings of the training."""
        return []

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
    if isinstance(likelihood, Dense):
        if not method.takes_dense_targets:
            raise DubitoError(
                f"{name} needs one target for each row, and these are for each pixel or word. Use "
                "a method such as ensemble, mc-dropout or swag."
            )
        likelihood = likelihood.base
    if not method.supports_likelihood(likelihood):
        raise DubitoError(
            f"{name} does not take {likelihood.task} with a {likelihood.kind} likelihood. "
            f"{method.task_advice}"
        )
    check_inputs(name, method.supported_inputs, data.inputs)
    if is_plugin(method):
        return  # A plug-in may hold methods that it only chooses among.
    for inner in _held_by(method):
        check_supported(inner, plan, data)


def ignored_settings(method: Method, plan: Plan, data: Data) -> Iterator[str]:
    """A note on each option that was changed from its default and can have no effect."""
    if is_plugin(method):
        return
    for path, reason in method.ignored_options(plan, data).items():
        *parents, option = path.split(".")
        owner = reduce(getattr, parents, method)
        if getattr(owner, option) != owner.__dataclass_fields__[option].default:
            yield f"{method.name} ignores {path}, since {reason}. Leave it out."
    for inner in method.inner_methods():
        yield from ignored_settings(inner, plan, data)


def is_plugin(method: Method) -> bool:
    """Whether it comes from another package."""
    return not type(method).__module__.startswith("dubito.")


def _held_by(method: Method) -> list[Method]:
    values = (value if isinstance(value, tuple) else [value] for value in vars(method).values())
    return [inner for inner in chain.from_iterable(values) if isinstance(inner, Method)]
