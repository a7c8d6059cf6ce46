"""Dealing rows into hold-outs, folds and bootstrap samples.

Groups never straddle a split. In time, the held rows all come after those that are kept.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.core.rows import RUNS, RowInfo, Rows, shuffles
from dubito.core.seeds import derive, generator
from dubito.errors import DubitoError
from dubito.lazy import sklearn

# Forward folds score the newest half, so that even the first has half of the rows to learn from.
_NEWEST = 0.5
# A hold-out of fewer groups would say little about others, whatever its number of rows.
_FEWEST_GROUPS = 5


@dataclass(frozen=True, eq=False)
class Folds:
    """One division of some `rows`. For each fold, the positions in it, in random order."""

    held: tuple[Tensor, ...]
    kept: tuple[Tensor, ...]
    rows: int

    def __len__(self) -> int:
        return len(self.held)

    @property
    def are_one(self) -> bool:
        """Whether all folds hold out the same rows."""
        return all(held is self.held[0] for held in self.held)

    def fold_of(self, positions: Tensor) -> Tensor:
        """For each of these rows, a fold that holds it out, or -1."""
        folds = torch.full([self.rows], -1)
        for fold, held in enumerate(self.held):
            folds[held] = fold
        return folds[positions]

    def tested(self, seed: int) -> Tensor:
        """The positions that some fold holds out, in random order."""
        order = shuffles([derive(seed, "tested")], self.rows)[0]
        return order[self.fold_of(order) >= 0]

    def pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """(kept, held) for each fold, as scikit-learn's `cv` takes them."""
        return [(k.numpy(), h.numpy()) for k, h in zip(self.kept, self.held, strict=True)]


def stacked(positions: Sequence[Tensor]) -> Tensor:
    """(members, rows), with the shorter ones going around again, so that the members stack."""
    places = torch.arange(max(map(len, positions)))
    return torch.stack([each[places % len(each)] for each in positions])


@dataclass(frozen=True, eq=False)
class Splitter:
    """Every method splits rows through this, so one rule holds for a whole fit."""

    strata: Callable[[Tensor], Tensor] | None = None
    """From encoded targets to groups of rows that each part keeps in proportion."""

    def hold_out(self, rows: Rows, share: float, seed: int) -> tuple[Rows, Rows | None]:
        """The rows to train on, and `share` to validate on. Each stratum keeps one to train on."""
        if not share:
            return rows, None
        kept, held = self.flags(rows, rows.info, share, seed)
        if not held.any():
            return rows, None
        return rows.take(kept.nonzero()[:, 0]), rows.take(held.nonzero()[:, 0])

    def flags(self, rows: Rows, info: RowInfo, share: float, seed: int) -> tuple[Tensor, Tensor]:
        """Which rows a hold-out keeps and which it holds, by these groups and times."""
        strata, info = self._strata(rows), info.with_runs_as_groups(RUNS)
        if info.time is not None:
            # Only some of the groups can be held out of the newest rows, so more are taken.
            newest = share if info.group is None else max(share, min(3 * share, _NEWEST))
            ((kept, held),) = _forward(info, [1 - newest], 3, seed)
        elif info.group is None:
            held = _spread_sample(strata, round(share * len(rows)), seed)
            kept = ~held
        else:
            codes, strata = _of_groups(info.group, strata)
            count = max(round(share * len(strata)), min(_FEWEST_GROUPS, len(strata) // 3), 1)
            held = _spread_sample(strata, count, seed)[codes]
            kept = ~held
        return kept, held

    def folds(self, rows: Rows, count: int, seed: int) -> Folds:
        """Up to `count` folds. Stratified ones are of one size, and some may share a row."""
        return folds_of(rows.info, self._strata(rows), count, seed)

    def partition(self, rows: Rows, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Folds that share no row, as scikit-learn's `cv` takes them."""
        if not rows.info.independent:
            return self.folds(rows, count, 0).pairs()
        return list(
            sklearn.model_selection.KFold(
                min(count, len(rows)), shuffle=True, random_state=0
            ).split(rows.y)
        )

    def bootstrap(self, rows: Rows, seeds: Sequence[int]) -> Tensor:
        """(seeds, rows): for each seed, positions drawn with replacement, a group at a time."""
        rngs, size = [generator(seed, "bag") for seed in seeds], len(rows)
        if rows.info.group is None:
            return torch.stack([torch.randint(size, (size,), generator=rng) for rng in rngs])
        codes, bags = rows.info.group.unique(return_inverse=True)[1], []
        groups = int(codes.max()) + 1
        for rng in rngs:
            drawn = torch.randint(groups, (groups,), generator=rng).bincount(minlength=groups)
            bag = torch.arange(size).repeat_interleave(drawn[codes])
            bags.append(bag[torch.randperm(len(bag), generator=rng)])
        return stacked([*bags, torch.arange(size)])[:-1, :size]

    def _strata(self, rows: Rows) -> Tensor:
        if self.strata is None:
            return torch.zeros(len(rows), dtype=torch.int64)
        return self.strata(rows.y)


def folds_of(info: RowInfo, strata: Tensor, count: int, seed: int) -> Folds:
    """`Splitter.folds`, for rows of which only this is known."""
    # Longer runs have fewer neighbours in other folds.
    rows, info = len(strata), info.with_runs_as_groups(2 * count)
    if info.time is not None:
        starts = 1 - _NEWEST + _NEWEST * np.arange(count) / count
        pairs = _forward(info, starts.tolist(), count, seed)
    elif info.group is None:
        pairs = [(~held, held) for held in _dealt(strata, count, seed)]
    else:
        codes, strata = _of_groups(info.group, strata)
        turns = torch.empty_like(strata)
        turns[_by_stratum(strata, seed)] = torch.arange(len(strata)) % count
        pairs = [(turns[codes] != fold, turns[codes] == fold) for fold in turns.unique()]
    order = shuffles([seed], rows)[0]
    kept, held = (tuple(order[each[order]] for each in side) for side in zip(*pairs, strict=True))
    return Folds(held, kept, rows)


def after(info: RowInfo, share: float, seed: int) -> tuple[Tensor, Tensor]:
    """Flags for about that share of the rows, the earliest, and for the later ones."""
    return _forward(info, [share], 3, seed)[0]


def joined_groups(first: Tensor, second: Tensor | None) -> Tensor:
    """The smallest groups that split neither of these. If chance ties chain most of the rows
    together, the `first` stand alone.
    """
    if second is None:
        return first
    a, b = (each.unique(return_inverse=True)[1].numpy() for each in (first, second))
    size = a.max() + b.max() + 2
    ties = scipy.sparse.coo_array((np.ones(len(a)), (a, a.max() + 1 + b)), (size, size))
    count, labels = scipy.sparse.csgraph.connected_components(ties, directed=False)
    # Every group may have been given several times, under other names.
    chained = count < (a.max() + 1) / 2 and np.bincount(labels[a]).max() > len(a) / 2
    return first if chained or count == a.max() + 1 else torch.from_numpy(labels[a]).long()


def _by_stratum(strata: Tensor, seed: int) -> Tensor:
    shuffled = shuffles([seed], len(strata))[0]
    return shuffled[strata[shuffled].argsort(stable=True)]


def _dealt(strata: Tensor, count: int, seed: int) -> Tensor:
    """(folds, rows) of flags, the same number in each."""
    order, rows = _by_stratum(strata, seed), len(strata)
    places = torch.arange(math.ceil(rows / count) * count)
    flags = torch.zeros(count, rows, dtype=torch.bool)
    flags[places % count, order[places % rows]] = True
    return flags


def _spread_sample(strata: Tensor, count: int, seed: int) -> Tensor:
    """Flags for one from each of `count` stretches, never the first of its stratum."""
    order = _by_stratum(strata, derive(seed, "split"))
    spare = order[1:][strata[order][1:] == strata[order][:-1]]
    held = torch.zeros(len(strata), dtype=torch.bool)
    if count := min(count, len(spare)):
        held[spare[(2 * torch.arange(count) + 1) * len(spare) // (2 * count)]] = True
    return held


def _of_groups(group: Tensor, strata: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's group, counted from 0, and each group's stratum: the rarest among its rows'."""
    groups, codes = group.unique(return_inverse=True)
    if len(groups) < 2:
        raise DubitoError("One group is left, and cannot be split. Give rows of more groups.")
    rarity = strata.bincount().argsort(stable=True).argsort()[strata]
    return codes, torch.zeros_like(groups).scatter_reduce(
        0, codes, rarity, "amin", include_self=False
    )


def _forward(
    info: RowInfo, starts: Sequence[float], turns: int, seed: int
) -> list[tuple[Tensor, Tensor]]:
    """Flags (kept, held) for the periods that begin at these shares of the rows.

    A group with rows in the past too is held out of one period in `turns`, and loses that past.
    """
    assert info.time is not None
    time, ordered = info.time, info.time.sort().values
    firsts = ordered[[min(int(start * len(time)), len(time) - 1) for start in starts]]
    later = ordered[ordered > ordered[0]]
    cuts = firsts.clamp(min=later[0]).unique().tolist() if len(later) else []
    pairs = []
    for number, (start, end) in enumerate(zip(cuts, [*cuts[1:], math.inf], strict=False)):
        kept, held = time < start, (time >= start) & (time < end)
        if (group := info.group) is not None:
            returning = group[held & torch.isin(group, group[kept])].unique()
            returning = returning[shuffles([derive(seed, "groups")], len(returning))[0]]
            chosen = returning[number % min(turns, max(len(returning), 1)) :: turns]
            kept &= ~torch.isin(group, chosen)
            held &= ~torch.isin(group, group[kept])
        if kept.sum() > 1 and held.any():
            pairs.append((kept, held))
    if not pairs:
        raise DubitoError(
            "No rows have an earlier time, in another group if there are groups, to learn from. "
            "Give rows from more times, or leave time out."
        )
    return pairs
