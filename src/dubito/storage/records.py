"""Frozen dataclasses that turn into JSON plus tensors, and back, without running code."""

import datetime
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import Field, fields, is_dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.errors import DubitoError
from dubito.storage import kinds

T = TypeVar("T")

_LARGEST_ARRAY = 2**30
# Other kinds of label: the type, and the ways to text and back.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda span: str(pd.Timedelta(span)), pd.Timedelta),
}

FEWEST_ROWS = 5
"""Whatever a default model keeps of its data summarises at least so many rows."""

UNSTORED = {"stored": False}
"""Field metadata for what must stay out of a file, such as a user's code."""
OPTIONAL = {"hashed": False, "omit_default": True}
"""Field metadata for a later addition: checkpoints ignore it, and files omit it if it is None."""


def stored_as(name: str) -> dict[str, str]:
    """Field metadata for a field that files and checkpoints know by another name."""
    return {"stored_as": name}


def stored_name(field: Field[Any]) -> str:
    """The name that files and checkpoints know a field by."""
    return field.metadata.get("stored_as", field.name)


class Record:
    """A dataclass whose fields are JSON values, tensors, arrays or other records.

    The `kind` given in the class statement and the field names are part of the file format: a
    new field needs a default, and a renamed one needs `stored_as`. A kind from outside dubito is
    stored as "package:kind", so that none can take another's place.

    Beside the kind stands `holds_rows`: False if the record keeps only weights and summaries, or
    else the words for what it keeps of single rows.
    """

    kind: ClassVar[str]
    holds_rows: ClassVar[str | Literal[False]] = False
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(
        cls, kind: str | None = None, holds_rows: str | Literal[False] | None = None
    ) -> None:
        package = cls.__module__.partition(".")[0]
        if holds_rows is not None:
            cls.holds_rows = holds_rows
        elif kind is not None and package == "dubito":
            raise TypeError(f"{cls.__name__} must declare holds_rows beside its kind.")
        if kind is not None:
            cls.kind = kind if package == "dubito" else f"{package}:{kind}"
            kinds.register(cls.kind, cls)

    @property
    def is_summarised(self) -> bool:
        """For a kind that `holds_rows`: whether this one has only summaries of them after all."""
        return False

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        """Rebuild from the stored fields. `supplied` holds what the user handed to `load`."""
        return cls(**stored)

    def check_storable(self) -> None:
        """Raise if this record holds something that no file can."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves out cached properties, which may hold modules and locks."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


def stored_fields(record: type[Record]) -> dict[str, str]:
    """The fields that a file holds: from the name in the file to the name in Python."""
    return {stored_name(each): each.name for each in fields(record) if each.metadata != UNSTORED}


def walk(value: Any, kind: type[T]) -> Iterator[T]:
    """Everything of one kind among a dataclass and the dataclasses inside it, outermost first."""
    if isinstance(value, kind):
        yield value
    if isinstance(value, tuple):
        for part in value:
            yield from walk(part, kind)
    elif is_dataclass(value) and not isinstance(value, type):
        for each in fields(value):
            if each.metadata != UNSTORED:
                yield from walk(getattr(value, each.name), kind)


def rows_held(value: Any) -> list[str]:
    """What the records in a value keep of single rows, in words."""
    each = (record for record in walk(value, Record) if not record.is_summarised)
    return list(dict.fromkeys(record.holds_rows for record in each if record.holds_rows))


def with_replaced(value: Any, new: Mapping[int, Any]) -> Any:
    """A copy in which whatever `walk` would meet is replaced, if its `id` is in `new`."""
    if id(value) in new:
        return new[id(value)]
    if type(value) is tuple:
        parts = tuple(with_replaced(part, new) for part in value)
        return value if all(map(operator.is_, parts, value)) else parts
    if not is_dataclass(value) or isinstance(value, type):
        return value
    old = {f.name: getattr(value, f.name) for f in fields(value) if f.metadata != UNSTORED}
    changed = {k: now for k, was in old.items() if (now := with_replaced(was, new)) is not was}
    return replace(value, **changed) if changed else value


def with_each(value: T, kind: type[Any], change: Callable[[Any], Any]) -> T:
    """A copy in which everything of one kind has gone through `change`."""
    parts = ((part, change(part)) for part in walk(value, kind))
    return with_replaced(value, {id(part): new for part, new in parts if new is not part})


def flatten(value: Any) -> tuple[Any, dict[str, Tensor]]:
    """Split a value into a JSON tree and the tensors that it refers to."""
    tensors: dict[str, Tensor] = {}
    keys: dict[int, str] = {}

    def visit(item: Any) -> Any:
        if isinstance(item, Record):
            item.check_storable()
            if "kind" not in vars(type(item)):
                raise DubitoError(
                    f"{type(item).__name__} cannot be stored, since it has no name in a file. "
                    f'Declare it as class {type(item).__name__}(..., kind="a-name").'
                )
            names = stored_fields(type(item))
            optional = {each.name for each in fields(item) if each.metadata == OPTIONAL}
            stored = {
                key: visit(value)
                for key, name in names.items()
                if (value := getattr(item, name)) is not None or name not in optional
            }
            return {"kind": item.kind, "fields": stored}
        if isinstance(item, Tensor):
            # A tensor that several members share is stored once.
            if id(item) not in keys:
                keys[id(item)] = key = str(len(tensors))
                tensors[key] = item.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": keys[id(item)]}
        if isinstance(item, np.ndarray):
            plain = item.astype(np.int64) if item.dtype.kind in "mM" else item
            return {"array": visit(plain.tolist()), "dtype": item.dtype.str}
        if isinstance(item, np.datetime64 | np.timedelta64):
            return {"scalar": visit(np.array([item]))}
        if isinstance(item, np.generic):
            return visit(item.item())
        if isinstance(item, list | tuple):
            return [visit(part) for part in item]
        if isinstance(item, dict):
            return {"items": {key: visit(part) for key, part in item.items()}}
        if isinstance(item, float) and not math.isfinite(item):
            return {"float": str(item)}
        if isinstance(item, datetime.date):
            return {"datetime" if isinstance(item, datetime.datetime) else "date": item.isoformat()}
        for name, (kind, write, _) in _AS_TEXT.items():
            if isinstance(item, kind):
                return {name: write(item)}
        if item is None or isinstance(item, bool | int | float | str):
            return item
        raise DubitoError(
            f"A {type(item).__name__} ({item!r}) cannot be stored without running code on load. "
            "Use text, numbers, booleans or dates for labels and column names."
        )

    return visit(value), tensors


def unflatten(tree: Any, tensors: Mapping[str, Tensor], supplied: Mapping[str, Any]) -> Any:
    """The reverse of `flatten`. Lists come back as tuples."""

    def visit(item: Any) -> Any:
        match item:
            case list():
                return tuple(visit(part) for part in item)
            case {"kind": kind, "fields": dict(stored)}:
                record = kinds.look_up(kind)
                names = stored_fields(record)
                for key in stored.keys() - names.keys():
                    raise kinds.unknown(kind, f" with a field {key!r}")
                return record.restore({names[k]: visit(v) for k, v in stored.items()}, supplied)
            case {"tensor": key}:
                return tensors[key]
            case {"array": values, "dtype": dtype}:
                dtype = "T" if str(dtype).startswith(("StringDType", "|T")) else dtype
                if np.dtype(dtype).itemsize * np.size(values) > _LARGEST_ARRAY:
                    raise ValueError("its labels are too large")
                return np.array(visit(values), dtype=dtype)
            case {"items": dict(items)}:
                return {key: visit(part) for key, part in items.items()}
            case {"scalar": array}:
                return visit(array)[0]
            case {"float": text}:
                return float(text)
            case {"datetime": text}:
                return datetime.datetime.fromisoformat(text)
            case {"date": text}:
                return datetime.date.fromisoformat(text)
            case dict() if len(item) == 1 and item.keys() <= _AS_TEXT.keys():
                ((name, text),) = item.items()
                return _AS_TEXT[name][2](text)
            case dict():
                raise KeyError(f"unknown entry {sorted(item)}")
        return item

    return visit(tree)


def is_storable(value: Any) -> bool:
    """Whether a file can hold it."""
    try:
        flatten(value)
    except DubitoError:
        return False
    return True
