"""A linear head on a backbone, as a network that can be trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Architecture
from dubito.core.recording import chunks_of
from dubito.nets.backbones.base import TEXTS, NetworkBackbone
from dubito.storage.identity import checkpoint_tag

_IMAGES_AT_ONCE, _TEXTS_AT_ONCE = 16, 64


@checkpoint_tag("Pretrained")
@dataclass(frozen=True, eq=False)
class Pretrained(Architecture, kind="pretrained", holds_rows=False):
    """Takes `Preprocessed` rows."""

    backbone: NetworkBackbone
    outputs: int

    def create(self, seed: int) -> nn.Module:
        return BackboneWithHead(self.backbone, self.outputs)

    keeps_row_axis = True

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        # Now, since a network may later take no more memory than its weights in the file.
        stored["backbone"].encoder(torch.device("cpu"))
        return cls(**stored)


@checkpoint_tag("BackboneWithHead")
class BackboneWithHead(nn.Module):
    """The backbone is no submodule, so it is never copied, trained or stored with a member."""

    unstackable = "its members take turns with one backbone"

    def __init__(self, backbone: NetworkBackbone, outputs: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(backbone.width, outputs, dtype=torch.float32)

    def forward(self, x: Tensor) -> Tensor:
        encoder = self.backbone.encoder(x.device)
        rows = _TEXTS_AT_ONCE if self.backbone.takes == TEXTS else _IMAGES_AT_ONCE
        with encoder.lock:
            features = torch.cat([encoder(part) for part in chunks_of(x, rows)])
        return self.head(F.normalize(features) * self.backbone.width**0.5)
