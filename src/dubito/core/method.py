"""The interface of a method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import fields, replace
from typing import ClassVar

from dubito.core.data import Data
from dubito.core.expression import Named
from dubito.core.fitted import Fitted
from dubito.core.input_spec import ANY_INPUTS, InputKind, check_inputs
from dubito.core.plan import Plan
from dubito.errors import DubitoError
from dubito.storage.records import walk


class Method(Named, ABC):
    """A frozen dataclass that edits the plan, calls its `base` method, and edits the result.

    A plan may already hold several members; the method then applies to each. A setting that
    cannot work is refused in `__post_init__`, or in `fit` before the base is called.
    """

    supported_inputs: ClassVar[frozenset[InputKind]] = ANY_INPUTS

    def __post_init__(self) -> None:
        if "base" in self.__dataclass_fields__ and not isinstance(vars(self)["base"], Method):
            raise DubitoError(
                f"{self.name} wraps another method, but got {vars(self)['base']!r}. "
                "Give a method first, and settings by name."
            )

    @abstractmethod
    def fit(self, plan: Plan, data: Data) -> Fitted:
        """Train."""

    @property
    def gives_networks(self) -> bool:
        """Whether `fit` returns plain `Networks`, which other methods can build on."""
        return False

    @property
    def cross_fits(self) -> bool:
        """Whether its model has `held_out` predictions even without validation rows."""
        return False

    @property
    def is_post_hoc(self) -> bool:
        """Whether it has anything to add to a trained network without training it further."""
        return False

    def resolve(self, plan: Plan, data: Data) -> Method:
        """The same method with every automatic choice made."""
        inner = {field.name: getattr(self, field.name) for field in fields(self)}
        changes = {k: v.resolve(plan, data) for k, v in inner.items() if isinstance(v, Method)}
        return replace(self, **changes)


def check_supported(method: Method, plan: Plan, data: Data) -> None:
    """Refuse data that a method, or one inside it, has not declared that it takes."""
    for each in walk(method, Method):
        check_inputs(getattr(each, "name", str(each)), each.supported_inputs, data.inputs)
