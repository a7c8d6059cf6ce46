"""Dealing rows into hold-outs, folds and bootstrap samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.model_selection import KFold
from torch import Tensor

from dubito.core.rows import Rows, shuffles
from dubito.core.seeds import derive, generator


@dataclass(frozen=True, eq=False)
class Folds:
    """One division of the rows. Both tensors hold positions, (folds, rows), in random order."""

    held: Tensor
    kept: Tensor

    def fold_of(self, positions: Tensor) -> Tensor:
        """For each of these rows, a fold that holds it out."""
        folds = torch.zeros(self.held.shape[1] + self.kept.shape[1], dtype=torch.int64)
        for fold, held in enumerate(self.held):
            folds[held] = fold
        return folds[positions]


@dataclass(frozen=True, eq=False)
class Splitter:
    """Every method splits rows through this, so one rule holds for a whole fit."""

    strata: Callable[[Tensor], Tensor] | None = None
    """From encoded targets to groups of rows that each part keeps in proportion."""

    def hold_out(self, rows: Rows, share: float, seed: int) -> tuple[Rows, Rows | None]:
        """The rows to train on, and `share` to validate on. Each stratum keeps one to train on."""
        strata = self._strata(rows)
        order = shuffles([derive(seed, "split")], len(rows))[0]
        order = order[strata[order].argsort(stable=True)]
        # One row from each stretch of 1/share rows, never the first of its stratum.
        spare = order[1:][strata[order][1:] == strata[order][:-1]]
        count = min(round(share * len(rows)), len(spare))
        if not count:
            return rows, None
        held = torch.zeros(len(rows), dtype=torch.bool)
        held[spare[(2 * torch.arange(count) + 1) * len(spare) // (2 * count)]] = True
        return rows.take((~held).nonzero()[:, 0]), rows.take(held.nonzero()[:, 0])

    def folds(self, rows: Rows, count: int, seed: int) -> Folds:
        """Stratified folds of one size, so that their members stack. Some may share a row."""
        shuffled = shuffles([seed], len(rows))[0]
        order = shuffled[self._strata(rows)[shuffled].argsort(stable=True)]
        places = torch.arange(math.ceil(len(rows) / count) * count)
        flags = torch.zeros(count, len(rows), dtype=torch.bool)
        flags[places % count, order[places % len(rows)]] = True
        flags, shuffled = flags[:, shuffled], shuffled.expand(count, len(rows))
        return Folds(shuffled[flags].view(count, -1), shuffled[~flags].view(count, -1))

    def partition(self, rows: Rows, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Folds that share no row, as scikit-learn's `cv` takes them."""
        return list(KFold(min(count, len(rows)), shuffle=True, random_state=0).split(rows.y))

    def bootstrap(self, rows: Rows, seeds: Sequence[int]) -> Tensor:
        """(seeds, rows): for each seed, positions drawn with replacement."""
        size = len(rows)
        return torch.stack(
            [torch.randint(size, (size,), generator=generator(seed, "bag")) for seed in seeds]
        )

    def _strata(self, rows: Rows) -> Tensor:
        if self.strata is None:
            return torch.zeros(len(rows), dtype=torch.int64)
        return self.strata(rows.y)
