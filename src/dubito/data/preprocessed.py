"""Images and texts as a backbone takes them, for methods that train inside it."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.input_spec import InputSpec
from dubito.data.embedded import cells_of
from dubito.data.embedding import item_of, opened
from dubito.data.frames import select
from dubito.data.inputs import Inputs
from dubito.data.items import is_blank
from dubito.errors import DubitoError
from dubito.nets.backbones.base import PADDING, TEXTS, Backbone, NetworkBackbone


@dataclass(frozen=True, eq=False)
class Preprocessed(Inputs, kind="preprocessed", holds_rows=False):
    """Normalised pixels, or tokens that are padded to the most that the backbone reads."""

    backbone: NetworkBackbone = field(kw_only=True)
    name: str = field(kw_only=True)
    """The column that holds them, where X is a table."""

    @classmethod
    def of(cls, backbone: NetworkBackbone, name: str, sample: Any) -> Self:
        x = backbone.preprocess([opened(sample, backbone.takes)])
        shape = (backbone.longest(),) if backbone.takes == TEXTS else tuple(x.shape[1:])
        return cls(shape, str(x.dtype).removeprefix("torch."), backbone=backbone, name=name)

    @property
    def spec(self) -> InputSpec:
        return InputSpec.of(torch.empty(0, *self.shape, dtype=getattr(torch, self.dtype)))

    @property
    def backbones(self) -> dict[str, Backbone]:
        return {self.name: self.backbone}

    def items(self, chunk: Any) -> np.ndarray:
        """The chunk's images or texts."""
        if not isinstance(chunk, pd.DataFrame):
            return cells_of(chunk, self.backbone.takes)
        column = chunk if chunk.shape[1] == 1 else select(chunk, (self.name,))
        return column.iloc[:, 0].to_numpy(object)

    def encode(self, chunk: Any, start: int = 0, owner: str = "the model") -> Tensor:
        takes, items = self.backbone.takes, [*map(item_of, self.items(chunk))]
        if takes == TEXTS:
            x = self.backbone.preprocess([opened("" if is_blank(i) else i, takes) for i in items])
            return F.pad(x, (0, self.shape[0] - x.shape[1]), value=PADDING)
        x = torch.zeros(len(items), *self.shape, dtype=getattr(torch, self.dtype))
        for row, item in enumerate(items):
            if is_blank(item):
                warnings.warn("A row has no image, so its prediction means nothing.", stacklevel=1)
            else:
                x[row] = self._one(item)
        return x

    def _one(self, item: Any) -> Tensor:
        (x,) = self.backbone.preprocess(
            [opened(item, self.backbone.takes, self.backbone.grey_range)]
        )
        if x.shape != self.shape:
            raise DubitoError(
                f"The model takes rows of shape {self.shape}, but one has {tuple(x.shape)}. "
                "Resize it."
            )
        return x
