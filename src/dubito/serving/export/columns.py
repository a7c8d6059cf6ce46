"""A table's columns at the door of the graph: the spellings of text, and rows to try it on."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from dubito.data.tables import cells
from dubito.data.tables.columns import Category, Column, Date, Number
from dubito.data.tables.reading import TEXT, Cells


def lookup(column: Category) -> tuple[dict[str, float], float]:
    """Each likely spelling's number, or NaN if it means no value; and that of any other text.

    The last has a half added, which tells a new level from the rare ones that share its number.
    """
    texts = [*column.levels, *sorted(cells.MISSING)]
    ways = (str, str.lower, str.upper, str.title, cells.loosely)
    spellings = [way(text) for text in texts for way in ways] + ["NaN", "NaT"]
    spellings += [f"{level}.0" for level in column.levels if level.lstrip("-").isdigit()]
    values = Cells(column.name, pd.Series(spellings, dtype=object)).read(TEXT)
    pairs = zip(spellings, column.as_numbers(values).tolist(), strict=True)
    known = column.places(values) != -1
    return dict(itertools.compress(pairs, known)), column.unseen + 0.5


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
        values = rng.choice(np.array([*column.levels[: column.unseen + 1], "new"], object), rows)
    return pd.Series(values).mask(rng.random(rows) < 0.1)
