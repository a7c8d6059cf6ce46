"""A regression forest as one member."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dubito.core.fitted import Fitted
from dubito.nets.tabular import flattened
from dubito.nets.trees import Trees
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.gaussian import VARIANCE_FLOOR, Gaussian
from dubito.uncertainty.likelihoods.limited import LimitedLikelihood


@dataclass(frozen=True, eq=False, repr=False)
class Forest(Fitted, kind="forest", holds_rows=False):
    """A forest as one member, whose variance is that of its trees' answers."""

    trees: Trees
    likelihood: Gaussian | LimitedLikelihood

    beyond_networks = "the members that are not networks"
    members = 1

    def forward(self, x: Tensor) -> Distribution:
        terms = torch.cat([part[:, :, 0] for part in self.trees.terms(flattened(x))], 1)
        answers = len(self.trees.roots) * terms
        mean = answers.mean(0, keepdim=True)
        variance = ((answers - mean) ** 2).mean(0, keepdim=True) + VARIANCE_FLOOR
        return self.likelihood.from_moments(mean, variance)
