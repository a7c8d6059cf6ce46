"""A rehearsal of a fit, on a part of its rows."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from dubito.core.rows import TensorRows
from dubito.core.splits import Folds


class Trial(NamedTuple):
    """Rows to learn from, and rows to predict. They are encoded as if only the first were known."""

    rows: TensorRows
    stopping: Tensor
    """Flags those of the `rows` that are held out to stop on."""
    tested: TensorRows


def as_folds(trials: Sequence[Trial]) -> tuple[TensorRows, Folds]:
    """All the trials' rows as one table with a fold for each, so that their networks stack."""
    kept, held, start = [], [], 0
    for trial in trials:
        positions = start + torch.arange(len(trial.rows))
        kept.append(positions[~trial.stopping])
        held.append(positions[trial.stopping])
        start += len(trial.rows)
    rows = reduce(TensorRows.followed_by, (trial.rows for trial in trials))
    return rows, Folds(tuple(held), tuple(kept), start)
