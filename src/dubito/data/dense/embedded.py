"""Images or sentences as a backbone's features for each patch or word."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.data.embedded import LONE_NAMES, EmbeddedColumn, EmbeddedFrame
from dubito.nets.backbones.base import WORDS, Backbone


@dataclass(frozen=True, eq=False)
class PositionColumn(EmbeddedColumn, kind="position-column", holds_rows=False):
    """Its `width` features describe the whole row, for drift. Those of the positions follow."""

    depth: int = 0
    """How many features a position has."""
    positions: int = 1
    """A row is padded to at least so many."""
    unit: float = 1.0
    """What the positions' features are divided by."""

    def encode(self, cells: pd.Series) -> Tensor:
        each = [np.zeros(0) if cell is None else self._of_positions(cell) for cell in cells]
        padded = np.zeros(
            (len(each), max(self.positions * self.depth, *map(len, each))), np.float32
        )
        for row, own in zip(padded, each, strict=True):
            row[: len(own)] = own
        return torch.cat([super().encode(cells), torch.from_numpy(padded).div_(self.unit)], 1)

    def encode_features(self, features: Tensor, absent: Tensor) -> Tensor:
        """The same from a backbone's own tensor. Export traces this."""
        about = self.directions(features[:, : self.width], absent)
        return torch.cat([about, features[:, self.width :] / self.unit], 1)

    def _of_positions(self, cell: Any) -> np.ndarray:
        """Without the padding of the batch that it was read in."""
        end = self.width + len(cell.item) * self.depth if self.backbone.takes == WORDS else None
        return cell.features[self.width : end]


def frame_for(
    backbone: Backbone, depth: int, positions: int, cells: np.ndarray | None = None
) -> EmbeddedFrame:
    """Scaled to the `cells` that an `Embedder` gave, or else with the features as they are."""
    name = LONE_NAMES[backbone.takes]
    about = EmbeddedColumn(name, 0, backbone, torch.zeros(backbone.width), 1.0)
    unit = 1.0
    if cells is not None:
        about = EmbeddedColumn.of(name, cells, backbone, alone=True)
        some = [cell.features[backbone.width :] for cell in cells[:: 1 + len(cells) // 100]]
        values = np.concatenate(some).astype(np.float64)
        # Rounded, so that a checkpoint's hash does not hang on the last digit.
        unit = float(f"{math.sqrt(np.mean(values[values != 0] ** 2)):.2g}")
    known = name, about.missing, backbone, about.centre, about.scale
    column = PositionColumn(*known, depth=depth, positions=positions, unit=unit)
    return EmbeddedFrame((backbone.width + positions * depth,), names=(name,), embedded=(column,))


def position_column(inputs: Any) -> PositionColumn | None:
    """The column of inputs that are read so."""
    column = inputs.lone if isinstance(inputs, EmbeddedFrame) else None
    return column if isinstance(column, PositionColumn) else None


def takes_words(inputs: Any) -> bool:
    return (column := position_column(inputs)) is not None and column.backbone.takes == WORDS
