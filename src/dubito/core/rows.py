"""Encoded training rows, as the loop and the methods see them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.core.input_spec import InputSpec
from dubito.core.seeds import generator
from dubito.core.tensor_batch import InputBatch, layout_of
from dubito.errors import DubitoError
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.maps import Map, sampled
from dubito.uncertainty.scored import Scored

RUNS = 50


class Batch(NamedTuple):
    """One batch for each of several shuffles; every tensor begins (shuffles, rows)."""

    x: InputBatch
    y: Tensor
    index: Tensor  # type: ignore[assignment]


@dataclass(frozen=True, eq=False)
class RowInfo:
    """What else may be known of each row, (rows,). It stays with the row, and on the CPU."""

    weight: Tensor | None = None
    """How many rows it counts for, in float64 and above 0."""
    group: Tensor | None = None
    """A whole number that the rows of one subject share."""
    time: Tensor | None = None
    """In float64; only the order matters."""
    soft_labels: Tensor | None = None
    """(rows, classes): the probabilities that its target was drawn from, which networks learn."""
    draws: Tensor | None = None
    """How often networks train on it, as a sampler's weight says. It still counts as one row."""
    run: Tensor | None = None
    """Which of `RUNS` stretches of the user's order it is in. Frames of a film or sentences of a
    page are alike, so a split keeps a stretch together. Each row still counts as evidence.
    """

    def in_runs(self, rows: int, copies: Tensor | None = None) -> RowInfo:
        """With a `run` for each row, unless it has a group or a time. Copies share one."""
        if not self.independent:
            return self
        run = torch.arange(rows) * RUNS // rows
        if copies is not None:
            run = run.scatter_reduce(0, copies, run, "amin", include_self=False)[copies]
        return replace(self, run=run) if len(run.unique()) > 1 else self

    def with_runs_as_groups(self, count: int) -> RowInfo:
        """So many at most."""
        return (
            self if self.run is None else replace(self, group=self.run * min(count, RUNS) // RUNS)
        )

    def drawn_by(self, draws: Tensor) -> RowInfo:
        """A row that is never drawn is left out, as one of no weight is."""
        weight = self.weight
        if not draws.all():
            weight = (draws > 0) * (torch.ones_like(draws) if weight is None else weight)
        return replace(self, weight=weight, draws=draws)

    @property
    def independent(self) -> bool:
        """Whether rows may be split at random."""
        return self.group is None and self.time is None and self.run is None

    def map(self, edit: Callable[[Tensor], Tensor]) -> RowInfo:
        """With everything that is known edited alike."""
        return RowInfo(**{name: edit(known) for name, known in self._known().items()})

    def take(self, index: Tensor) -> RowInfo:
        return self.map(lambda known: known[index])

    def followed_by(self, other: RowInfo) -> RowInfo:
        """For these rows and then the other's."""
        pairs = self._known().items()
        return RowInfo(**{name: torch.cat([first, getattr(other, name)]) for name, first in pairs})

    def _known(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if values is not None}


class Rows(ABC):
    """Inputs with their targets `y`. The targets are in memory; the inputs need not be."""

    y: Tensor
    spec: InputSpec
    info: RowInfo

    def __len__(self) -> int:
        return len(self.y)

    @property
    def weights(self) -> Tensor:
        """(rows,): how many rows each counts for."""
        weight = self.info.weight
        return torch.ones(len(self), dtype=torch.float64) if weight is None else weight

    @property
    def total_weight(self) -> float:
        """How many rows they count for together."""
        return len(self) if self.info.weight is None else float(self.info.weight.sum())

    def scored_by(self, predicted: Distribution, likelihood: Likelihood) -> Scored:
        """Predictions for these rows, with their targets, weights and groups."""
        return Scored(predicted, likelihood.decode(self.y), *self._weight_and_group(), self)

    def sampled_by(self, maps: Iterable[tuple[Map, Tensor]], likelihood: Dense) -> Scored:
        """The same for a sample of their positions, from each row's map and targets."""
        return sampled(maps, likelihood, len(self), *self._weight_and_group())

    def _weight_and_group(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        known = (self.info.weight, self.info.group)
        weight, group = (None if each is None else each.numpy() for each in known)
        return weight, group

    @abstractmethod
    def take(self, index: Tensor) -> Rows:
        """The rows at these ascending positions."""

    @abstractmethod
    def chunks(self, size: int) -> Iterator[tuple[InputBatch, Tensor]]:
        """Every row once, as (x, y), in order."""

    @abstractmethod
    def batches(
        self, seeds: Sequence[int], sizes: Sequence[int], samples: Tensor | None = None
    ) -> Iterator[Batch]:
        """One epoch in batches of these sizes, as `shuffles` orders it."""

    def head(self, size: int) -> InputBatch:
        """The first inputs, to try a network on."""
        return next(self.chunks(size))[0]

    def thinned(self, most: int) -> Rows:
        """At most that many rows, evenly spaced."""
        return self if len(self) <= most else self.take(torch.arange(most) * len(self) // most)

    def loaded(self) -> TensorRows:
        """The rows in memory, which needs them to be of one shape."""
        xs, ys = zip(*self.chunks(256), strict=True)
        if len({layout_of(x, 1) for x in xs}) > 1:
            raise DubitoError("This method needs rows of one shape. Pad or resize them.")
        return TensorRows(torch.cat(xs), torch.cat(ys), self.spec, self.info)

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
    """Rows held in memory. Batches are indexed straight from `x`, and `take` keeps any order."""

    x: InputBatch
    y: Tensor
    spec: InputSpec
    info: RowInfo = field(default_factory=RowInfo)

    def take(self, index: Tensor) -> TensorRows:
        return TensorRows(self.x[index], self.y[index], self.spec, self.info.take(index))

    def followed_by(self, other: TensorRows) -> TensorRows:
        """These rows and then the other's."""
        x, y = torch.cat([self.x, other.x]), torch.cat([self.y, other.y])
        return TensorRows(x, y, self.spec, self.info.followed_by(other.info))

    def loaded(self) -> TensorRows:
        return self

    def chunks(self, size: int) -> Iterator[tuple[InputBatch, Tensor]]:
        for start in range(0, len(self), size):
            yield self.x[start : start + size], self.y[start : start + size]

    def batches(
        self, seeds: Sequence[int], sizes: Sequence[int], samples: Tensor | None = None
    ) -> Iterator[Batch]:
        for index in shuffles(seeds, len(self), samples).to(self.x.device).split(list(sizes), 1):
            yield self.batch(index)

    def batch(self, index: Tensor) -> Batch:
        """The rows at these positions, (shuffles, rows)."""
        flat = index.reshape(-1)
        x, y = self.x.index_select(0, flat), self.y.index_select(0, flat)
        return Batch(x.unflatten(0, index.shape), y.unflatten(0, index.shape), index)

    def to(self, device: torch.device) -> TensorRows:
        if device.type == "cuda" and self.x.nbytes > torch.cuda.mem_get_info(device)[0] / 4:
            return self
        return TensorRows(self.x.to(device), self.y.to(device), self.spec, self.info)
