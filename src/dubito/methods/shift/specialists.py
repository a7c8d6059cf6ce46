"""A mixture of experts with a division of labour: ordinary images, and altered ones.

Strong augmentation makes a network robust, but in a short run or a small network it costs accuracy
on clean images. So only some members train on it, one on colours and one on textures, and a gate
turns to whichever suits an image. The gate is fitted on held-out images, which also settles how far
each member counts on clean ones, and how sure to be under each kind of alteration.

Sources: Jacobs et al. 1991 (https://doi.org/10.1162/neco.1991.3.1.79) for the gate; Stickland and
Murray 2020 (https://arxiv.org/abs/2007.04206) for members with unlike augmentations; Modas et al.
2022 (https://arxiv.org/abs/2112.13547) for random filters; Vaish, Wang and Strisciuglio 2024
(https://arxiv.org/abs/2403.01944) for waves. `benchmarks/images.md` has the measurements.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.input_spec import InputKind, InputSpec
from dubito.core.method import Method, Trait
from dubito.core.plan import Augment, Plan
from dubito.core.schedules import one_cycle
from dubito.data.transforms import stand_ins
from dubito.data.transforms.augment import Compose
from dubito.data.transforms.stand_ins import FOR_IMAGES, OF_COLOUR, OF_COVER, OF_TEXTURE, StandIn
from dubito.errors import DubitoError, check_count, check_flag
from dubito.methods.shift.alterations import USUAL, AlterationDetector, most_images
from dubito.methods.shift.gate import Gated, fit_gate
from dubito.methods.shift.proxy_shifts import (
    PartialBatchAugment,
    affordable_rows,
    check_stand_ins,
    in_memory,
    shifted,
)
from dubito.methods.single import Single
from dubito.storage.identity import checkpoint_tag

Entries = Sequence[str | StandIn]

_AS_CHECKPOINTED = ("blurs", "lighting", "waves", "grain", "kernels")
_ROBUST_MEMBERS, _SCRAMBLED = 0.4, 0.04
# The shares of a batch that each stand-in gets. A short run learns more from the weaker.
_WEAKEST, _USUAL, _STRONGEST = 0.1, 0.25, 0.35
# Ignoring a cover is quickly learned, and this little leaves a member good on clean images.
_COVERED = 0.06
# How much altered images count in fitting the gate. More costs clean NLL and gains little.
_CAUTION = 0.3
# Adam's best rate falls as layers widen. It is this over the most inputs of a unit, within these.
_RATE, _RATES = 4, (2e-3, 1e-2)
_MOST_PATIENCE = 25


@dataclass(frozen=True)
class Specialists(Method):
    """Members for ordinary images and members for altered ones, under a gate.

    Parameters
    ----------
    members : int
        How many members there are; at least 2. The first always trains on the images as they are.
    train : list of str, callable or StandIn, or None
        The stand-ins that two members in five train on, several at once. Those of colour go to one
        and the rest to the other; if all are of one sort, the two differ in strength. A third
        member sees a little of `lines` and `boxes`. None is those two, six of texture and five of
        colour.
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
        usual = _AS_CHECKPOINTED if plan.as_checkpointed else (*OF_TEXTURE, *OF_COLOUR, *OF_COVER)
        return replace(self, train=self.train or usual, zoom=zoom)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        method = self.resolve(plan, data)
        check_stand_ins(method.train, data, self.name)
        spawned = (plan if plan.as_checkpointed else _in_one_cycle(plan)).spawn(self.members)
        augments = _augments(method, data.inputs, not plan.as_checkpointed) * len(plan.seeds)
        pairs = zip(spawned.augments or [None] * len(augments), augments, strict=True)
        ensemble = Single().fit(replace(spawned, augments=(*map(Compose, pairs),)), data)
        # No member learns to read a turned image, but the gate can learn to doubt one.
        entries = USUAL if {*method.train, "turns"} == {*USUAL} else method.train
        return _gated(ensemble, entries, plan, data, self.name)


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


def _augments(method: Specialists, spec: InputSpec, divided: bool) -> list[Augment | None]:
    """One for each member, from the plainest to the most robust."""
    robust, zooms = round(_ROBUST_MEMBERS * method.members), FOR_IMAGES["zooms"]
    others: list[Augment | None] = [zooms.function if method.zoom else None]
    others *= method.members - robust - 1
    covers = tuple(FOR_IMAGES[name] for name in OF_COVER if name in method.train)
    rest = [entry for entry in method.train if entry not in OF_COVER]
    if is_apart := bool(others and covers and rest):
        others[-1] = Compose((others[-1], RandomChain(covers, _COVERED)))
    for entries, share in _curricula(rest if is_apart else method.train, robust, divided):
        own = tuple(stand_ins.look_up(entry, spec) for entry in entries)
        others.append(RandomChain((zooms, *own) if method.zoom else own, round(share, 3)))
    scrambles = PartialBatchAugment((FOR_IMAGES["scrambles"],), _SCRAMBLED)
    return [None, *(Compose((each, scrambles)) if method.zoom else each for each in others)]


def _curricula(entries: Entries, members: int, divided: bool) -> list[tuple[Entries, float]]:
    """For each robust member, its stand-ins and the share of a batch that each gets."""
    sorts = [e for e in entries if e in OF_COLOUR], [e for e in entries if e not in OF_COLOUR]
    if members == 1:
        return [(entries, 2 * _WEAKEST)]
    if divided and all(sorts):
        return [(sorts[member % 2], _USUAL) for member in range(members)]
    return [(entries, float(share)) for share in np.geomspace(_WEAKEST, _STRONGEST, members)]


def _in_one_cycle(plan: Plan) -> Plan:
    """At Adam's usual rate, a short run ends before a member has learned to ignore anything."""
    if plan.architecture.is_trained or not {"optimizer", "lr", "schedule"} <= plan.unset:
        return plan
    weights = plan.architecture.build(plan.seeds[0]).parameters()
    inputs = max((w[0].numel() for w in weights if w.ndim > 1), default=1)
    rate = float(np.clip(_RATE / inputs, *_RATES))
    # The best weights come late in the cycle, unless the run is long enough to overfit.
    patience = max(plan.patience or 0, min(plan.epochs // 2, _MOST_PATIENCE))
    return plan.suggesting(lr=rate, schedule=one_cycle, patience=patience)


def _gated(ensemble: Fitted, entries: Entries, plan: Plan, data: Data, who: str) -> Gated:
    most = affordable_rows(ensemble, plan, data)
    clean = in_memory(data.validation_for(who), most)
    known = in_memory(data.train, most_images(data.inputs)).x
    # A limit from the validation rows alone is noisy, and the detector can spare some of its own.
    spare = len(known) // 5 if data.train.info.independent else 0
    unseen = torch.cat([clean.x, known[:spare].to(clean.x)])
    detector = AlterationDetector.of(known[spare:], unseen, entries)
    changes = [stand_ins.look_up(entry, data.inputs) for entry in entries]
    altered = shifted(clean, changes, min(2 * most, 4 * len(clean)), plan.seeds[0])
    sets = (1.0, clean), (_CAUTION, altered)
    parts = [(share, detector.signals(rows.x), ensemble.scored(rows, plan)) for share, rows in sets]
    return Gated(ensemble, detector, fit_gate(parts, len(clean)))
