"""A distribution around another model's prediction, which it never moves."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from dubito.uncertainty.likelihoods.normal_mixture import NormalMixture


@dataclass(frozen=True, eq=False, repr=False)
class AroundPoint(NormalMixture):
    """The mean is the model's own, and the variance its expected squared error.

    Intervals and quantiles follow where the errors really lie, which may be mostly to one side.
    Each further field is the same for every member.
    """

    centres: Tensor = field(kw_only=True)
    """Of the errors, in the target's units."""
    scatter: Tensor = field(kw_only=True)
    """Their variance around that."""
    below: Tensor = field(kw_only=True)
    above: Tensor = field(kw_only=True)
    """How far they typically reach from there, in units of the scatter's root."""
    floors: Tensor = field(kw_only=True)
    """The least possible target, or minus infinity."""

    def conformal_score(self, y: Tensor) -> Tensor:
        apart = y - self.mean - self.centres[0]
        return (apart / self._reach(apart))[:, None].expand(-1, 2)

    def scores_around(self, y: Tensor) -> Tensor:
        impossible = torch.stack([y <= self.floors[0], y < self.floors[0]], 1)
        return self.conformal_score(y).masked_fill(impossible, -math.inf)

    def value_at(self, scores: Tensor) -> Tensor:
        values = self.mean + self.centres[0] + scores * self._reach(scores)
        return values.maximum(self.floors[0])

    def best_guess(self) -> tuple[Tensor, Tensor]:
        return (self.mean + self.centres[0])[:, None], self.scatter[0]

    def doubted(self, answers: Tensor, variance: Tensor) -> Self:
        """The intervals move to those answers, and the mean stays."""
        each, scatter = torch.zeros_like(self.weights), variance.maximum(self.scatter[0])
        centres = answers[:, 0] - self.mean
        wider = self.with_epistemic((scatter + centres**2 - self.total_uncertainty()).clamp(min=0))
        return replace(wider, centres=each + centres, scatter=each + scatter)

    def tempered(self, temperature: float | Tensor) -> Self:
        return replace(super().tempered(temperature), scatter=self.scatter * temperature)

    def _reach(self, apart: Tensor) -> Tensor:
        return torch.where(apart < 0, self.below[0], self.above[0]) * self.scatter[0].sqrt()
