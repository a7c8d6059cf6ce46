"""A gate that relaxes to equal weights on unfamiliar inputs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted, FittedWrapper, Scored
from dubito.core.plan import Plan
from dubito.likelihoods.prediction import Prediction
from dubito.methods.moe.gates import Mixture
from dubito.methods.shift.distance_temperature import DistanceTemperature, RowLosses
from dubito.storage.records import stored_as


@dataclass(frozen=True, eq=False, repr=False)
class TemperedGate(FittedWrapper, kind="relaxed"):
    """A mixture whose gate has a temperature for each row. The experts are left as they are."""

    temperature: DistanceTemperature = field(metadata=stored_as("growth"))

    @property
    def passes(self) -> int:
        return self.base.passes + bool(self.temperature.novelty.layers)

    def predict(self, x: Tensor) -> Prediction:
        p = self.base.predict(x)
        return replace(p, weights=softmax(_log_weights(p) / self.temperature(x), 0))

    def answers(self, x: Tensor) -> Tensor:
        if not isinstance(self.base, Mixture):
            return super().answers(x)
        return self.base.answers(x, torch.from_numpy(self.temperature(x.detach())))

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return Fitted.held_out(self, plan, data)


def gate_losses(scored: Scored) -> RowLosses:
    """The mixture's loss for each row, as the gate's temperature changes."""
    gate = torch.from_numpy(_log_weights(scored.prediction))
    experts = torch.from_numpy(scored.prediction.member_log_prob(scored.y))
    return lambda log_t: -((gate / log_t.exp()).log_softmax(0) + experts).logsumexp(0)


def _log_weights(p: Prediction) -> np.ndarray:
    return np.log(np.maximum(p.weights, 1e-300))
