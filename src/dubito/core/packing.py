"""Dictionary inputs. They travel as one tensor of bytes, which is opened at the module's door.

So the engine and the methods go on passing one tensor a batch. Before that, a dictionary is a
structured array, which slices and joins by row.
"""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dubito.arrays import check_finite, to_numpy
from dubito.errors import DubitoError, listed
from dubito.storage.records import Record

PACKED = torch.int8
"""No other input reaches a module in this type."""

Field = tuple[str, str, tuple[int, ...]]
"""A key, with the type and the shape of one row's value."""


def as_records(batch: Mapping[Any, Any]) -> np.ndarray:
    """A structured array from a dictionary whose values each have a first axis for the rows."""
    arrays = {str(key): to_numpy(value, f"X[{key!r}]") for key, value in batch.items()}
    for key, array in arrays.items():
        if array.dtype.kind not in "fiub" or not array.ndim:
            raise DubitoError(f"X[{key!r}] is not an array of numbers. Encode it, or leave it out.")
    if len(rows := {len(array) for array in arrays.values()}) != 1:
        sizes = ", ".join(f"{key} has {len(array)}" for key, array in arrays.items())
        raise DubitoError(f"Every entry of X needs the same rows; {sizes or 'it has no entry'}.")
    records = np.empty(rows.pop(), [(key, a.dtype, a.shape[1:]) for key, a in arrays.items()])
    for key, array in arrays.items():
        records[key] = array
    return records


def keys_of(chunk: Any) -> tuple[str, ...]:
    """A structured array's keys. Other rows have none."""
    return (isinstance(chunk, np.ndarray) and chunk.dtype.names) or ()


def refuse_packed(sample: Tensor, who: str) -> None:
    """For whatever would take the bytes for numbers."""
    if sample.dtype == PACKED:
        raise DubitoError(f"{who} needs inputs that are one array, not a dictionary. Use another.")


@dataclass(frozen=True)
class Packing(Record, kind="packing"):
    """Packs rows, and as a hook on a module, unpacks them.

    Rows laid out as `fields` are their bytes alone, so members still stack. Any others, such as
    texts of another length, begin with their layout as JSON. A wrapped module has no `fields`.
    """

    floats: str
    """The type of the module's weights."""
    fields: tuple[Field, ...] = ()

    traceable = True

    def suited_to(self, records: np.ndarray) -> Packing:
        """The same, with these rows' layout as its `fields`."""
        return replace(self, fields=self._layout(records))

    @property
    def width(self) -> int:
        """The bytes in a row that is laid out as `fields`."""
        return np.dtype(list(self.fields)).itemsize

    def pack(self, records: np.ndarray, start: int = 0) -> Tensor:
        """(rows, bytes), for rows that begin at row `start` of X."""
        fields = self._layout(records)
        typed = np.empty(len(records), list(fields))
        for key, dtype, _ in fields:
            check_finite(values := records[key], f"X[{key!r}]", start)
            if values.dtype.kind == "f" and "float" not in dtype and (values % 1).any():
                raise DubitoError(
                    f"X[{key!r}] has fractions, but it had whole numbers in training."
                )
            typed[key] = values
        rows = torch.from_numpy(typed.view(np.int8).reshape(len(typed), -1))
        if fields == self.fields:
            return rows
        text = json.dumps(fields).encode()
        # The width alone must tell the two kinds of row apart.
        text += b" \n" if len(text) + 1 + typed.itemsize == self.width else b"\n"
        return torch.cat([torch.tensor([*text], dtype=PACKED).expand(len(rows), -1), rows], 1)

    def __call__(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        if not args or getattr(args[0], "dtype", None) != PACKED:
            return None
        x, fields, start, batch = args[0], self.fields, 0, {}
        if x.shape[1] != self.width:
            start = int((x[0] == ord("\n")).byte().argmax()) + 1
            fields = json.loads(bytes(x[0, :start].tolist()))
        for key, name, shape in fields:
            dtype = getattr(torch, name)
            part = x[:, start : (start := start + math.prod(shape) * dtype.itemsize)]
            part = part.clone(memory_format=torch.contiguous_format).view(dtype).reshape(-1, *shape)
            batch[key] = part.to(getattr(torch, self.floats)) if dtype.is_floating_point else part
        return _arguments(module, batch)

    def _layout(self, records: np.ndarray) -> tuple[Field, ...]:
        types = {key: dtype for key, dtype, _ in self.fields}
        if missing := [key for key in types if key not in keys_of(records)]:
            raise DubitoError(f"X lacks {listed(missing)}. Give a dictionary with {listed(types)}.")
        types = types or {key: self._type(records[key].dtype) for key in keys_of(records)}
        return tuple((key, dtype, records[key].shape[1:]) for key, dtype in types.items())

    def _type(self, given: np.dtype[Any]) -> str:
        if given.kind == "f":
            return "float64" if self.floats == "float64" else "float32"
        return given.name if given.name in ("bool", "uint8") else "int64"


def _arguments(module: nn.Module, batch: dict[str, Tensor]) -> Any:
    """`forward(**batch)`, or `forward(batch)` where that is the only way to call it."""
    try:
        signature = inspect.signature(module.forward)
    except ValueError:  # A scripted module has none.
        return (), batch
    try:
        signature.bind(**batch)
    except TypeError as error:
        first, *others = signature.parameters.values()
        if first.name not in batch and all(p.default is not p.empty for p in others):
            return (batch,), {}
        raise DubitoError(
            f"X has {listed(batch)}, but the network's forward takes "
            f"{listed(signature.parameters)} ({error}). Name the entries after its arguments."
        ) from None
    return (), batch
