"""The gate that `specialists` has in files of format 1, by one distance of an image's texture."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dubito.core.fitted import FittedWrapper
from dubito.core.recording import chunks_of
from dubito.core.tensor_batch import InputBatch
from dubito.methods.shift.image_statistics import texture
from dubito.storage.records import Record
from dubito.uncertainty.distribution import Distribution

_NEAREST, _FARTHEST = 1.0, 4.0


@dataclass(frozen=True, eq=False)
class TextureDistance(Record, kind="texture-distance", holds_rows=False):
    """The log Mahalanobis distance of an image's `texture` from the training images'."""

    unit: float
    centre: Tensor
    whitening: Tensor
    mean: float = 0.0
    spread: float = 1.0

    def __call__(self, x: Tensor) -> Tensor:
        found = torch.cat([texture(part.float() / self.unit).cpu() for part in chunks_of(x, 64)])
        whitened = (found.double() - self.centre) @ self.whitening
        return ((whitened.square().sum(1) + 1).log() / 2 - self.mean) / self.spread


@dataclass(frozen=True, eq=False, repr=False)
class TextureGated(FittedWrapper, kind="texture-gated", holds_rows=False):
    """A member's log weight is its offset plus its slope times how far the distance exceeds 1."""

    distance: TextureDistance
    offsets: Tensor
    slopes: Tensor

    beyond_networks = "the gate that weighs the members for each image"
    gated = True

    def forward(self, x: InputBatch) -> Distribution:
        beyond = self.distance(x.detach()).clamp(_NEAREST, _FARTHEST) - _NEAREST
        return self.base(x).reweighted(self.offsets[:, None] + self.slopes[:, None] * beyond)
