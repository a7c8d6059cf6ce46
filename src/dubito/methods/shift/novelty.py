"""How unlike the training rows an input is, at the network's input and in its hidden layers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.fitted import Fitted
from dubito.core.input_spec import InputSpec
from dubito.core.privacy import centres_of
from dubito.core.recording import chunks_of
from dubito.core.rows import TensorRows
from dubito.engine.networks import Networks
from dubito.nets.anatomy import WEIGHTED
from dubito.storage.records import OPTIONAL, Record, walk

BANK_ROWS = 2000
_NEAREST_CENTRES, _NEAREST_ROWS = 1, 5
_MOST_FEATURES = 1024
_POOLS = {3: F.adaptive_avg_pool1d, 4: F.adaptive_avg_pool2d, 5: F.adaptive_avg_pool3d}


@dataclass(frozen=True, eq=False)
class FeatureBank(Record, kind="bank", holds_rows="training rows or their thumbnails"):
    """The centres of a few training rows each, as one view has them."""

    centre: Tensor
    scale: Tensor
    points: Tensor
    """Less `centre`, over `scale`, of length 1 if `by_angle`, in half precision."""
    by_angle: bool
    """Whether distance ignores length, which then is a signal of its own."""
    of_centres: bool | None = field(default=None, metadata=OPTIONAL)
    """In older files the points are the rows themselves."""

    @property
    def is_summarised(self) -> bool:
        return bool(self.of_centres)

    @classmethod
    def of(cls, features: Tensor, by_angle: bool, classes: Tensor | None = None) -> FeatureBank:
        centre = features.mean(0)
        scale = (features - centre).square().mean(dim=None if by_angle else 0).sqrt()
        scale = scale.where(scale > 1e-9, 1)
        points = (features - centre) / scale
        unit = F.normalize if by_angle else torch.clone
        centres = unit(centres_of(unit(points), classes))
        return cls(centre, scale, centres.half(), by_angle, of_centres=True)

    def signals(self, features: Tensor) -> Tensor:
        """(rows, 1 or 2): the log mean distance to the nearest points, and the log length."""
        scaled, points = (features - self.centre) / self.scale, self.points.to(features)
        lengths = [(scaled.norm(dim=1) + 1e-3).log()] if self.by_angle else []
        if self.by_angle:
            scaled = F.normalize(scaled)
        squares = torch.addmm(points.square().sum(1), scaled, points.T, alpha=-2)
        count = min(_NEAREST_CENTRES if self.of_centres else _NEAREST_ROWS, len(points))
        chosen = points[squares.topk(count, largest=False).indices]
        # Measured anew, since those sums cancel badly for a row that is in the bank.
        nearest = (scaled[:, None] - chosen).norm(dim=2).mean(1)
        # The floor keeps repeated rows from stretching the scale towards minus infinity.
        return torch.stack([(nearest + (0.05 if self.by_angle else 0.5)).log(), *lengths], 1)


@dataclass(frozen=True, eq=False)
class Novelty(Record, kind="novelty", holds_rows=False):
    """Signals that are about standard normal on rows like the training rows."""

    network: Networks | None
    layers: tuple[str, ...]
    """The layers whose inputs are views, beside the network's own input."""
    banks: tuple[FeatureBank, ...] = ()
    centre: Tensor | float = 0.0
    scale: Tensor | float = 1.0

    @classmethod
    def of(
        cls, fitted: Fitted | None, known: TensorRows, unseen: Tensor, device: torch.device
    ) -> Novelty:
        """From training rows that are `known`, and others that set the signals' scale."""
        table = known.spec.is_table
        network = None if table or fitted is None else next(walk(fitted, Networks), None)
        member = network and network.member(0)
        novelty = cls(member, _probe_layers(member, known.x[:3].to(device)) if member else ())
        views = zip(*(novelty.views(x.to(device)) for x in known.x.split(256)), strict=True)
        classes = None if known.y.is_floating_point() or known.y.ndim > 1 else known.y
        novelty = replace(
            novelty, banks=tuple(FeatureBank.of(torch.cat(v), not table, classes) for v in views)
        )
        signals = novelty(unseen.to(device))
        scale = signals.std(0, correction=0).clamp(min=0.02)
        return replace(novelty, centre=signals.mean(0), scale=scale)

    def __call__(self, x: Tensor) -> Tensor:
        """(rows, signals), on the CPU."""
        if not self.banks:
            return torch.zeros(len(x), 0, dtype=torch.float64)
        parts = []
        for chunk in chunks_of(x, 64 if x.ndim == 4 else 512):  # Images soon outgrow the cache.
            pairs = zip(self.banks, self.views(chunk), strict=True)
            parts.append(torch.cat([bank.signals(view) for bank, view in pairs], 1))
        return (torch.cat(parts).double() - self.centre) / self.scale

    @torch.no_grad()
    def views(self, x: Tensor) -> list[Tensor]:
        """The rows as each bank sees them, (rows, features)."""
        spec = InputSpec.of(x)
        if spec.is_table:
            return [x.cpu().double()]
        views = [_pooled(x)] if spec.is_image and spec.is_continuous else []
        if self.network is not None and self.layers:
            found = _layer_inputs(self.network, self.layers, x)
            views += [_pooled(found[name]) for name in self.layers]
        return views


def _layer_inputs(network: Networks, layers: Iterable[str], x: Tensor) -> dict[str, Tensor]:
    """What each of these layers is first called with, in the order of the calls."""
    (member,) = network.frozen(x.device)
    _, calls = member.watch(layers, network.widened(x))
    return {name: each[0][0] for name, each in calls.items()}


def _probe_layers(member: Networks, sample: Tensor) -> tuple[str, ...]:
    """Layers a third of the way in, two thirds, and at the end, that keep an axis for the rows."""
    module = member.frozen(sample.device)[0].module
    names = [name for name, layer in module.named_modules() if isinstance(layer, WEIGHTED)]
    found = _layer_inputs(member, names, sample)
    names = [
        name
        for name, x in found.items()
        if len(x) == len(sample)
        and (x.ndim == 2 or not isinstance(module.get_submodule(name), nn.Linear))
    ]
    places = [math.ceil(third * (len(names) - 1) / 3) for third in (1, 2, 3)] if names else []
    return tuple(dict.fromkeys(names[place] for place in places))


def _pooled(x: Tensor) -> Tensor:
    """(rows, features). A map is pooled to a grid that does not depend on its size."""
    if x.ndim > 2:
        side = int((_MOST_FEATURES / int(x.shape[1])) ** (1 / (x.ndim - 2)))
        x = x.cpu() if x.is_mps else x  # MPS pools only to sizes that divide the map's.
        x = _POOLS[x.ndim](x.float(), min(max(side, 1), 14))
    return x.flatten(1).cpu().float()
