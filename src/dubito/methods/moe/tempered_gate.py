"""A gate that relaxes to equal weights on unfamiliar inputs."""

from dataclasses import dataclass, field, replace

from torch import Tensor

from dubito.core.fitted import FittedWrapper
from dubito.core.tensor_batch import InputBatch
from dubito.methods.shift.distance_temperature import DistanceTemperature
from dubito.storage.records import stored_as
from dubito.uncertainty.distribution import Distribution, RowLosses


@dataclass(frozen=True, eq=False, repr=False)
class TemperedGate(FittedWrapper, kind="relaxed", holds_rows=False):
    """A mixture whose gate has a temperature for each row. The experts are left as they are."""

    temperature: DistanceTemperature = field(metadata=stored_as("growth"))

    beyond_networks = "the gate that weighs the experts for each row"

    @property
    def passes(self) -> int:
        return self.base.passes + bool(self.temperature.novelty.layers)

    def forward(self, x: InputBatch) -> Distribution:
        mixture = self.base(x)
        return replace(mixture, weights=_tempered_gate(mixture, self.temperature(x)).exp())


def gate_losses(mixture: Distribution, y: Tensor) -> RowLosses:
    """The mixture's loss for each row, as the gate's temperature changes."""
    experts = mixture.member_log_prob(y)
    return lambda log_t: -(_tempered_gate(mixture, log_t.exp()) + experts).logsumexp(0)


def _tempered_gate(mixture: Distribution, temperature: Tensor) -> Tensor:
    """(experts, rows): log weights."""
    return (mixture.weights.clamp(min=1e-300).log() / temperature).log_softmax(0)
