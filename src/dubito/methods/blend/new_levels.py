"""Doubt about a number, for a row with a category's level that training never showed.

A new level is taken to be like a known one at random. So the doubt is how much more the model errs
on rows whose level is hidden from it, less what it then adds to its variance by itself.
"""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.scored import Scored

_ROWS, _ALL_ROWS = 300, 6000


@dataclass(frozen=True, eq=False, repr=False)
class NewLevelVariance(FittedWrapper, kind="new-levels"):
    """Adds a category's variance to each row whose features for it are those of a new level."""

    places: Tensor
    """Of all those categories' features."""
    unseen: Tensor
    """What each is for a new level."""
    owners: Tensor
    """(features, categories), with a 1 in each row."""
    variances: Tensor

    def forward(self, x: Tensor) -> Distribution:
        gaps = (x.cpu().index_select(1, self.places) - self.unseen).abs() @ self.owners
        return cast(Any, self.base(x)).with_epistemic(((gaps == 0) * self.variances).sum(1))

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.base.held_out(plan, data)


def with_new_level_variance(model: Fitted, rows: TensorRows, device: torch.device) -> Fitted:
    """The model, with doubt about new levels, measured on some of these rows."""
    if not (categories := rows.spec.unseen_levels):
        return model
    x = rows.thinned(min(max(_ALL_ROWS // len(categories), 30), _ROWS)).head(_ROWS)
    known: Any = model(x.to(device))
    places, variances = [], []
    for start, features in categories:
        places.append(torch.arange(start, start + len(features)))
        hidden = x.clone()
        hidden[:, places[-1]] = torch.tensor(features, dtype=x.dtype)
        blind: Any = model(hidden.to(device))
        moved = (blind.mean - known.mean) ** 2
        lacking = (moved - (blind.std**2 - known.std**2)).mean()
        # Some is always added, since the model's own guess at a new level is only by chance.
        variances.append(lacking.maximum(moved.mean() / 4))
    owners = torch.block_diag(*(torch.ones(len(each), 1, dtype=x.dtype) for each in places))
    unseen = torch.tensor(
        [value for _, features in categories for value in features], dtype=x.dtype
    )
    return NewLevelVariance(model, torch.cat(places), unseen, owners, torch.stack(variances))
