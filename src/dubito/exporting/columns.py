"""The encoding of a table's columns, a whole kind at a time so that the graph stays small."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.data.tables import cells
from dubito.data.tables.columns import (
    PERIODS,
    STRAIGHT,
    WILDEST,
    Boolean,
    Category,
    Column,
    Date,
    Number,
)
from dubito.data.tables.frame import Frame
from dubito.data.tables.reading import BOOLEANS, DATES, NUMBERS, TEXT, Cells
from dubito.exporting.mixtures import doubles

# π in three parts, of which small multiples are not rounded.
_PI = (3.140625, math.pi - 3.140625, math.sin(math.pi))


def by_kind(frame: Frame) -> dict[str, list[Any]]:
    """The columns in use, by what they hold. Each group is one input of the graph."""
    groups = {holds: [c for c in frame.used if c.holds == holds] for holds in _FEATURES}
    return {holds: columns for holds, columns in groups.items() if columns}


def encode(frame: Frame, given: Mapping[str, Tensor]) -> Tensor:
    """As `Frame.encode`. NaN is a missing value, and text comes as its `slots`."""
    ends = dict(zip(frame.used, np.cumsum([c.width for c in frame.used]), strict=True))
    blocks, places = [], []
    for holds, columns in by_kind(frame).items():
        absent = given[holds].isnan()
        features = _FEATURES[holds](columns, given[holds].double().masked_fill(absent, 0))
        blocks += [features.masked_fill(_repeated(absent, columns), 0), absent.double()]
        places += [ends[c] - c.width + i for c in columns for i in range(c._width)]
        places += [ends[c] - 1 if c.width > c._width else math.inf for c in columns]
    order = torch.from_numpy(np.argsort(places)[: frame.shape[0]])
    return torch.cat(blocks, 1).index_select(1, order).float()


def slots(column: Category) -> dict[str, float]:
    """Each likely spelling's feature, or NaN if it means no value. Other text gets `common`."""
    texts = [*column.levels, *sorted(cells.MISSING)]
    ways = (str, str.lower, str.upper, str.title, cells.loosely)
    spellings = [way(text) for text in texts for way in ways] + ["NaN", "NaT"]
    spellings += [f"{level}.0" for level in column.levels if level.lstrip("-").isdigit()]
    places = column.places(Cells(column.name, pd.Series(spellings, dtype=object)).read(TEXT))
    pairs = zip(spellings, np.where(places == -2, np.nan, places).tolist(), strict=True)
    return {text: slot for text, slot in pairs if math.isnan(slot) or 0 <= slot < column.common}


def made_up(column: Column, rows: int, rng: np.random.Generator) -> pd.Series:
    """Values as `Frame.read` gives them, some missing and some unlike the training values."""
    values: Any = rng.integers(0, 2, rows).astype(float)
    if isinstance(column, Number):
        values = column.mean + 2 * column.scale * rng.normal(size=rows)
        if column.knee is not None:
            values = column.median + column.knee * np.sinh(values.clip(-300, 300))
    elif isinstance(column, Date):
        seconds = column.first + (column.last - column.first) * rng.uniform(-0.1, 1.1, rows)
        values = seconds.astype("datetime64[s]").astype("datetime64[h]")
    elif isinstance(column, Category):
        values = rng.choice(np.array([*column.levels[: column.common + 1], "new"], object), rows)
    return pd.Series(values).mask(rng.random(rows) < 0.1)


def _repeated(values: Tensor, columns: list[Any]) -> Tensor:
    """Each column once for each of its features."""
    owners = np.repeat(np.arange(len(columns)), [column._width for column in columns])
    return values.index_select(1, torch.from_numpy(owners))


def _numbers(columns: list[Number], x: Tensor) -> Tensor:
    if any(column.knee for column in columns):
        away = (x - doubles([c.median for c in columns])) / doubles([c.knee or 1 for c in columns])
        x = torch.where(torch.tensor([c.knee is None for c in columns]), x, _asinh(away))
    z = (x - doubles([c.mean for c in columns])) / doubles([c.scale for c in columns])
    straight = z.clamp(-STRAIGHT, STRAIGHT)
    return (straight + z.sign() * (1 + (z - straight).abs()).log()).clamp(-WILDEST, WILDEST)


def _asinh(x: Tensor) -> Tensor:
    """ONNX Runtime has none in float64. In this form infinity stays, and nothing overflows."""
    small, large = x.abs().clamp(max=1), x.abs().maximum(doubles([1]))
    return x.sign() * (large.log() + (small + (small**2 + large**-2).sqrt()).log())


def _booleans(columns: list[Boolean], x: Tensor) -> Tensor:
    return 2 * x.clamp(0, 1) - 1


def _dates(columns: list[Date], x: Tensor) -> Tensor:
    features = []
    for index, column in enumerate(columns):
        times = x[:, index]
        elapsed = ((times - column.first) / (column.last - column.first or 1)).clamp(0, 1)
        features.append(math.sqrt(12) * (elapsed - 0.5))
        for cycle in column.cycles:
            turns = times / PERIODS[cycle]
            angle = math.tau * (turns - turns.floor())
            features += [_wave(n * angle, phase) for n in (1, 2) for phase in (0, 0.5)]
    return torch.stack(features, 1)


def _wave(angle: Tensor, phase: float) -> Tensor:
    """sin(angle + phase·π), with the digits that NumPy gives near its zeros.

    Trees split on those, telling noon from midnight by 1e-16, and ONNX Runtime's own may differ.
    """
    zero = (angle / math.pi + phase + 0.5).floor()
    for part in _PI:
        angle = angle - (zero - phase) * part
    return angle.sin() * (1 - 2 * (zero - 2 * (zero / 2).floor()))


def _categories(columns: list[Category], x: Tensor) -> Tensor:
    own = doubles([slot for column in columns for slot in range(column._width)])
    return (_repeated(x, columns) == own).double()


_FEATURES: dict[str, Callable[[list[Any], Tensor], Tensor]] = {
    NUMBERS: _numbers,
    BOOLEANS: _booleans,
    DATES: _dates,
    TEXT: _categories,
}
