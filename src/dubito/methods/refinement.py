"""Methods that turn trained networks into something more."""

from abc import abstractmethod
from dataclasses import dataclass

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.engine.networks import Networks
from dubito.errors import DubitoError
from dubito.methods.single import Single


@dataclass(frozen=True)
class Refinement(Method):
    """`fit` in two halves, so that a network trained as part of another can be refined too."""

    base: Method = Single()

    @abstractmethod
    def prepare(self, plan: Plan, data: Data) -> Plan:
        """Edit the plan before training, and refuse a network that will not do."""

    @abstractmethod
    def finish(self, networks: Networks, plan: Plan, data: Data) -> Fitted:
        """Build on the trained networks."""

    def fit(self, plan: Plan, data: Data) -> Fitted:
        plan = self.prepare(plan, data)
        return self.finish(self.train(plan, data), plan, data)

    def train(self, plan: Plan, data: Data) -> Networks:
        """The base's networks."""
        base = self.base.resolve(plan, data)
        if not base.gives_networks:
            raise DubitoError(
                f"{self.name} works on plain networks, which {base} does not give. "
                f"Use {self.name} alone, or around an ensemble."
            )
        networks = base.fit(plan, data)
        assert isinstance(networks, Networks)
        return networks
