"""The mix for amounts, counts and bounded targets.

Trees and linear models give only a mean, so they borrow the networks' lumps and dispersion.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dubito.methods.blend.mix import LEAST_VARIANCE, Mix, likeliest, shares_from
from dubito.uncertainty.distribution import Distribution, join_members
from dubito.uncertainty.likelihoods.limited_mixture import LimitedMixture
from dubito.uncertainty.scored import Scored


@dataclass(frozen=True, eq=False)
class LimitedMix(Mix, kind="limited-mix", holds_rows=False):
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


def fit_limited(
    parts: Sequence[LimitedMixture], tested: Scored, floor: float, ceiling: float
) -> Mix:
    """The best mix of these predictions for the `tested` rows."""
    count, dispersions = len(parts), [float(part.dispersions.mean()) for part in parts]

    def mix(free: Tensor) -> Mix:
        shares, factors, offsets = free[:-3].view(3, count)
        claimed, others = free.new_tensor(dispersions), (torch.arange(count) > 0).double()
        fields: Any = (
            shares_from(shares),
            claimed[0] / claimed * (factors - 1.5 * others).exp(),
            claimed[0] * (1 - others) * (offsets - 2).exp()
            + others * (LEAST_VARIANCE + (offsets - 0.3).exp()),
            floor,
            ceiling,
            (free[-3] - 3).sigmoid(),
            1 + (free[-2] + 1).exp(),
            free[-1],
        )
        return LimitedMix(*fields)

    return likeliest(mix, 3 * count + 3, parts, tested)
