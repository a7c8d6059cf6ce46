"""Methods from other packages, found through their entry points."""

from __future__ import annotations

import inspect
import warnings
from collections import UserDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pkgutil import resolve_name
from typing import Any, Self

from dubito.choices import plugin_entries
from dubito.core.expression import is_name
from dubito.core.method import Method
from dubito.errors import DubitoError
from dubito.storage.records import Record, walk


class Registry(UserDict[str, Any]):
    """Every method's class by name. Looking one up imports it, or says what is wrong."""

    def __init__(self, built_in: Mapping[str, str], reserved: Iterable[str]) -> None:
        """`built_in` says where each class is. `reserved` has other names that are taken."""
        super().__init__(built_in)
        self.plugins: dict[str, list[EntryPoint]] = {}
        self.failures: dict[str, str] = {}
        taken = {*self, *reserved}
        for entry in plugin_entries():
            if entry.name in taken or not is_name(entry.name):
                why = "is one of dubito's own" if entry.name in taken else "cannot be a method's"
                warnings.warn(
                    f"The plug-in {_package(entry)} is ignored for {entry.name!r}, since that "
                    f"name {why}. Its author must choose another.",
                    stacklevel=2,
                )
            else:
                self.plugins.setdefault(entry.name, []).append(entry)
        self.update(sorted(self.plugins.items()))

    def __getitem__(self, name: str) -> type[Method]:
        if name not in self.plugins:
            return resolve_name(self.data[name])
        entry, *others = self.plugins[name]
        if others:
            packages = " and ".join(sorted(map(_package, self.plugins[name])))
            raise DubitoError(f"The plug-ins {packages} each offer {name!r}. Keep only one.")
        try:
            return _checked(entry.load(), name)
        except (Exception, SystemExit) as error:
            raise DubitoError(
                f"The method {name!r} of the plug-in {_package(entry)} cannot be loaded "
                f"({type(error).__name__}: {error}). Upgrade or mend that package."
            ) from error

    def working(self, names: Iterable[str] | None = None) -> dict[str, type[Method]]:
        """Import those or all methods. Gives those that work, with the rest in `failures`."""
        found, self.failures = {}, {}
        for name in self if names is None else names:
            try:
                found[name] = self[name]
            except DubitoError as error:
                self.failures[name] = str(error)
        return found

    def needed_for(self, method: Method) -> RequiredPlugins | None:
        """The plug-ins that a method is made of, if there are any."""
        names = {getattr(each, "name", None) for each in walk(method, Method)}
        used = {name: _package(each[0]) for name, each in self.plugins.items() if name in names}
        return RequiredPlugins(used) if used else None


@dataclass(frozen=True)
class RequiredPlugins(Record, kind="plug-ins", holds_rows=False):
    """The package behind each plug-in method of a model. It is only ever shown, never imported."""

    packages: dict[str, str]

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        registry = supplied["methods"]
        for name, package in stored["packages"].items():
            if name not in registry:
                raise DubitoError(
                    f"This model was trained with {name!r} from the plug-in {package!r}, which is "
                    "not installed. Install that package if you trust it, and load the model again."
                )
            if name in registry.failures:
                raise DubitoError(registry.failures[name])
        return cls(**stored)


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def _checked(found: Any, name: str) -> type[Method]:
    if not (inspect.isclass(found) and issubclass(found, Method)) or inspect.isabstract(found):
        raise TypeError("it must be a subclass of dubito.plugin.Method, with a fit")
    if "__dataclass_fields__" not in vars(found):
        raise TypeError("it must be a dataclass")
    if getattr(found, "name", None) != name:
        raise TypeError(f"its class must have name = {name!r}")
    return found
