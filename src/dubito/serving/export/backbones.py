"""Images and tokens at the door of the graph."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dubito.data.embedding import opened
from dubito.data.items import is_blank, objects
from dubito.errors import DubitoError
from dubito.nets.backbones.base import IMAGES, PADDING, TEXTS, WORDS, Backbone, NetworkBackbone

_CPU = torch.device("cpu")
_FOR_TOKENS = ["input_ids", "attention_mask"]
_TEXTS = ("A few words to trace.", "No.", "Some more, of another length, to check the graph on.")


@dataclass(frozen=True)
class Door:
    """One backbone's inputs. Their names begin with `prefix`."""

    backbone: NetworkBackbone
    prefix: str = ""

    @property
    def takes_tokens(self) -> bool:
        return self.backbone.takes in (TEXTS, WORDS)

    @property
    def names(self) -> list[str]:
        own = ["pixel_values" if self.backbone.takes == IMAGES else "x"]
        return [self.prefix + name for name in (_FOR_TOKENS if self.takes_tokens else own)]

    def feeds(self, items: np.ndarray) -> dict[str, np.ndarray]:
        """What a caller's own preprocessing gives for these items. A blank text has no tokens,
        and a blank image is NaN.
        """
        takes, blank = self.backbone.takes, np.array([*map(is_blank, items)])
        filled = [
            items[~blank][0] if gone else item for item, gone in zip(items, blank, strict=True)
        ]
        x = self.backbone.preprocess([opened(item, takes) for item in filled]).numpy().copy()
        if blank.any():
            x[blank] = PADDING if self.takes_tokens else np.nan
        values = [x.clip(min=0), (x != PADDING).astype(np.int64)] if self.takes_tokens else [x]
        return dict(zip(self.names, values, strict=True))

    def rows(self, given: Mapping[str, Tensor]) -> Tensor:
        """From the graph's inputs to what the backbone takes."""
        x, *mask = (given[name] for name in self.names)
        return x.masked_fill(mask[0] == 0, PADDING) if mask else x

    def features(self, given: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The backbone's, and which rows are blank."""
        x = self.rows(given)
        blank = x == PADDING if self.takes_tokens else x.float().isnan()
        encoder = self.backbone.encoder(_CPU)
        with encoder.lock:
            found = encoder(x if self.takes_tokens else x.masked_fill(blank, 0))
        return found, blank.flatten(1).float().mean(1) == 1


def door_for(backbone: Backbone, name: str, prefix: str, required: bool) -> Door | None:
    """None, with a warning, for a column that the graph has to do without."""
    if isinstance(backbone, NetworkBackbone):
        return Door(backbone, prefix)
    cure = "Fit with a pretrained backbone, or serve the model with dubito.load."
    if required:
        raise DubitoError(f"A graph cannot turn texts into {backbone}. {cure}")
    warnings.warn(f"The graph treats the column {name!r} as missing. {cure}", stacklevel=2)
    return None


def made_up(backbone: Backbone, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Items to trace and check a graph on."""
    if backbone.takes == TEXTS:
        return objects(_TEXTS[row % len(_TEXTS)] for row in range(rows))
    if backbone.takes == WORDS:
        return objects(tuple(_TEXTS[row % len(_TEXTS)].split()) for row in range(rows))
    if backbone.takes != IMAGES:
        raise DubitoError(
            "This model does not know the shape of its inputs. Pass a few as example=."
        )
    blots: Any = rng.integers(0, 256, (rows, 8, 8, 3), np.uint8)
    return objects(Image.fromarray(each).resize((96, 96)) for each in blots)
