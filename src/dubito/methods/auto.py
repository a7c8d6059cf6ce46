"""The default method."""

from dataclasses import dataclass

from dubito.core.fitted import Fitted
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.core.rows import Data
from dubito.methods.ensemble import Ensemble


@dataclass(frozen=True)
class Auto(Method):
    """The best recipe we know for the data: an ensemble of five. It may improve with a release."""

    name = "auto"

    def resolve(self, plan: Plan, data: Data) -> Method:
        return Ensemble()

    def fit(self, plan: Plan, data: Data) -> Fitted:
        return self.resolve(plan, data).fit(plan, data)
