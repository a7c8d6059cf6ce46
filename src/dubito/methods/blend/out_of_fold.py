"""Cross-fitting: every row trains most members, and tests the others."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Pool
from dubito.core.plan import Plan
from dubito.core.rows import RowInfo, TensorRows, shuffles
from dubito.core.seeds import derive
from dubito.core.splits import Folds
from dubito.errors import DubitoError
from dubito.uncertainty.distribution import Distribution, equal_weights, join_rows

D = TypeVar("D", bound=Distribution)


def every_row(data: Data) -> TensorRows:
    """The training rows, and the validation rows unless they are reserved, in memory."""
    if data.reserved or not data.validation:
        return data.train.loaded()
    if data.whole is not None:
        return data.whole.loaded()
    rows, more = data.train.loaded(), data.validation.loaded()
    if data.given:
        # These are never dealt into folds, so only the weights and the draws still matter.
        info = RowInfo(rows.info.weight, draws=rows.info.draws)
        rows = replace(rows, info=info)
        more = replace(more, info=info.map(lambda known: known.mean().repeat(len(more))))
    return rows.followed_by(more)


def check_cross_fitting(name: str, folds: int, plan: Plan, rows: int) -> None:
    """Refuse what the method of that name, which deals out the rows itself, cannot do."""
    if plan.penalty or plan.samples is not None or plan.row_weights is not None:
        raise DubitoError(
            f"{name}, which auto may be, gives each member rows of its own, so a method that "
            "resamples, reweights or couples them cannot go around it. Wrap 'ensemble'."
        )
    if rows < 2 * folds:
        raise DubitoError(
            f"{name} needs two rows for each of its {folds} folds, but has {rows}. Use fewer "
            "folds, or method='ensemble'."
        )


def divisions_of(data: Data, rows: TensorRows, count: int, seeds: Sequence[int]) -> list[Folds]:
    """For each seed, a division of `every_row` into folds."""
    if data.given and data.validation and not data.reserved:
        order = shuffles([derive(seeds[0], "folds")], len(rows))[0]
        given = order >= len(rows) - len(data.validation)
        return [Folds((order[given],) * count, (order[~given],) * count, len(rows))] * len(seeds)
    if rows.info.time is not None:
        # A row that one division tests must be tested by all.
        seeds = [seeds[0]] * len(seeds)
    return [data.splitter.folds(rows, count, derive(seed, "folds")) for seed in seeds]


def out_of_fold(predicted: D, divisions: Sequence[Folds], positions: Tensor) -> D:
    """For the rows at these positions, only the members that held them out.

    There is a member for each fold of each division in turn.
    """
    if divisions[0].are_one:
        return predicted
    folds = [division.fold_of(positions) for division in divisions]
    size = predicted.members // len(folds)
    members = torch.stack([fold + size * division for division, fold in enumerate(folds)])
    few = predicted.map(lambda tensor: tensor[members, torch.arange(len(predicted))])
    return replace(few, weights=equal_weights(few.weights))


def by_own_fold(pool: Pool, x: Tensor, folds: Tensor) -> Distribution:
    """As `out_of_fold` for one division, with each fold's model run on its own rows alone."""
    parts = [pool.parts[fold](x[folds == fold]) for fold in folds.unique().tolist()]
    return join_rows(parts)[folds.argsort(stable=True).argsort()]


def widened(few: Any, every: Any, folds: Tensor) -> Distribution:
    """A few out-of-fold members, made to stand for `every` one. `folds` has each row's.

    A few spread less than all do, and their mean errs more. Their spread is widened to make up for
    both; otherwise the noise would be blamed, and intervals would come out too wide.
    """
    members = every.members
    spread, error = 1 - 1 / members, 1 / few.members - 1 / members
    if few.members == 1 and members > 2:
        # One has no spread, so it borrows that of the others, which tells nothing of its own error.
        others = (folds + torch.arange(1, members)[:, None]) % members
        copies = few.map(lambda tensor: tensor.expand(members - 1, -1))
        copies = replace(copies, weights=equal_weights(copies.weights))
        few = replace(copies, means=every.means.gather(0, others)).matched_to(few.answers())
    if few.members in (1, members):
        return few
    return few.with_spread(math.sqrt((spread + error) / (1 - 1 / few.members)))
