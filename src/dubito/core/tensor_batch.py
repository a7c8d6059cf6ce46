"""A batch of dictionary inputs, which indexes, moves and joins as one tensor does."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

InputBatch: TypeAlias = Tensor | Any
"""A tensor or a `TensorBatch`. Code that takes both keeps to what they have in common."""


@dataclass(frozen=True, eq=False)
class TensorBatch:
    """Named tensors that share their leading axes: the rows, and perhaps the members before them.

    `shape` is that of those axes alone. An index acts on them, and a string picks an entry.

    >>> batch = TensorBatch.of({"ids": torch.zeros(4, 9), "age": torch.zeros(4)})
    >>> stacked = torch.stack([batch[:3], batch[1:]])
    >>> stacked.shape, stacked["ids"].shape
    (torch.Size([2, 3]), torch.Size([2, 3, 9]))
    """

    entries: dict[str, Tensor]
    shape: torch.Size

    requires_grad = False

    @classmethod
    def of(cls, entries: Mapping[str, Tensor]) -> TensorBatch:
        """From tensors whose first axis is the rows."""
        return cls(dict(entries), next(iter(entries.values())).shape[:1])

    @property
    def device(self) -> torch.device:
        return next(iter(self.entries.values())).device

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.entries.values())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self.entries[index]
        return self.map(lambda tensor: tensor[index])

    def map(self, edit: Callable[[Tensor], Tensor]) -> TensorBatch:
        """The batch with every entry edited alike, along the leading axes."""
        return self._holding([edit(tensor) for tensor in self.entries.values()])

    def to(self, *where: Any, **more: Any) -> TensorBatch:
        return self.map(lambda tensor: tensor.to(*where, **more))

    def cpu(self) -> TensorBatch:
        return self.to("cpu")

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    def flip(self, axis: int) -> TensorBatch:
        return self.map(lambda tensor: tensor.flip(axis))

    def chunk(self, count: int) -> list[TensorBatch]:
        return self.split(math.ceil(len(self) / count))

    def clone(self) -> TensorBatch:
        return self.map(Tensor.clone)

    def detach(self) -> TensorBatch:
        return self.map(Tensor.detach)

    def contiguous(self) -> TensorBatch:
        return self.map(Tensor.contiguous)

    def index_select(self, axis: int, index: Tensor) -> TensorBatch:
        return self.map(lambda tensor: tensor.index_select(axis, index))

    def unflatten(self, axis: int, sizes: Sequence[int]) -> TensorBatch:
        return self.map(lambda tensor: tensor.unflatten(axis, sizes))

    def expand(self, *shape: int) -> TensorBatch:
        return self.map(lambda tensor: tensor.expand(*shape, *tensor.shape[len(self.shape) :]))

    def split(self, sizes: Any, axis: int = 0) -> list[TensorBatch]:
        parts = [tensor.split(sizes, axis) for tensor in self.entries.values()]
        return [self._holding(tensors) for tensors in zip(*parts, strict=True)]

    def is_floating_point(self) -> bool:
        """False, since it is no array of numbers that could be scaled or differentiated."""
        return False

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (torch.cat, torch.stack):
            return NotImplemented
        batches, *rest = args
        columns = ([batch[key] for batch in batches] for key in batches[0].entries)
        return cls._holding(batches[0], [func(each, *rest, **kwargs or {}) for each in columns])

    def _holding(self, tensors: Sequence[Tensor]) -> TensorBatch:
        """Other tensors under the same keys, whose rows have the same shapes."""
        row_axes = next(iter(self.entries.values())).ndim - len(self.shape)
        shape = tensors[0].shape[: tensors[0].ndim - row_axes]
        return TensorBatch(dict(zip(self.entries, tensors, strict=True)), shape)


def tensors_in(x: InputBatch) -> list[Tensor]:
    """A batch's tensors, in order."""
    return list(x.entries.values()) if isinstance(x, TensorBatch) else [x]


def layout_of(x: InputBatch, skip: int = 0) -> tuple[object, ...]:
    """A batch's keys, types and shapes, less its first `skip` axes."""
    if isinstance(x, TensorBatch):
        return tuple((key, layout_of(tensor, skip)) for key, tensor in x.entries.items())
    return x.dtype, x.shape[skip:]


def as_batch(x: Any) -> InputBatch:
    """What a user's function returned, which for a dictionary may be a plain one."""
    return TensorBatch.of(x) if isinstance(x, Mapping) else x
