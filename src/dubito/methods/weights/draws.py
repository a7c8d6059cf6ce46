"""A normal distribution over a network's weights, with fixed draws from it as members."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.core.seeds import derive
from dubito.core.tensor_batch import InputBatch
from dubito.engine.networks import Networks, OfNetworks
from dubito.methods.weights.batch_norm import batch_norm_statistics
from dubito.methods.weights.flat import flat_weights, with_weights
from dubito.uncertainty.distribution import Distribution


@dataclass(frozen=True, eq=False, repr=False)
class WeightDraws(OfNetworks, kind="draws", holds_rows=False):
    """Each draw is mean + std ⊙ ε₁ + ε₂·columns. The distribution is stored, not the draws."""

    network: Networks
    """One member, at the mean."""
    std: Tensor | None
    columns: Tensor | None
    """(rank, weights)."""
    statistics: tuple[Mapping[str, Tensor], ...] = ()
    """Each draw's batch-norm statistics, so that predicting needs no training rows."""

    @property
    def members(self) -> int:
        return len(self.statistics)

    def drawn(self, samples: int, plan: Plan, rows: Rows) -> WeightDraws:
        """The distribution with that many members."""
        each = (batch_norm_statistics(self._draw(number), plan, rows) for number in range(samples))
        return replace(self, statistics=tuple(each))

    @cached_property
    def networks(self) -> Networks:
        """The members as plain networks."""
        weights = tuple(
            {**self._draw(number).weights[0], **statistics}
            for number, statistics in enumerate(self.statistics)
        )
        return replace(self.network, seeds=self.network.seeds * self.members, weights=weights)

    def with_statistics(self, each: Sequence[Mapping[str, Tensor]]) -> Self:
        pairs = zip(self.statistics, each, strict=True)
        return replace(self, statistics=tuple({**old, **new} for old, new in pairs))

    def forward(self, x: InputBatch) -> Distribution:
        return self.networks(x)

    def _draw(self, number: int) -> Networks:
        # NumPy promises never to change this stream, so a stored model keeps its draws.
        rng = np.random.RandomState(derive(self.network.seeds[0], "draw", number) % 2**32)
        return self.vary(rng)

    def vary(self, rng: np.random.RandomState) -> Networks:
        """One draw from the distribution."""
        flat = flat_weights(self.network)
        if self.columns is not None:
            flat += torch.from_numpy(rng.standard_normal(len(self.columns))).float() @ self.columns
        if self.std is not None:
            flat += self.std * torch.from_numpy(rng.standard_normal(len(flat))).float()
        return with_weights(self.network, flat)
