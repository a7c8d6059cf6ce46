"""Dictionary inputs: structured arrays as they are read, and a `TensorBatch` once encoded."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dubito.arrays import check_finite, to_numpy
from dubito.core.tensor_batch import TensorBatch
from dubito.errors import DubitoError, listed
from dubito.storage.records import Record, stored_as

Entry = tuple[str, str, tuple[int, ...]]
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


@dataclass(frozen=True)
class DictionaryLayout(Record, kind="packing", holds_rows=False):
    """Encodes rows, and as a hook on a module, hands it a batch's entries as arguments."""

    floats: str
    """The type of the module's weights."""
    entries: tuple[Entry, ...] = field(default=(), metadata=stored_as("fields"))
    """As in training. New rows may have other shapes. A wrapped module takes any entries."""

    traceable = True

    def suited_to(self, records: np.ndarray) -> DictionaryLayout:
        """The same, with these rows' entries."""
        types = self._types(records).items()
        return replace(self, entries=tuple((k, dtype, records[k].shape[1:]) for k, dtype in types))

    def encode(self, records: np.ndarray, start: int = 0) -> TensorBatch:
        """For rows that begin at row `start` of X."""
        tensors = {}
        for key, dtype in self._types(records).items():
            check_finite(values := records[key], f"X[{key!r}]", start)
            if values.dtype.kind == "f" and "float" not in dtype and (values % 1).any():
                raise DubitoError(
                    f"X[{key!r}] has fractions, but it had whole numbers in training."
                )
            tensors[key] = torch.from_numpy(np.array(values, dtype, order="C"))
        return TensorBatch.of(tensors)

    def __call__(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        if not args or not isinstance(args[0], TensorBatch):
            return None
        floats, entries = getattr(torch, self.floats), args[0].entries.items()
        batch = {key: x.to(floats) if x.is_floating_point() else x for key, x in entries}
        return _arguments(module, batch)

    def _types(self, records: np.ndarray) -> dict[str, str]:
        types = {key: dtype for key, dtype, _ in self.entries}
        if missing := [key for key in types if key not in keys_of(records)]:
            raise DubitoError(f"X lacks {listed(missing)}. Give a dictionary with {listed(types)}.")
        return types or {key: self._type(records[key].dtype) for key in keys_of(records)}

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
