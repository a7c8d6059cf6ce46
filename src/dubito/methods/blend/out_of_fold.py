"""Cross-fitting: every row trains most members, and tests the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.rows import TensorRows
from dubito.likelihoods.distribution import Distribution, equal_weights
from dubito.likelihoods.gaussian import NormalMixture

D = TypeVar("D", bound=Distribution)


def every_row(data: Data) -> TensorRows:
    """The training rows, and the validation rows unless they are reserved, in memory."""
    rows = data.train.loaded()
    if data.reserved or not data.validation:
        return rows
    return rows.followed_by(data.validation.loaded())


def out_of_fold(predicted: D, folds: Sequence[Tensor]) -> D:
    """For each row, only the members that did not train on it.

    There is a member for each fold of each division in turn. `folds` has each row's fold in each.
    """
    size = predicted.members // len(folds)
    members = torch.stack([fold + size * division for division, fold in enumerate(folds)])
    few = predicted.map(lambda tensor: tensor[members, torch.arange(len(predicted))])
    return replace(few, weights=equal_weights(few.weights))


def widened(few: NormalMixture, members: int) -> NormalMixture:
    """A few out-of-fold members, made to stand for that many.

    A few spread less than all do, and their mean errs more. Their spread is widened to make up for
    both; otherwise the noise would be blamed, and intervals would come out too wide.
    """
    if few.members == 1:
        return few
    spread, error = 1 - 1 / members, 1 / few.members - 1 / members
    return few.with_spread(math.sqrt((spread + error) / (1 - 1 / few.members)))
