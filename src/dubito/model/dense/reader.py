"""Which backbone a dense fit takes, and at what size it reads images without one."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
from torch import nn

from dubito.data import items
from dubito.data.dense.embedded import frame_for
from dubito.data.dense.rows import sizes_of
from dubito.data.embedded import EmbeddedFrame
from dubito.data.image_files import survey
from dubito.errors import DubitoError
from dubito.model.backbone_choice import MediaReader
from dubito.nets.backbones.base import TEXTS, WORDS, Backbone
from dubito.nets.backbones.hub import HubBackbone
from dubito.nets.backbones.positions import PositionBackbone

# In pixels: for the built-in U-Net, which must train on a CPU, and for a user's module.
_LONGEST_SIDE, _LONGEST_FOR_A_MODULE = 256, 1024


class DenseReader(MediaReader):
    def _backbone(
        self, cells: np.ndarray, takes: str, alone: bool, wanted: set[str] | None = None
    ) -> Backbone | None:
        if isinstance(self.given, nn.Module) or self.own_net or self.adapts:
            raise DubitoError(
                "With a target for each pixel or word, a backbone must be a Hugging Face name or "
                "folder, under dubito's own heads. Give a module of your own as net=, on arrays of "
                "pixels or on a tokenizer's output, and leave backbone out."
            )
        if "net" not in self.settings.unset:
            raise DubitoError(f"A backbone takes the place of {self.settings.net}. Leave one out.")
        if takes == WORDS:
            texts = items.objects(map(" ".join, items.probe(cells)))
            if not isinstance(whole := super()._backbone(texts, TEXTS, alone), HubBackbone):
                raise DubitoError(
                    "Tagging words needs a pretrained backbone. "
                    + " ".join(note.partition("accurate. ")[2] for note in self.notes)
                )
            return PositionBackbone.for_words(whole)
        if not isinstance(whole := super()._backbone(cells, takes, alone), HubBackbone):
            return None
        is_array = isinstance(cells[0], np.ndarray)
        size = cells[0].shape[1:] if is_array else survey(items.probe(cells)).size[::-1]
        return replace(PositionBackbone.for_images(whole, size), grey_range=whole.grey_range)

    def _frame_for(self, backbone: Backbone, cells: np.ndarray) -> EmbeddedFrame:
        backbone = cast(PositionBackbone, backbone)
        positions = math.prod(backbone.grid)
        if backbone.takes == WORDS:
            positions = max(size[0] for size in sizes_of(cells, False) if size)
        return frame_for(backbone, backbone.depth, positions, cells)

    def _shape_for(self, images: np.ndarray) -> tuple[int, int, int]:
        return survey(images).shape(_LONGEST_FOR_A_MODULE if self.own_net else _LONGEST_SIDE)
