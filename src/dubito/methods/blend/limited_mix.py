"""The mix for amounts, counts and bounded targets.

Trees and linear models give only a mean, so they borrow the networks' lumps and dispersion.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.calibration.counting import evidence
from dubito.likelihoods.distribution import Distribution, join_members
from dubito.likelihoods.limited_mixture import LimitedMixture
from dubito.likelihoods.scored import Scored
from dubito.methods.blend.mix import ITERATIONS, LEAST_SHARE, LEAST_VARIANCE, Mix
from dubito.methods.minimising import minimise
from dubito.process import one_blas_thread


@dataclass(frozen=True, eq=False)
class LimitedMix(Mix, kind="limited-mix"):
    """Each model's dispersions become factor × its own + offset × a reference.

    The reference is 1 for the networks, which come first, and theirs for the others. No variance is
    below `floor`. One more member, for outliers, has `tail_factor` times the average dispersion and
    lies `tail_shift` deviations to one side. The others make room, so the mean stays. No dispersion
    is above both the `ceiling` and the networks'.
    """

    factors: tuple[float, ...]
    offsets: tuple[float, ...]
    floor: float
    ceiling: float
    tail_share: float
    tail_factor: float
    tail_shift: float

    added_members = 1

    def __call__(self, parts: Sequence[LimitedMixture]) -> Distribution:
        networks, each = parts[0].pooled(), list[LimitedMixture]()
        for part, factor, offset in zip(parts, self.factors, self.offsets, strict=True):
            edits: dict[str, Any] = {"dispersions": factor * part.dispersions + offset}
            if each:
                zeros = torch.zeros_like(part.means)
                edits = {name: zeros + getattr(networks, name) for name in part.share_names}
                borrowed = factor * part.dispersions + offset * networks.dispersions
                edits["dispersions"] = self._capped(borrowed, each[0])
            each.append(replace(part, **edits).with_floor(self.floor))
        body = join_members(each, self.shares)
        tail = body.pooled().shifted(self.tail_shift)
        tail = replace(tail, dispersions=self._capped(self.tail_factor * tail.dispersions, each[0]))
        whole = join_members([body, tail], [1 - self.tail_share, self.tail_share])
        return whole.matched_to(body.answers())

    def _capped(self, dispersions: Tensor, networks: LimitedMixture) -> Tensor:
        # An amount's variance is exponential in it, so a small member could swamp the mixture's.
        most = networks.mix(networks.dispersions).clamp(min=self.ceiling)
        return most * (dispersions / most).tanh()


@torch.inference_mode(False)
@torch.enable_grad()
def fit_limited(
    parts: Sequence[LimitedMixture], tested: Scored, floor: float, ceiling: float
) -> Mix:
    """The best mix of these predictions for the `tested` rows, under a standard normal prior."""
    count, y, weights = len(parts), tested.targets.clone(), torch.from_numpy(evidence(tested))
    parts = [part.map(torch.clone) for part in parts]
    claimed = torch.stack([part.dispersions.mean() for part in parts])
    others = (torch.arange(count) > 0).double()

    def mix(free: Tensor, plain: bool = False) -> Mix:
        shares, factors, offsets = free[:-3].view(3, count)
        fields = [
            (1 - LEAST_SHARE) * shares.softmax(0) + LEAST_SHARE * (1 - others),
            claimed[0] / claimed * (factors - 1.5 * others).exp(),
            claimed[0] * (1 - others) * (offsets - 2).exp()
            + others * (LEAST_VARIANCE + (offsets - 0.3).exp()),
            free.new_tensor(floor),
            free.new_tensor(ceiling),
            (free[-3] - 3).sigmoid(),
            1 + (free[-2] + 1).exp(),
            free[-1],
        ]
        values: list[Any] = [each.tolist() if plain else each for each in fields]
        values[:3] = map(tuple, values[:3])
        return LimitedMix(*values)

    def loss(free: Tensor) -> Tensor:
        return (free @ free / 2 - (mix(free)(parts).log_prob(y) - start) @ weights) / weights.sum()

    size = 3 * count + 3
    start = mix(torch.zeros(size, dtype=torch.float64))(parts).log_prob(y)
    with one_blas_thread():
        found = minimise(loss, np.zeros(size), [(-8, 8)] * size, maxiter=ITERATIONS, ftol=1e-6)
    return mix(torch.from_numpy(found), plain=True)
