"""A gate that sets the members' weights and the temperature by how an image was altered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import as_doubles
from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.tensor_batch import InputBatch
from dubito.methods.minimising import minimise
from dubito.methods.shift.alterations import AlterationDetector
from dubito.methods.shift.distance_temperature import MAX_LOG_TEMPERATURE
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.scored import Scored

# In nats for all rows together. It keeps the weights near equal where the rows are few.
_PRIOR = 1.0
# These move pixels or channels about, which no change of a mean or a variance undoes.
_BEYOND_NORMS = ("turns", "swaps", "warps")


@dataclass(frozen=True, eq=False, repr=False)
class Gated(FittedWrapper, kind="alteration-gated", holds_rows=False):
    detector: AlterationDetector
    slopes: Tensor
    """(1 + members, signals): for the log temperature, and then for each log weight."""

    beyond_networks = "the gate that weighs the members for each image"
    gated = True

    def forward(self, x: InputBatch) -> Distribution:
        return _gated(self.base(x), self.detector.signals(x.detach()), self.slopes)

    def for_refitted_norms(self) -> Fitted:
        lasting = [True, False, *(name in _BEYOND_NORMS for name in self.detector.kinds), False]
        temperature = self.slopes[:1] * torch.tensor(lasting)
        return replace(self, slopes=torch.cat([temperature, self.slopes[1:]]))


@torch.inference_mode(False)
@torch.enable_grad()
def fit_gate(parts: Sequence[tuple[float, Tensor, Scored]], rows: int) -> Tensor:
    """The slopes with the lowest weighted sum of mean NLLs.

    Each part is a weight, and some rows' signals and scores. All come from so many `rows`.
    """
    shape = 1 + parts[0][2].distribution.members, parts[0][1].shape[1]

    def mean_loss(signals: Tensor, scored: Scored, free: Tensor) -> Tensor:
        mixture, weights = _gated(scored.distribution, signals, free), as_doubles(scored.weights)
        return weights @ (-mixture.log_prob(scored.targets)).clamp(max=1e4) / weights.sum()

    def objective(free: Tensor) -> Tensor:
        each = (share * mean_loss(at, scored, free.view(shape)) for share, at, scored in parts)
        return _PRIOR * free.square().sum() / rows + sum(each)

    return torch.tensor(minimise(objective, np.zeros(shape).ravel(), maxiter=60)).view(shape)


def _gated(predicted: Distribution, signals: Tensor, slopes: Tensor) -> Distribution:
    logits = slopes @ signals.T
    temperatures = logits[0].clamp(-MAX_LOG_TEMPERATURE, MAX_LOG_TEMPERATURE).exp()
    return predicted.reweighted(logits[1:]).tempered(temperatures)
