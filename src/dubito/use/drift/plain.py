"""Plain columns and pixels: as values that a person can name, and as features to compare."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.data.inputs import Inputs, Table
from dubito.data.tables.columns import Category, Date
from dubito.data.tables.frame import Frame

_THUMBNAIL = 8


def as_read(inputs: Inputs, chunk: Any, start: int = 0) -> Any:
    """A table's values, or any other rows as they are."""
    return inputs.read(chunk, start) if isinstance(inputs, Frame) else chunk


def named_values(inputs: Inputs, chunk: Any, encoded: Tensor) -> pd.DataFrame:
    """From the rows `as_read`, and encoded."""
    if isinstance(inputs, Frame):
        categories = (column for column in inputs.used if isinstance(column, Category))
        values = chunk.copy(deep=False)
        for column in categories:
            values[column.name] = column.as_trained(chunk[column.name])
        return values
    x = encoded.double()
    if inputs.spec_of(x).is_image:
        contrast, down, across = _textures(x).numpy().T
        brightness = x.mean((1, 2, 3)).numpy()
        return pd.DataFrame(
            {"brightness": brightness, "contrast": contrast, "sharpness": down + across}
        )
    if isinstance(inputs, Table) and inputs.mean is not None and inputs.scale is not None:
        x = x * inputs.scale + inputs.mean
    names = getattr(inputs, "columns", None) or [*map(str, range(x.shape[1]))]
    return pd.DataFrame(x.numpy(), columns=names)


def plain_features(inputs: Inputs, encoded: Tensor) -> Tensor:
    """(rows, features) in float64, to measure distance in. Export traces this."""
    if isinstance(inputs, Frame):
        return encoded[:, : inputs.plain_width].double() * _compared(inputs)
    x = encoded.double()
    if not inputs.spec_of(x).is_image:
        return x
    # Blur and noise hardly show in a thumbnail.
    thumbnails = F.adaptive_avg_pool2d(x, _THUMBNAIL).flatten(1)
    return torch.cat([thumbnails, (_textures(x) + 1e-3).log()], 1)


def _compared(frame: Frame) -> Tensor:
    """1 for each feature that counts, and 0 for the others."""
    counts = np.ones(frame.plain_width)
    for column, start in frame.starts().items():
        # A new date is expected, and says nothing about the row.
        if isinstance(column, Date) or column.name == frame.time:
            counts[start : start + column.width] = 0
        if isinstance(column, Category):
            # Effects would tell a new row from a training row, whose own target is in them.
            counts[start + column.one_hot_count : start + column.feature_count] = 0
    return torch.from_numpy(counts)


def _textures(x: Tensor) -> Tensor:
    """(rows, 3): the contrast, and the mean step between pixels down and across."""
    size = math.prod(map(int, x.shape[1:]))
    steps = x[:, :, 1:] - x[:, :, :-1], x[:, :, :, 1:] - x[:, :, :, :-1]
    pixels = x.flatten(1)
    contrast = ((pixels - pixels.mean(1, keepdim=True)) ** 2).mean(1).sqrt()
    return torch.stack([contrast, *(step.abs().flatten(1).sum(1) / size for step in steps)], 1)
