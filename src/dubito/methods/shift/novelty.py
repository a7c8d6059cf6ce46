"""How unlike the training rows an input is, at the network's input and in its hidden layers."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.fitted import Fitted
from dubito.core.input_spec import InputSpec
from dubito.core.rows import TensorRows
from dubito.engine.execution import explained
from dubito.engine.networks import Networks
from dubito.engine.runner import two_rows
from dubito.nets.anatomy import WEIGHTED
from dubito.storage.records import Record

BANK_ROWS = 2000
_NEIGHBOURS = 5
_MOST_FEATURES = 1024
_POOLS = {3: F.adaptive_avg_pool1d, 4: F.adaptive_avg_pool2d, 5: F.adaptive_avg_pool3d}


@dataclass(frozen=True, eq=False)
class FeatureBank(Record, kind="bank"):
    """Training rows as one view has them."""

    centre: Tensor
    scale: Tensor
    points: Tensor
    """Less `centre`, over `scale`, of length 1 if `by_angle`, in half precision."""
    by_angle: bool
    """Whether distance ignores length, which then is a signal of its own."""

    @classmethod
    def of(cls, features: Tensor, by_angle: bool) -> FeatureBank:
        centre = features.mean(0)
        scale = (features - centre).square().mean(dim=None if by_angle else 0).sqrt()
        scale = scale.where(scale > 1e-9, 1)
        points = (features - centre) / scale
        return cls(centre, scale, (F.normalize(points) if by_angle else points).half(), by_angle)

    def signals(self, features: Tensor) -> Tensor:
        """(rows, 1 or 2): the log mean distance to the nearest rows, and the log length."""
        scaled, points = (features - self.centre) / self.scale, self.points.to(features)
        lengths = [(scaled.norm(dim=1) + 1e-3).log()] if self.by_angle else []
        if self.by_angle:
            scaled = F.normalize(scaled)
        squares = torch.addmm(points.square().sum(1), scaled, points.T, alpha=-2)
        chosen = points[squares.topk(min(_NEIGHBOURS, len(points)), largest=False).indices]
        # Measured anew, since those sums cancel badly for a row that is in the bank.
        nearest = (scaled[:, None] - chosen).norm(dim=2).mean(1)
        # The floor keeps repeated rows from stretching the scale towards minus infinity.
        return torch.stack([(nearest + (0.05 if self.by_angle else 0.5)).log(), *lengths], 1)


@dataclass(frozen=True, eq=False)
class Novelty(Record, kind="novelty"):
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
        network = None if table or fitted is None else next(_networks_in(fitted), None)
        member = network and network.member(0)
        novelty = cls(member, _probe_layers(member, known.x[:3].to(device)) if member else ())
        views = zip(*(novelty._views(x.to(device)) for x in known.x.split(256)), strict=True)
        novelty = replace(
            novelty, banks=tuple(FeatureBank.of(torch.cat(v), not table) for v in views)
        )
        signals = novelty(unseen.to(device))
        scale = signals.std(0, correction=0).clamp(min=0.02)
        return replace(novelty, centre=signals.mean(0), scale=scale)

    def __call__(self, x: Tensor) -> Tensor:
        """(rows, signals), on the CPU."""
        parts = []
        for chunk in x.split(512):
            pairs = zip(self.banks, self._views(chunk), strict=True)
            each = [bank.signals(view) for bank, view in pairs]
            parts.append(torch.cat([torch.zeros(len(chunk), 0, dtype=torch.float64), *each], 1))
        signals = torch.cat(parts)
        return (signals - self.centre) / self.scale

    @torch.no_grad()
    def _views(self, x: Tensor) -> list[Tensor]:
        spec = InputSpec.of(x)
        if spec.is_table:
            return [x.cpu().double()]
        views = [_pooled(x)] if spec.is_image and spec.is_continuous else []
        if self.network is not None and self.layers:
            cache = self.network.cache
            if ("novelty", x.device) not in cache:
                cache["novelty", x.device] = self.network.modules(x.device)[0], threading.Lock()
            module, lock = cache["novelty", x.device]
            with lock:
                found = _inputs_of(module, self.layers, self.network.widened(x))
            views += [_pooled(found[name][: len(x)]) for name in self.layers]
        return views


def _networks_in(fitted: Fitted) -> Iterator[Networks]:
    if isinstance(fitted, Networks):
        yield fitted
    for value in (getattr(fitted, field.name) for field in fields(fitted)):
        for part in value if isinstance(value, tuple) else [value]:
            if isinstance(part, Fitted):
                yield from _networks_in(part)


def _inputs_of(module: nn.Module, names: Any, x: Tensor) -> dict[str, Tensor]:
    """What each of these layers is first called with, in the order of the calls."""
    found: dict[str, Tensor] = {}
    with ExitStack() as hooks, explained(x), torch.no_grad():
        for name in names:

            def note(layer: nn.Module, inputs: Any, name: str = name) -> None:
                found.setdefault(name, inputs[0])

            hooks.enter_context(module.get_submodule(name).register_forward_pre_hook(note))
        module(two_rows(x).clone())
    return found


def _probe_layers(member: Networks, sample: Tensor) -> tuple[str, ...]:
    """Layers a third of the way in, two thirds, and at the end, that keep an axis for the rows."""
    (module,) = member.modules(sample.device)
    names = [name for name, layer in module.named_modules() if isinstance(layer, WEIGHTED)]
    found = _inputs_of(module, names, member.widened(sample))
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
        side = int((_MOST_FEATURES / x.shape[1]) ** (1 / (x.ndim - 2)))
        x = _POOLS[x.ndim](x.float(), min(max(side, 1), 14))
    return x.flatten(1).cpu().float()
