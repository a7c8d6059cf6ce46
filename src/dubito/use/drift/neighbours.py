"""Single rows that are far from the training rows in a network's features.

Sources: Sun et al. 2022 for nearest neighbours; Breunig et al. 2000 for allowing for their density.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.input_spec import InputKind, InputSpec
from dubito.core.privacy import cells_of, means_in
from dubito.core.recording import chunks_of
from dubito.core.tensor_batch import InputBatch
from dubito.engine.networks import Networks
from dubito.errors import DubitoError
from dubito.lazy import sklearn
from dubito.nets.anatomy import WEIGHTED
from dubito.process import one_blas_thread
from dubito.storage.records import OPTIONAL, Record, walk
from dubito.use.drift.outliers import Pairs

_MOST_FEATURES, _ROWS_AT_ONCE, _FOLDS = 512, 64, 8
# The distance is the mean over so many neighbours. Where the training rows are sparse, an ordinary
# row is far from them too. So among so many of the nearest, this share of the spacing is forgiven.
# These and the whitening were chosen on held-out classes and two domains.
_AMONG_CENTRES, _AMONG_ROWS = (1, 12, 0.9), (2, 20, 0.7)
_MOST_AXES, _RIDGE = 96, 2.0
# Chosen on held-out digits and intents. The last layer knows most about what a row shows.
_SOFTENING, _LENGTH_WEIGHT, _LAST_WEIGHT = 0.1, 1.5, 2
_CPU = torch.device("cpu")


class View(Record, ABC):
    """From encoded rows to the points that are compared, (rows, features) on the CPU."""

    @abstractmethod
    def __call__(self, x: InputBatch, device: torch.device = _CPU) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class Directions(View, kind="directions", holds_rows=False):
    """One backbone's features, which are those from `start` to `stop`."""

    start: int
    stop: int

    def __call__(self, x: InputBatch, device: torch.device = _CPU) -> Tensor:
        return F.normalize(x[:, self.start : self.stop].float())


class Layers(NamedTuple):
    """Where to find a network's own features."""

    fitted: Fitted
    device: torch.device
    data: Data | None = None
    """The rows that it was fitted to, if the others are not all new to it."""


@dataclass(frozen=True, eq=False, repr=False)
class Activations(View, kind="activations", holds_rows=False):
    """What a few layers of one member take in, as means and deviations over space or time."""

    network: Networks | None
    layers: tuple[str, ...]
    with_inputs: bool
    centres: tuple[Tensor, ...] = ()
    scales: tuple[Tensor, ...] = ()

    @classmethod
    def of(cls, given: Layers, spec: InputSpec, sample: InputBatch) -> Activations | None:
        """None if there is nothing to look at. It still needs to be `scaled_to` some rows."""
        network = next(walk(given.fitted, Networks), None)
        member, layers = network and network.member(0), tuple[str, ...]()
        # A mean over padding would depend on the rest of the batch.
        flat_only = spec.ragged or spec.kind is InputKind.DICTIONARY
        with suppress(DubitoError):  # Such as a layer that is called by keyword.
            layers = _choose_layers(member, sample.to(given.device), flat_only) if member else ()
        module = member.frozen(given.device)[0].module if member and layers else nn.Module()
        convolves = any(isinstance(each, nn.modules.conv._ConvNd) for each in module.modules())
        with_inputs = spec.kind is InputKind.SEQUENCE and not (convolves or flat_only)
        return (
            cls(member if layers else None, layers, with_inputs) if layers or with_inputs else None
        )

    def parts(self, x: InputBatch, device: torch.device) -> list[Tensor]:
        """Each layer's features as they are."""
        chunks = [self._parts(chunk.to(device)) for chunk in chunks_of(x, _ROWS_AT_ONCE)]
        return [torch.cat(each) for each in zip(*chunks, strict=True)]

    def scaled_to(self, parts: list[Tensor]) -> Activations:
        spreads = [part.std(0, correction=0) for part in parts]
        # A feature that hardly varies should not become all-important.
        scales = tuple(each.clamp(min=max(float(each.mean()), 1e-6)) for each in spreads)
        return replace(self, centres=tuple(part.mean(0) for part in parts), scales=scales)

    def points(self, parts: list[Tensor]) -> Tensor:
        """Each layer's direction from its centre, and the logarithm of its distance from there.

        Plain distances would mostly measure how strong a row's activations are.
        """
        if [part.shape[1:] for part in parts] != [centre.shape for centre in self.centres]:
            raise DubitoError("These rows have another shape than the training rows. Resize them.")
        found = []
        for part, centre, scale in zip(parts, self.centres, self.scales, strict=True):
            z = ((part - centre) / scale).clamp(-1e4, 1e4) / math.sqrt(len(centre))
            length = z.norm(dim=1, keepdim=True) + _SOFTENING
            found.append(torch.cat([z / length, _LENGTH_WEIGHT * length.log()], 1))
        return torch.cat([*found[:-1], _LAST_WEIGHT * found[-1]], 1)

    def __call__(self, x: InputBatch, device: torch.device = _CPU) -> Tensor:
        return self.points(self.parts(x, device))

    @torch.no_grad()
    def _parts(self, x: InputBatch) -> list[Tensor]:
        found = []
        if self.with_inputs:
            steps = (x[:, 1:].float() - x[:, :-1].float()).abs() if x.shape[1] > 1 else x.float()
            found.append(torch.cat([_pooled(x, -1), _pooled(steps, -1)], 1))
        if self.network is not None:
            (member,) = self.network.frozen(x.device)
            calls = member.watch(self.layers, self.network.widened(x))[1]
            for name in self.layers:
                layer = member.module.get_submodule(name)
                values = calls[name][0][isinstance(layer, nn.Embedding)]
                found.append(
                    _pooled(values, 1 if isinstance(layer, nn.modules.conv._ConvNd) else -1)
                )
        return found


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours(Record, kind="neighbours", holds_rows="training rows' features"):
    """The distance to the nearest centre of a few training rows, less part of their spacing."""

    name: str
    view: View
    points: Tensor
    """In half precision."""
    spacing: Tensor
    """Each point's distance to the nearest of the others."""
    scores: Tensor
    """The distances of rows that were new to it, in rising order."""
    of_centres: bool | None = field(default=None, metadata=OPTIONAL)
    """In older files the points are the rows themselves."""
    usual_axes: Tensor | None = field(default=None, metadata=OPTIONAL)
    """For `Directions`: the axes along which near rows differ, which count for less."""

    @property
    def is_summarised(self) -> bool:
        return bool(self.of_centres)

    @classmethod
    @one_blas_thread()
    def of(
        cls,
        name: str,
        view: View,
        points: Tensor,
        classes: Tensor,
        unseen: Tensor | None = None,
        folds: Pairs = (),
    ) -> Neighbours:
        """`unseen` are points that the view's network did not train on, as it did on the others.

        Each point is scored by the centres of those that its fold keeps.
        """
        found, fold = cls._around(name, view, points, classes), np.arange(len(points)) % _FOLDS
        each = []
        for kept, held in folds or [(fold != k, fold == k) for k in range(_FOLDS)]:
            without = cls._around(name, view, points[kept], classes[kept])
            each.append(without.distances_of(points[held], found.spacing.max()))
        scores = torch.cat(each).sort().values
        if unseen is not None:
            # Training draws a network's own rows together, which would raise false alarms.
            places = (torch.arange(len(scores)) + 1) * (len(unseen) + 1) // (len(scores) + 1)
            beside = (
                found.distances_of(unseen).sort().values[(places - 1).clamp(0, len(unseen) - 1)]
            )
            scores = scores.maximum(beside)
        return replace(found, scores=scores)

    @classmethod
    def _around(cls, name: str, view: View, points: Tensor, classes: Tensor) -> Neighbours:
        cells, axes = cells_of(points, classes), None
        if isinstance(view, Directions):
            axes = _usual_axes(points - means_in(cells, points)[cells])
            centres = F.normalize(means_in(cells, _discounted(points, axes)))
        else:
            centres = means_in(cells, points)
        nearest = torch.cdist(centres, centres).topk(min(3, len(centres)), largest=False).values
        spacing = nearest[:, 1:].mean(1).nan_to_num()
        # Near copies would make their surroundings look far denser than they are.
        spacing = spacing.clamp(min=spacing.quantile(0.25))
        return cls(name, view, centres.half(), spacing, torch.zeros(0), True, axes)

    def distances(self, x: InputBatch, device: torch.device) -> Tensor:
        return self.distances_of(self.view(x, device))

    def distances_of(self, points: Tensor, widest: Tensor | None = None) -> Tensor:
        """They grow by how much closer the spacing is than the `widest`, so none is below 0."""
        bank, found = self.points.float(), []
        crowding = (self.spacing.max() if widest is None else widest) - self.spacing
        neighbours, surrounding, forgiven = _AMONG_CENTRES if self.of_centres else _AMONG_ROWS
        for part in chunks_of(points, 512):
            part = part if self.usual_axes is None else _discounted(part, self.usual_axes)
            squares = torch.addmm(bank.square().sum(1), part, bank.T, alpha=-2)
            nearest = squares.topk(min(surrounding, len(bank)), largest=False).indices
            # Measured anew, since those sums cancel badly for a row that is in the bank.
            gaps = (part[:, None] - bank[nearest[:, :neighbours]]).norm(dim=2)
            found.append(gaps.mean(1) + forgiven * crowding[nearest].mean(1))
        return torch.cat(found).double()


def _usual_axes(residuals: Tensor) -> Tensor:
    """Their main axes, each as long as the root of the share that whitening takes off it."""
    count = min(_MOST_AXES, *residuals.shape)
    _, sizes, axes = sklearn.utils.extmath.randomized_svd(
        residuals.numpy(), count, n_iter=2, random_state=0
    )
    usual = max(float(residuals.square().sum()) / residuals.shape[1], 1e-12)
    kept = (1 + sizes**2 / usual / _RIDGE) ** -0.5
    return torch.tensor(np.sqrt(1 - kept)[:, None] * axes, dtype=torch.float32)


def _discounted(points: Tensor, axes: Tensor) -> Tensor:
    return F.normalize(points - points @ axes.T @ axes)


def _choose_layers(member: Networks, sample: InputBatch, flat_only: bool) -> tuple[str, ...]:
    """The first and last layers that keep an axis for the rows, and two between."""
    (frozen,) = member.frozen(sample.device)
    kinds = (*WEIGHTED, nn.Embedding)
    names = [name for name, layer in frozen.module.named_modules() if isinstance(layer, kinds)]
    for rows in (3, 5):
        x = member.widened(sample[torch.arange(rows) % len(sample)])
        calls = frozen.watch(names, x)[1]
        names = [name for name, each in calls.items() if each[0][0].size(0) == rows]
        names = [name for name in names if not flat_only or calls[name][0][1].ndim == 2]
    places = [math.ceil(third * (len(names) - 1) / 3) for third in range(4)] if names else []
    return tuple(dict.fromkeys(names[place] for place in places))


def _pooled(values: Tensor, channels: int) -> Tensor:
    if values.is_nested:  # As torch's transformer layers make of padded rows.
        return torch.cat([_pooled(row[None], channels) for row in values.unbind()])
    values = values.float()
    if values.ndim > 2:
        values = values.movedim(channels % values.ndim, 1).flatten(2)
        values = torch.cat([values.mean(2), values.std(2, correction=0)], 1)
    return values[:, :: 1 + (int(values.shape[1]) - 1) // _MOST_FEATURES].cpu()
