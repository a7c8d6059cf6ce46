"""Deep ensembles.

Members differ in their initial weights and their shuffles. They agree where the data settles the
answer and differ elsewhere, and the prediction is their mixture: p(y | x) = 1/M · Σ p_m(y | x).

Source: Lakshminarayanan, Pritzel and Blundell 2017 (https://arxiv.org/abs/1612.01474).
"""

from dataclasses import dataclass

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan
from dubito.errors import check_count
from dubito.methods.single import Single


@dataclass(frozen=True)
class Ensemble(Method):
    """Independent runs of the `base` method, trained together and averaged.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int
        How many runs there are.
    """

    base: Method = Single()
    members: int = 5

    name = "ensemble"
    takes_several_targets = True
    base_traits = Trait.GIVES_NETWORKS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("members", self.members)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        return self.base.fit(plan.spawn(self.members), data)
