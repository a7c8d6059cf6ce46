"""Stochastic weight averaging.

The last part of the run keeps a steady learning rate, and the model is the mean of the weights
that it visits, θ̄ ← (nθ̄ + θ)/(n + 1), with batch-norm statistics measured anew.

Source: Izmailov et al. 2018.
"""

from dataclasses import dataclass

from dubito.core.data import Data
from dubito.core.plan import Plan
from dubito.engine.networks import Networks
from dubito.methods.weights.trajectory import Averaging, with_fresh_batch_norm


@dataclass(frozen=True)
class SWA(Averaging):
    """One network at the mean of its late weights. Its epistemic uncertainty is 0.

    >>> print(SWA(start=0.75))
    swa(start=0.75)
    """

    name = "swa"

    @property
    def gives_networks(self) -> bool:
        return True

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Networks:
        return with_fresh_batch_norm(
            [self.mean(networks, i) for i in range(networks.members)], plan, data
        )
