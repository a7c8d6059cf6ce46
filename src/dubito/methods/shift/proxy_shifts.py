"""Trying a trained model on stand-in shifts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.plan import Plan
from dubito.core.rows import Rows, TensorRows, shuffles
from dubito.core.seeds import derive, generator
from dubito.data.transforms.stand_ins import CLUSTERS, StandIn, look_up
from dubito.errors import DubitoError
from dubito.lazy import sklearn
from dubito.methods.subplans import restricted
from dubito.storage.identity import checkpoint_tag

SELECTION_ROWS = 3000
"""How many rows a choice between models is made on."""
_CLUSTERS = 5


def check_stand_ins(entries: Sequence[str | StandIn], data: Data, who: str | None) -> None:
    """Refuse, before any training, stand-ins that fail; `who` will try them on validation rows."""
    sample = data.train.head(4)
    for entry in entries:
        if entry != CLUSTERS:
            look_up(entry, data.inputs)(sample, len(sample), Generator())
    if entries and who:
        in_memory(data.validation_for(who), 1024)


def in_memory(rows: Rows, most: int) -> TensorRows:
    """Some of the rows as one tensor, shuffled, so that neighbours in a batch are unrelated."""
    some = rows.thinned(most).loaded()
    return some.take(shuffles([0], len(some))[0])


def affordable_rows(fitted: Fitted, plan: Plan, data: Data) -> int:
    """How many rows to try a model on, at a small part of its training's cost however short."""
    return min(fitted.affordable_rows(plan), max(plan.epochs * len(data.train) // 60, 1000))


def shifted(rows: TensorRows, stand_ins: Sequence[StandIn], count: int, seed: int) -> TensorRows:
    """About `count` rows, an equal part for each stand-in. Few rows are used several times."""
    each, changed = math.ceil(count / len(stand_ins)), []
    used = rows.take(torch.arange(each * len(stand_ins)) % len(rows))
    for number, (stand_in, part) in enumerate(zip(stand_ins, used.x.split(each), strict=True)):
        rng = generator(seed, "stand-in", number)
        changed += [stand_in(x, len(x), rng) for x in part.split(256)]
    return replace(used, x=torch.cat(changed))


def without_a_cluster(plan: Plan, data: Data) -> tuple[Plan, Data, Rows]:
    """The run with its most outlying cluster of inputs left out of training, and that cluster."""
    sample = in_memory(data.train, 10_000).x.flatten(1).double()
    if plan.samples is not None or len(sample.unique(dim=0)) < 4 * _CLUSTERS:
        raise DubitoError("The stand-in 'clusters' needs 20 distinct rows, and no resampling.")
    centre, scale = sample.mean(0), sample.std(0).clamp(min=1e-6)
    means = sklearn.cluster.KMeans(
        _CLUSTERS, random_state=derive(plan.seeds[0], "clusters") % 2**32
    )
    means.fit((sample - centre) / scale)

    def clusters_of(rows: Rows) -> Tensor:
        found = (means.predict((x.flatten(1) - centre) / scale) for x, _ in rows.chunks(4096))
        return torch.cat([*map(torch.from_numpy, found)])

    cluster_of = clusters_of(data.train)
    # Distance times the root of size passes over a far cluster of a row or two.
    sizes = cluster_of.bincount(minlength=_CLUSTERS)
    pull = torch.from_numpy(means.cluster_centers_).norm(dim=1) * sizes.sqrt()
    chosen = pull.masked_fill(sizes > len(cluster_of) / 2, 0).argmax()
    left_out = data.train.take((cluster_of == chosen).nonzero()[:, 0])
    plan, data = restricted(plan, data, (cluster_of != chosen).nonzero()[:, 0])
    if data.validation and (kept := clusters_of(data.validation) != chosen).any():
        data = replace(data, validation=data.validation.take(kept.nonzero()[:, 0]))
    return plan, data, left_out


@checkpoint_tag("Sprinkled")
@dataclass(frozen=True)
class PartialBatchAugment:
    """An augmentation that hands `share` of each batch to the stand-ins, in equal parts."""

    stand_ins: tuple[StandIn, ...]
    share: float

    def __call__(self, x: Tensor, rng: Generator) -> Tensor:
        rows, parts = max(round(self.share * len(x) / len(self.stand_ins)), 1), []
        starts = range(0, len(x) - rows + 1, rows)
        for start, stand_in in zip(starts, self.stand_ins, strict=False):
            parts.append(stand_in(x.roll(-start, 0), rows, rng))
        return torch.cat([*parts, x[rows * len(parts) :]])
