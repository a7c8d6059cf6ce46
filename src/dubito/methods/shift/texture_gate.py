"""A gate that weighs an ensemble's members by how unusual an image's texture is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import as_doubles
from dubito.core.fitted import FittedWrapper
from dubito.core.tensor_batch import InputBatch
from dubito.methods.minimising import minimise
from dubito.methods.shift.texture import TextureDistance
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.scored import Scored

# Nearer images are ordinary, and farther ones all alike.
_NEAREST, _FARTHEST = 1.0, 4.0
# In nats for all rows together. It keeps the weights near equal where the rows are few.
_PRIOR = 2.0


@dataclass(frozen=True, eq=False, repr=False)
class TextureGated(FittedWrapper, kind="texture-gated", holds_rows=False):
    """A member's log weight is its offset plus its slope times how far the distance exceeds 1."""

    distance: TextureDistance
    offsets: Tensor
    slopes: Tensor

    beyond_networks = "the gate that weighs the members for each image"
    gated = True

    def forward(self, x: InputBatch) -> Distribution:
        distances = self.distance(x.detach())
        return self.base(x).reweighted(_logits(distances, self.offsets, self.slopes))


@torch.inference_mode(False)
@torch.enable_grad()
def fit_gate(parts: Sequence[tuple[float, Tensor, Scored]], rows: int) -> tuple[Tensor, Tensor]:
    """The offsets and slopes with the lowest weighted sum of mean NLLs.

    Each part is a weight, and some rows' distances and scores. All come from so many `rows`.
    """

    def mean_loss(distances: Tensor, scored: Scored, free: Tensor) -> Tensor:
        mixture = scored.distribution.reweighted(_logits(distances, *free.chunk(2)))
        weights = as_doubles(scored.weights)
        return weights @ (-mixture.log_prob(scored.targets)).clamp(max=1e4) / weights.sum()

    def objective(free: Tensor) -> Tensor:
        total = _PRIOR * free.square().sum() / rows
        return total + sum(share * mean_loss(at, scored, free) for share, at, scored in parts)

    start = np.zeros(2 * parts[0][2].distribution.members)
    offsets, slopes = torch.tensor(minimise(objective, start)).chunk(2)
    return offsets.clone(), slopes.clone()


def _logits(distances: Tensor, offsets: Tensor, slopes: Tensor) -> Tensor:
    """(members, rows)."""
    return offsets[:, None] + slopes[:, None] * (distances.clamp(_NEAREST, _FARTHEST) - _NEAREST)
