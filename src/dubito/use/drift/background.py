"""A few typical rows, whose values stand in for a column that is left out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.core.privacy import cells_of, means_in
from dubito.data.embedded import EmbeddedFrame
from dubito.data.inputs import Inputs
from dubito.data.sources import InMemory, Stream, sample_of
from dubito.data.tables.choosing import is_calendar
from dubito.data.tables.columns import Date
from dubito.data.tables.frame import Frame
from dubito.storage.records import FEWEST_ROWS, OPTIONAL, Record, is_storable
from dubito.use.drift.profile import Profile

_KEPT, _CANDIDATES, _VALUES = 48, 2000, 2**21
_MOST_WEEKS = 53
# For each cycle that the training dates cover, the place of a date in it.
_PLACES = {"year": "month", "week": "day_of_week", "day": "hour"}


@dataclass(frozen=True, eq=False, repr=False)
class Background(Record, kind="background", holds_rows="some encoded training rows"):
    rows: Tensor
    """Encoded. The first few, or any more, have nearly the training rows' means and spreads."""
    seasonal: tuple[str, ...] = ()
    """The columns of which the month, weekday or hour explained over half in training."""
    of_centres: bool | None = field(default=None, metadata=OPTIONAL)
    """Whether each row is the mean of a few near ones. Older files have the rows themselves."""
    given: dict[str, tuple[Any, ...]] | None = field(default=None, metadata=OPTIONAL)
    """The same rows by column, for a model that reads them as the user gives them."""

    @property
    def is_summarised(self) -> bool:
        return bool(self.of_centres)

    @classmethod
    def of(cls, source: InMemory | Stream, inputs: Inputs, width: int) -> Background:
        most = min(max(_VALUES // width, 200), _CANDIDATES)
        chunks = list(sample_of(source, most, most))
        x = torch.cat([inputs.encode(chunk) for chunk in chunks])
        seasonal = _seasonal(inputs, chunks, x) if isinstance(inputs, Frame) else ()
        scale = 1 if isinstance(inputs, Frame) else x.float().std(0, correction=0).clamp(min=1e-6)
        centres = _typical(cells_of(x / scale), x)
        return cls(centres[_herded(centres, x)], tuple(dict.fromkeys(seasonal)), of_centres=True)

    @classmethod
    def as_given(cls, source: InMemory, inputs: Inputs) -> Background:
        """With `given` values, each of which a real row could have."""
        most = min(max(_VALUES // inputs.shape[0], 200), _CANDIDATES)
        (chunk,) = sample_of(source, most, most)
        table, x = by_name(inputs, chunk), inputs.encode(chunk)
        cells = cells_of(x[:, : inputs.shape[0] - inputs.spec.embedded or None])
        chosen = _herded(means_in(cells, x), x)
        members = [np.flatnonzero(cells.numpy() == cell) for cell in chosen]
        given = {
            name: ("",) * len(chosen) if name in inputs.backbones else _usual(table[name], members)
            for name in owners(inputs, x.shape[1])[0]
        }
        given = {name: values for name, values in given.items() if is_storable(values)}
        made_up = table.iloc[[0] * len(chosen)].assign(**{k: list(v) for k, v in given.items()})
        seasonal = _seasonal(inputs, [chunk], x) if isinstance(inputs, Frame) else ()
        return cls(inputs.encode(made_up), tuple(dict.fromkeys(seasonal)), True, given)

    def calendar(self, inputs: Inputs, profiles: Sequence[Profile]) -> set[str]:
        """The columns that change with the date alone, going by their type, name or values."""
        names = owners(inputs, self.rows.shape[1])[0]
        found = {n for n in names if is_calendar(n)}
        found -= {each.name for each in profiles if not _could_count_time(each)}
        if isinstance(inputs, Frame):
            found |= {c.name for c in inputs.used if isinstance(c, Date) or c.name == inputs.time}
        return found | {*self.seasonal}


def owners(inputs: Inputs, width: int) -> tuple[list[str], Tensor]:
    """The names of the columns in use, and for each encoded feature the place of its column."""
    if not isinstance(inputs, Frame):
        return [*(getattr(inputs, "columns", None) or map(str, range(width)))], torch.arange(width)
    widths = torch.tensor([column.width for column in inputs.every_column])
    return [column.name for column in inputs.every_column], torch.repeat_interleave(widths)


def by_name(inputs: Inputs, chunk: Any) -> pd.DataFrame:
    """A table's rows as they were given, under the names that the inputs have for its columns."""
    table = pd.DataFrame(chunk).reset_index(drop=True)
    table = table.set_axis([*map(str, table.columns)], axis=1)
    read = owners(inputs, inputs.shape[0])[0]
    return (
        table if set(read) <= set(table) else table.set_axis(getattr(inputs, "names", read), axis=1)
    )


def has_columns(inputs: Inputs) -> bool:
    """Whether a row of a table has parts other than its words or its pixels."""
    return not inputs.backbones or (isinstance(inputs, EmbeddedFrame) and not inputs.lone)


def _typical(cells: Tensor, x: Tensor) -> Tensor:
    """Each cell's mean. Indices have none, so of those it is each column's median."""
    if x.is_floating_point():
        return means_in(cells, x)
    return torch.stack([x[cells == cell].median(0).values for cell in range(int(cells.max()) + 1)])


def _usual(column: pd.Series, cells: list[np.ndarray]) -> tuple[Any, ...]:
    """For each cell of rows, its middle or commonest value if several rows of the table share that.

    Otherwise it is their mean, or for text the commonest value of all.
    """
    counts, is_ordered = column.value_counts(), column.dtype.kind in "fiuMm"
    found: list[Any] = []
    for rows in cells:
        present = column.iloc[rows].dropna()
        if 2 * len(present) < len(rows):
            found.append(None)
            continue
        value = (
            present.sort_values().iloc[len(present) // 2] if is_ordered else present.mode().iloc[0]
        )
        if counts[value] < FEWEST_ROWS:
            value = present.mean() if is_ordered else counts.index[0]
            value = round(value) if column.dtype.kind in "iu" else value
        found.append(value.item() if isinstance(value, np.generic) else value)
    return tuple(found)


def _herded(x: Tensor, like: Tensor) -> list[int]:
    """Each next row best mends the means and squares towards those of `like` (Welling 2009)."""
    mean, spread = like.float().mean(0), like.float().std(0, correction=0).clamp(min=1e-6)
    z, wanted = ((each.float() - mean) / spread for each in (x, like))
    squares, wanted = (each.square().clamp(max=9) for each in (z, wanted))
    z = torch.cat([z, (squares - wanted.mean(0)) / 2], 1)
    gaps, chosen = z.square().sum(1), []
    for _ in range(min(_KEPT, len(x))):
        chosen.append(int(gaps.argmin()))
        gaps += 2 * z @ z[chosen[-1]]
        gaps[chosen[-1]] = torch.inf
    return chosen


def _seasonal(inputs: Frame, chunks: list[pd.DataFrame], x: Tensor) -> Iterator[str]:
    names, places = owners(inputs, x.shape[1])
    for column in (each for each in inputs.used if isinstance(each, Date)):
        dates = pd.DatetimeIndex(pd.concat(inputs.values_of(column, chunk) for chunk in chunks))
        features = pd.DataFrame(x.double().numpy()[dates.notna()])
        for cycle in column.cycles:
            groups = features.groupby(getattr(dates.dropna(), _PLACES[cycle]))
            if len(features) > 5 * groups.ngroups:
                within = np.bincount(places, (features - groups.transform("mean")).var())
                yield from np.array(names)[
                    2 * within < np.bincount(places, features.var())
                ].tolist()


def _could_count_time(profile: Profile) -> bool:
    """A heart rate may be named HR too."""
    if not (edges := np.array(profile.edges[1:])).size:
        return True
    whole = np.allclose(edges, edges.round(), atol=1e-3)
    years = "yr" in profile.name.lower() or "year" in profile.name.lower()
    return whole and edges[0] > -0.5 and (years or edges[-1] < _MOST_WEEKS + 0.5)
