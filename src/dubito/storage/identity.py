"""Describing a setting in text that is the same in every process, and in every release.

A checkpoint holds a hash of this text. So each of dubito's classes and functions that can be part
of a plan has a tag, which stays as it is whatever the code is called.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from torch import Tensor

from dubito.storage.archive import digest
from dubito.storage.records import stored_name

T = TypeVar("T")

NOT_HASHED = {"hashed": False}
"""Field metadata for what is stored but has no effect on training. `UNSTORED` implies it."""

_TAG = "__checkpoint_tag__"


def checkpoint_tag(tag: str) -> Callable[[T], T]:
    """Decorate a class or a function with the name that checkpoints know it by."""

    def decorate(code: T) -> T:
        setattr(code, _TAG, tag)
        return code

    return decorate


def tag_of(kind: type) -> str:
    """A class's tag, or else its name, as for a user's class or a public one."""
    return vars(kind).get(_TAG, kind.__name__)


def describe(value: Any) -> str:
    """The text for a tensor, a collection, a dataclass, a function or a plain value."""
    if isinstance(value, Tensor):
        return digest([value])
    if isinstance(value, tuple | list):
        return f"[{','.join(map(describe, value))}]"
    if isinstance(value, dict):
        return describe(list(value.items()))
    if is_dataclass(value):
        hashed = [each for each in fields(value) if each.metadata.keys() <= {"stored_as"}]
        named = [(stored_name(each), getattr(value, each.name)) for each in hashed]
        return tag_of(type(value)) + describe(named)
    if hasattr(value, "tolist"):
        return describe(value.tolist())
    if callable(value) and hasattr(value, "__qualname__"):
        return getattr(value, _TAG, value.__qualname__)
    if callable(value):
        return tag_of(type(value))
    return repr(float(value) if isinstance(value, int) and abs(value) < 2**53 else value)
