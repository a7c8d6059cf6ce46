"""Doubt about a number for a new level of a category, as files of format 1 hold it."""

from dataclasses import dataclass
from typing import Any, cast

from torch import Tensor

from dubito.core.fitted import FittedWrapper
from dubito.uncertainty.distribution import Distribution


@dataclass(frozen=True, eq=False, repr=False)
class NewLevelVariance(FittedWrapper, kind="new-levels", holds_rows=False):
    """Adds a category's variance to each row whose features for it are those of a new level."""

    places: Tensor
    """Of all those categories' features."""
    unseen: Tensor
    """What each is for a new level."""
    owners: Tensor
    """(features, categories), with a 1 in each row."""
    variances: Tensor

    beyond_networks = "the extra variance for new categories"

    def forward(self, x: Tensor) -> Distribution:
        gaps = (x.cpu().index_select(1, self.places) - self.unseen).abs() @ self.owners
        return cast(Any, self.base(x)).with_epistemic(((gaps == 0) * self.variances).sum(1))
