"""Training rows that stay in a torch Dataset and are read as they are needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from dubito.core.input_spec import InputSpec
from dubito.core.rows import Batch, RowInfo, Rows, TensorRows, shuffles
from dubito.core.seeds import derive
from dubito.core.tensor_batch import InputBatch, layout_of
from dubito.data.inputs import Inputs
from dubito.data.sources import Chunk, Stream
from dubito.errors import DubitoError
from dubito.uncertainty.likelihoods.base import Likelihood

_WINDOW_BYTES = 64 * 2**20


@dataclass(frozen=True, eq=False)
class IndexedRows(Rows):
    """A dataset that can be indexed: each member gets a full shuffle of its own."""

    stream: Stream
    inputs: Inputs
    positions: Tensor
    y: Tensor
    spec: InputSpec
    info: RowInfo = field(default_factory=RowInfo)
    encode_masks: Callable[[np.ndarray], Tensor] | None = None
    """Masks are read with their images, since the dataset may crop or flip both at random."""

    def take(self, index: Tensor) -> IndexedRows:
        info = self.info.take(index)
        return replace(self, positions=self.positions[index], y=self.y[index], info=info)

    def chunks(self, size: int) -> Iterator[tuple[InputBatch, Tensor]]:
        groups = self.positions.split(size)
        read = self.stream.fetch((int(group[0]), group.tolist()) for group in groups)
        for chunk, y in zip(read, self.y.split(size), strict=True):
            yield self._encoded(chunk, y)

    def batches(
        self, seeds: Sequence[int], sizes: Sequence[int], samples: Tensor | None = None
    ) -> Iterator[Batch]:
        indices = shuffles(seeds, len(self), samples).split(list(sizes), 1)
        read = self.stream.fetch(
            (derive(seed, step), self.positions[own].tolist())
            for step, index in enumerate(indices)
            for seed, own in zip(seeds, index, strict=True)
        )
        for index in indices:
            parts, targets = zip(
                *(self._encoded(next(read), y) for y in self.y[index]), strict=True
            )
            if len({layout_of(part) for part in parts}) > 1:
                raise DubitoError(
                    "The members' batches differ in shape. Pad the rows to one length, "
                    "or use execution='loop'."
                )
            yield Batch(torch.stack(parts), torch.stack(targets), index)

    def _encoded(self, chunk: Chunk, known: Tensor) -> tuple[InputBatch, Tensor]:
        x, y = chunk
        has_masks = self.encode_masks and y is not None
        return self.inputs.encode(x), cast(Any, self.encode_masks)(y) if has_masks else known


@dataclass(frozen=True, eq=False)
class IteratedRows(Rows):
    """A dataset that can only be read in order: members shuffle within a window of it."""

    stream: Stream
    inputs: Inputs
    likelihood: Likelihood
    kept: Tensor
    """One flag for each row of the dataset."""
    y: Tensor
    spec: InputSpec
    info: RowInfo = field(default_factory=RowInfo)

    def take(self, index: Tensor) -> IteratedRows:
        kept = torch.zeros_like(self.kept).index_fill_(0, self.kept.nonzero()[index, 0], True)
        return replace(self, kept=kept, y=self.y[index], info=self.info.take(index))

    def chunks(self, size: int) -> Iterator[tuple[InputBatch, Tensor]]:
        for window in self._windows([len(part) for part in self.y.split(size)]):
            yield window.x, window.y

    def batches(
        self, seeds: Sequence[int], sizes: Sequence[int], samples: Tensor | None = None
    ) -> Iterator[Batch]:
        if samples is not None:
            raise DubitoError(
                "This method resamples the rows, which an IterableDataset does not allow. "
                "Pass a dataset that can be indexed."
            )
        span = max(1, _WINDOW_BYTES // (self.head(1).nbytes * sizes[0]))
        groups = [sizes[start : start + span] for start in range(0, len(sizes), span)]
        start = 0
        for window, group in zip(self._windows([*map(sum, groups)]), groups, strict=True):
            for x, y, index in window.batches([derive(seed, start) for seed in seeds], group):
                yield Batch(x, y, index + start)
            start += len(window)

    def _windows(self, sizes: Sequence[int]) -> Iterator[TensorRows]:
        parts, start = self._read(), 0
        held: list[tuple[InputBatch, Tensor]] = []
        for size in sizes:
            count = sum(len(y) for _, y in held)
            while count < size:
                if (part := next(parts, None)) is None:
                    raise _unsteady()
                held.append(part)
                count += len(part[1])
            held = [part for part in held if len(part[1])]
            if len({layout_of(x, 1) for x, _ in held}) > 1:
                raise DubitoError(
                    "The rows of an IterableDataset differ in shape. Pad them to one length, "
                    "or pass a dataset that can be indexed."
                )
            x, y = map(torch.cat, zip(*held, strict=True))
            # Rows are held out by position, so another order would leak them into training.
            if len(self) < len(self.kept) and not torch.equal(y[:size], self.y[start:][:size]):
                raise _unsteady()
            yield TensorRows(x[:size], y[:size], self.spec)
            held, start = [(x[size:], y[size:])], start + size

    def _read(self) -> Iterator[tuple[InputBatch, Tensor]]:
        start = 0
        for x, y in self.stream.chunks():
            kept = self.kept[start : start + len(x)]
            if y is None or len(kept) < len(x):
                raise _unsteady()
            yield (
                self.inputs.encode(x, start)[kept],
                self.likelihood.encode(y).reshape(-1, *self.y.shape[1:])[kept],
            )
            start += len(x)


def _unsteady() -> DubitoError:
    return DubitoError(
        "An IterableDataset must give the same (x, y) rows in the same order on every pass; "
        "dubito shuffles them itself. With validation=0 the order may vary."
    )
