"""Monte Carlo dropout.

Dropout stays on at prediction, while batch norm uses its running statistics, and each of the
passes counts as a member. A pass has one mask for all rows, fixed by the seed, so a row's
prediction never depends on its batch.

Source: Gal and Ghahramani 2016.
"""

from dataclasses import dataclass, replace

from dubito.core.plan import Plan
from dubito.core.rows import Data
from dubito.engine.networks import Networks
from dubito.errors import check_count, check_number
from dubito.methods.parts.dropout import Passes, with_dropout
from dubito.methods.parts.refinement import Refinement


@dataclass(frozen=True)
class MCDropout(Refinement):
    """One network with dropout kept on, and its passes as members.

    A network's own dropout is used; one without any gets it after its hidden layers, at a `rate`
    of 0.5 for LeNet5 and 0.1 otherwise.

    >>> print(MCDropout(rate=0.2))
    mc-dropout(rate=0.2)
    """

    rate: float | None = None
    passes: int = 50

    name = "mc-dropout"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("passes", self.passes)
        if self.rate is not None:
            check_number("rate", self.rate, 0, 1, "()")

    def prepare(self, plan: Plan, data: Data) -> Plan:
        read, sample = plan.likelihood.read, data.train.head(2)
        return replace(plan, architecture=with_dropout(plan.architecture, self.rate, read, sample))

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Networks:
        passes = Passes.of(networks.architecture, self.passes, data.train.head(2))
        return passes.over(networks)
