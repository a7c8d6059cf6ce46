"""One network: the baseline, and the base of every other method."""

from dataclasses import dataclass

from dubito.core.data import Data
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan
from dubito.engine.loop import train
from dubito.engine.networks import Networks


@dataclass(frozen=True)
class Single(Method):
    """One network, trained plainly. Its epistemic uncertainty is 0."""

    name = "single"
    takes_several_targets = True
    traits = Trait.GIVES_NETWORKS | Trait.POST_HOC

    def fit(self, plan: Plan, data: Data) -> Networks:
        return train(plan, data)
