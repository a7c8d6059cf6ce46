"""A mixture of experts with a division of labour: ordinary images, and altered ones.

Strong augmentation makes a network robust, but in a short run or a small network it costs accuracy
on clean images. So only some members train on it, and a gate turns to them as far as an image's
texture is unusual. The gate is fitted on held-out images, which also settles how far each member
counts on clean ones.

Sources: Jacobs et al. 1991 (https://doi.org/10.1162/neco.1991.3.1.79) for the gate; Stickland and
Murray 2020 (https://arxiv.org/abs/2007.04206) for members with unlike augmentations; Modas et al.
2022 (https://arxiv.org/abs/2112.13547) for random filters; Vaish, Wang and Strisciuglio 2024
(https://arxiv.org/abs/2403.01944) for waves. `benchmarks/images.md` has the measurements.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.input_spec import InputKind
from dubito.core.method import Method, Trait
from dubito.core.plan import Augment, Plan
from dubito.data.transforms import stand_ins
from dubito.data.transforms.augment import Compose
from dubito.data.transforms.stand_ins import FOR_IMAGES, StandIn
from dubito.errors import DubitoError, check_count, check_flag
from dubito.methods.shift.novelty import BANK_ROWS
from dubito.methods.shift.proxy_shifts import (
    PartialBatchAugment,
    affordable_rows,
    check_stand_ins,
    in_memory,
    shifted,
)
from dubito.methods.shift.texture import TextureDistance
from dubito.methods.shift.texture_gate import TextureGated, fit_gate
from dubito.methods.single import Single
from dubito.storage.identity import checkpoint_tag

_ALTERATIONS = ("blurs", "lighting", "waves", "grain", "kernels")
_ROBUST_MEMBERS, _SCRAMBLED = 0.4, 0.04
# The shares of a batch that each stand-in gets. A short run learns more from the weaker.
_WEAKEST, _STRONGEST = 0.1, 0.35
# How much altered images count in fitting the gate. More costs clean NLL and gains little.
_CAUTION = 0.3


@dataclass(frozen=True)
class Specialists(Method):
    """Members for ordinary images and members for altered ones, under a gate.

    Parameters
    ----------
    members : int
        How many members there are; at least 2. The first always trains on the images as they are.
    train : list of str, callable or StandIn, or None
        The stand-ins that two members in five train on, several at once and at different strengths.
        None is blurs, lighting, waves, grain and kernels.
    zoom : bool or None
        Whether all members but the first also see zoomed images, and a few scrambled ones that have
        no answer. None is true unless the estimator has an `augment`.

    Examples
    --------
    >>> print(Specialists(train=["blurs", "grain"]))
    specialists(train=[blurs, grain])
    """

    members: int = 5
    train: Any = None
    zoom: bool | None = None

    name = "specialists"
    takes_dense_targets = False
    takes_several_targets = True
    traits = Trait.CHOOSES
    supported_inputs = frozenset({InputKind.IMAGE})
    needs_pixels = True

    def __post_init__(self) -> None:
        check_count("members", self.members, 2)
        if self.zoom is not None:
            check_flag("zoom", self.zoom)
        if self.train is None:
            return
        object.__setattr__(self, "train", stand_ins.checked(self.train))
        if not self.train or stand_ins.CLUSTERS in self.train:
            raise DubitoError(
                f"{self.name} needs stand-ins that change an image, such as train=[blurs, grain]."
            )

    def resolve(self, plan: Plan, data: Data) -> Specialists:
        zoom = plan.augment is None if self.zoom is None else self.zoom
        return replace(self, train=self.train or _ALTERATIONS, zoom=zoom)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        method = self.resolve(plan, data)
        check_stand_ins(method.train, data, self.name)
        chain = RandomChain(
            tuple(stand_ins.look_up(e, data.inputs) for e in method.train), _STRONGEST
        )
        spawned = plan.spawn(self.members)
        augments = _augments(self.members, chain, bool(method.zoom)) * len(plan.seeds)
        pairs = zip(spawned.augments or [None] * len(augments), augments, strict=True)
        ensemble = Single().fit(replace(spawned, augments=(*map(Compose, pairs),)), data)
        return _gated(ensemble, chain, plan, data, self.name)


@checkpoint_tag("RandomChain")
@dataclass(frozen=True)
class RandomChain:
    """An augmentation that hands `share` of each batch to each stand-in in turn, drawn anew."""

    stand_ins: tuple[StandIn, ...]
    share: float

    def __call__(self, x: Tensor, rng: Generator) -> Tensor:
        rows, x = max(round(self.share * len(x)), 1), x.clone()
        shape = len(self.stand_ins), len(x)
        draws = torch.rand(shape, generator=rng, device=x.device, dtype=torch.float32)
        for stand_in, chosen in zip(self.stand_ins, draws.argsort(1)[:, :rows], strict=True):
            x[chosen] = stand_in(x[chosen], rows, rng)
        return x


def _augments(members: int, chain: RandomChain, zoom: bool) -> list[Augment | None]:
    """One for each member, from the plainest to the most robust."""
    robust, zooms = round(_ROBUST_MEMBERS * members), FOR_IMAGES["zooms"]
    shares = np.geomspace(_WEAKEST, _STRONGEST, robust) if robust > 1 else [2 * _WEAKEST]
    entries = (zooms, *chain.stand_ins) if zoom else chain.stand_ins
    others: list[Augment | None] = [zooms.function if zoom else None] * (members - robust - 1)
    others += [RandomChain(entries, round(float(share), 3)) for share in shares]
    scrambles = PartialBatchAugment((FOR_IMAGES["scrambles"],), _SCRAMBLED)
    return [None, *(Compose((each, scrambles)) if zoom else each for each in others)]


def _gated(ensemble: Fitted, chain: RandomChain, plan: Plan, data: Data, who: str) -> TextureGated:
    most = affordable_rows(ensemble, plan, data)
    clean = in_memory(data.validation_for(who), most)
    altered = shifted(clean, [StandIn(chain)], min(most, 2 * len(clean)), plan.seeds[0])
    distance = TextureDistance.of(in_memory(data.train, BANK_ROWS).x, clean.x)
    sets = (1.0, clean), (_CAUTION, altered)
    parts = [(share, distance(rows.x), ensemble.scored(rows, plan)) for share, rows in sets]
    return TextureGated(ensemble, distance, *fit_gate(parts, len(clean)))
