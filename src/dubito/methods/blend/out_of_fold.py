"""Cross-fitting: every row trains most members, and tests the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dubito.core.rows import Data, TensorRows, shuffles
from dubito.likelihoods.prediction import GaussianPrediction, Prediction, join_members, join_rows


def every_row(data: Data) -> TensorRows:
    """The training rows, and the validation rows unless they are reserved, in memory."""
    parts = [data.train] if data.reserved or not data.validation else [data.train, data.validation]
    chunks = [chunk for rows in parts for chunk in rows.chunks(4096)]
    return TensorRows(*map(torch.cat, zip(*chunks, strict=True)))


@dataclass(frozen=True, eq=False)
class Folds:
    """One division of the rows. Both tensors hold positions, (folds, rows), in random order."""

    held: Tensor
    kept: Tensor

    @classmethod
    def dealt(cls, strata: Tensor, count: int, seed: int) -> Folds:
        """Deal each stratum out in turn. To be of one size, some folds share a row."""
        rows = len(strata)
        shuffled = shuffles([seed], rows)[0]
        order = shuffled[strata[shuffled].argsort(stable=True)]
        places = torch.arange(-(-rows // count) * count)
        flags = torch.zeros(count, rows, dtype=torch.bool)
        flags[places % count, order[places % rows]] = True
        flags, shuffled = flags[:, shuffled], shuffled.expand(count, rows)
        return cls(shuffled[flags].view(count, -1), shuffled[~flags].view(count, -1))

    def homes(self, positions: Tensor) -> Tensor:
        """For each of these rows, a fold that holds it out."""
        homes = torch.zeros(self.held.shape[1] + self.kept.shape[1], dtype=torch.int64)
        for fold, held in enumerate(self.held):
            homes[held] = fold
        return homes[positions]


def out_of_fold(p: Prediction, homes: Sequence[Tensor]) -> Prediction:
    """For each row, only the members that did not train on it.

    `p` has a member for each fold of each division in turn, and `homes` is each division's.
    """
    folds = p.members // len(homes)
    picked = [_pick(p, home.numpy() + folds * number) for number, home in enumerate(homes)]
    few = join_members(picked)
    if len(homes) == 1 or not isinstance(few, GaussianPrediction):
        return few
    # A few members spread less than all do, and their mean errs more. Their spread is widened to
    # make up for both; otherwise the noise would be blamed, and intervals would come out too wide.
    spread, error = 1 - 1 / p.members, 1 / few.members - 1 / p.members
    gain = np.sqrt((spread + error) / (1 - 1 / few.members))
    return replace(few, member_means=few.mean + gain * (few.member_means - few.mean))


def _pick(p: Prediction, members: np.ndarray) -> Prediction:
    parts = [p[members == member].member(member) for member in np.unique(members)]
    return join_rows(parts)[members.argsort(kind="stable").argsort()]
