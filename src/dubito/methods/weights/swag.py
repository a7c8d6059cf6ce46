"""SWA-Gaussian.

The weights that the last part of a run visits give a normal distribution: their mean θ̄, their
variance v, and the last R deviations θ − θ̄ as the columns of D. A draw is

    θ̄ + √½·(√v ⊙ ε₁ + Dε₂/√(R − 1)),  or with the diagonal alone,  θ̄ + √v ⊙ ε₁.

One ε₂ serves all layers. Every draw has its batch-norm statistics measured anew.

Source: Maddox et al. 2019 (https://arxiv.org/abs/1902.02476).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted, pooled
from dubito.core.plan import Plan
from dubito.engine.networks import Networks
from dubito.errors import check_count
from dubito.methods.weights.draws import WeightDraws
from dubito.methods.weights.trajectory import Averaging


@dataclass(frozen=True)
class SWAGDiagonal(Averaging):
    """One run, with draws around its mean weights as members; each weight varies on its own.

    Parameters
    ----------
    base : Method
        What trains the network. It must give plain networks, as `single` and `ensemble` do.
    start : float or None
        The share of the run after which weights are collected. None is 0.6, or 0 from a trained
        network.
    hold : float
        The factor on the estimator's `lr` while they are collected.
    per_epoch : int or None
        How many times an epoch they are collected. None is once, or often enough to collect 20.
    samples : int
        How many members are drawn.
    """

    samples: int = 30

    name = "swag-diagonal"
    takes_several_targets = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("samples", self.samples)

    def distribution(
        self, mean: Networks, memory: Mapping[str, Tensor], plan: Plan, data: Data
    ) -> WeightDraws:
        """For one member, from what `MomentsCollector` collected."""
        return WeightDraws(mean, _std(memory), None)

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Fitted:
        each = (
            self.distribution(self.mean(networks, index), memory, plan, data)
            for index, memory in enumerate(networks.collected)
        )
        return pooled([draws.drawn(self.samples, plan, data.train) for draws in each])


@dataclass(frozen=True)
class SWAG(SWAGDiagonal):
    """One run, with draws around its mean weights as members; the weights vary together.

    Parameters
    ----------
    base : Method
        What trains the network. It must give plain networks, as `single` and `ensemble` do.
    start : float or None
        The share of the run after which weights are collected. None is 0.6, or 0 from a trained
        network.
    hold : float
        The factor on the estimator's `lr` while they are collected.
    per_epoch : int or None
        How many times an epoch they are collected. None is once, or often enough to collect 20.
    samples : int
        How many members are drawn.
    rank : int
        How many of the latest deviations from the mean weights are kept; at least 2.
    """

    rank: int = 20

    name = "swag"
    takes_several_targets = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("rank", self.rank, 2)

    @property
    def columns(self) -> int:
        return self.rank

    def distribution(
        self, mean: Networks, memory: Mapping[str, Tensor], plan: Plan, data: Data
    ) -> WeightDraws:
        return WeightDraws(mean, _std(memory) * math.sqrt(0.5), low_rank(memory) * math.sqrt(0.5))


def low_rank(memory: Mapping[str, Tensor]) -> Tensor:
    """D/√(R − 1), with a row for each deviation that was really stored."""
    return memory["deviations"] / math.sqrt(len(memory["deviations"]) - 1)


def _std(memory: Mapping[str, Tensor]) -> Tensor:
    return (memory["squares"] / memory["count"]).clamp(min=1e-30).sqrt()
