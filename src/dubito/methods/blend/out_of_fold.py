"""Cross-fitting: every row trains most members, and tests the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from dubito.core.data import Data
from dubito.core.rows import TensorRows
from dubito.likelihoods.prediction import GaussianPrediction, Prediction, join_members, join_rows


def every_row(data: Data) -> TensorRows:
    """The training rows, and the validation rows unless they are reserved, in memory."""
    rows = data.train.loaded()
    if data.reserved or not data.validation:
        return rows
    return rows.followed_by(data.validation.loaded())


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
