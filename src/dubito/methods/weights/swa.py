"""Stochastic weight averaging.

The last part of the run keeps a steady learning rate, and the model is the mean of the weights
that it visits, θ̄ ← (nθ̄ + θ)/(n + 1), with batch-norm statistics measured anew.

Source: Izmailov et al. 2018 (https://arxiv.org/abs/1803.05407).
"""

from dataclasses import dataclass

from dubito.core.data import Data
from dubito.core.method import Trait
from dubito.core.plan import Plan
from dubito.engine.networks import Networks
from dubito.methods.weights.batch_norm import with_fresh_batch_norm
from dubito.methods.weights.trajectory import Averaging


@dataclass(frozen=True)
class SWA(Averaging):
    """One network at the mean of its late weights. Its epistemic uncertainty is 0.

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
    """

    name = "swa"
    takes_several_targets = True
    traits = Trait.GIVES_NETWORKS | Trait.CHOOSES

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Networks:
        return with_fresh_batch_norm(
            [self.mean(networks, i) for i in range(networks.members)], plan, data
        )
