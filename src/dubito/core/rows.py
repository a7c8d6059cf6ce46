"""Encoded training rows, as the loop and the methods see them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dubito.core.seeds import derive, generator
from dubito.errors import DubitoError
from dubito.storage.archive import digest


class Batch(NamedTuple):
    """One batch for each of several shuffles; every tensor begins (shuffles, rows)."""

    x: Tensor
    y: Tensor
    index: Tensor  # type: ignore[assignment]


class Rows(ABC):
    """Inputs with their targets `y`. The targets are in memory; the inputs need not be."""

    y: Tensor

    def __len__(self) -> int:
        return len(self.y)

    @abstractmethod
    def take(self, index: Tensor) -> Rows:
        """The rows at these ascending positions."""

    @abstractmethod
    def chunks(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Every row once, as (x, y), in order."""

    @abstractmethod
    def batches(
        self, seeds: Sequence[int], sizes: Sequence[int], samples: Tensor | None = None
    ) -> Iterator[Batch]:
        """One epoch in batches of these sizes, as `shuffles` orders it."""

    def head(self, size: int) -> Tensor:
        """The first inputs, to try a network on."""
        return next(self.chunks(size))[0]

    def thinned(self, most: int) -> Rows:
        """At most that many rows, evenly spaced."""
        return self if len(self) <= most else self.take(torch.arange(most) * len(self) // most)

    def fingerprint(self) -> str:
        """A hash that changes when any value does."""
        return digest(tensor for chunk in self.chunks(1024) for tensor in chunk)

    def to(self, device: torch.device) -> Rows:
        """The rows on that device, if they fit there."""
        return self


def shuffles(seeds: Sequence[int], rows: int, samples: Tensor | None = None) -> Tensor:
    """(seeds, rows): for each seed, a permutation of all positions or of its own `samples`."""
    rows = rows if samples is None else samples.shape[1]
    orders = torch.stack([torch.randperm(rows, generator=generator(seed)) for seed in seeds])
    return orders if samples is None else samples.gather(1, orders)


@dataclass(frozen=True, eq=False)
class TensorRows(Rows):
    """Rows held in memory. Batches are indexed straight from one tensor."""

    x: Tensor
    y: Tensor

    def take(self, index: Tensor) -> TensorRows:
        return TensorRows(self.x[index], self.y[index])

    def chunks(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(self), size):
            yield self.x[start : start + size], self.y[start : start + size]

    def batches(
        self, seeds: Sequence[int], sizes: Sequence[int], samples: Tensor | None = None
    ) -> Iterator[Batch]:
        shape = (len(seeds), -1, *self.x.shape[1:])
        for index in shuffles(seeds, len(self), samples).to(self.x.device).split(list(sizes), 1):
            flat = index.reshape(-1)
            x, y = self.x.index_select(0, flat), self.y.index_select(0, flat)
            yield Batch(x.view(shape), y.view(index.shape), index)

    def to(self, device: torch.device) -> TensorRows:
        if device.type == "cuda" and self.x.nbytes > torch.cuda.mem_get_info(device)[0] / 4:
            return self
        return TensorRows(self.x.to(device), self.y.to(device))


@dataclass(frozen=True)
class Data:
    """The rows to train on, and those held out for stopping and calibration."""

    train: Rows
    validation: Rows | None = None
    unlabelled: Tensor | None = None
    """Inputs from where the model will be used."""
    reserved: bool = False
    """Whether an outer method scores on `validation`, so that not even folds may train on it."""

    def validation_for(self, who: str) -> Rows:
        """The validation rows, which `who` cannot do without."""
        if self.validation is None:
            raise DubitoError(
                f"{who} needs rows that it does not train on, and there are none. "
                "Set validation above 0, or give more rows."
            )
        return self.validation


def held_out(strata: Tensor, share: float, seed: int) -> Tensor:
    """Flag `share` of the rows, evenly over the strata. Each stratum keeps a row to train on."""
    order = shuffles([derive(seed, "split")], len(strata))[0]
    order = order[strata[order].argsort(stable=True)]
    # One row from each stretch of 1/share rows, never the first of its stratum.
    spare = order[1:][strata[order][1:] == strata[order][:-1]]
    count = min(round(share * len(strata)), len(spare))
    held = torch.zeros(len(strata), dtype=torch.bool)
    held[spare[(2 * torch.arange(count) + 1) * len(spare) // max(2 * count, 1)]] = True
    return held


def hold_out(rows: Rows, strata: Tensor, share: float, seed: int) -> Data:
    """Split off the rows that `held_out` flags."""
    held = held_out(strata, share, seed)
    if not held.any():
        return Data(rows)
    return Data(rows.take((~held).nonzero()[:, 0]), rows.take(held.nonzero()[:, 0]))
