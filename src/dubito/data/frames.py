"""Data frames of any library, and their columns by name."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from dubito.errors import DubitoError, listed


def as_pandas(X: Any) -> Any:
    """A polars, Arrow or other frame as a pandas one. Anything else is left as it is."""
    if isinstance(X, pd.DataFrame | np.ndarray):
        return X
    import narwhals as nw

    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        if not (hasattr(X, "__arrow_c_stream__") and hasattr(X, "column_names")):
            return X
        frame = nw.from_arrow(X, backend="pyarrow")  # A record batch.
    # A column at a time, since polars needs pyarrow to convert a whole frame.
    return pd.DataFrame(
        {name: _values(frame.get_column(name)) for name in frame.columns}, copy=False
    )


def column_names(frame: pd.DataFrame) -> tuple[str, ...] | None:
    """The column names as text, unless they are only the positions that pandas gives by default."""
    names = tuple(map(str, frame.columns))
    return None if names == positions(len(names)) else names


def positions(columns: int) -> tuple[str, ...]:
    """The names of columns that have none."""
    return tuple(map(str, range(columns)))


def _values(column: Any) -> Any:
    import narwhals as nw

    if column.dtype in (nw.Categorical, nw.Enum):
        return pd.Categorical(column.to_list())
    if column.dtype == nw.Date:
        return column.cast(nw.Datetime).to_numpy()
    # NumPy has no missing whole number or boolean, and floats would round long ones.
    exact = column.dtype.is_integer() or column.dtype == nw.Boolean
    return pd.array(column.to_list()) if exact and column.null_count() else column.to_numpy()


def select(frame: pd.DataFrame, columns: tuple[str, ...]) -> pd.DataFrame:
    """Those columns of the frame, each of which it must have once."""
    return frame.take(_places(frame, columns), axis=1).set_axis(list(columns), axis=1)


def series_of(frame: pd.DataFrame, columns: tuple[str, ...]) -> list[pd.Series]:
    """The same one by one, which for a few rows is far quicker."""
    every = [values for _, values in frame.items()]
    return [every[place] for place in _places(frame, columns)]


def _places(frame: pd.DataFrame, columns: tuple[str, ...]) -> list[int]:
    names = [*map(str, frame.columns.tolist())]
    places = dict(zip(names, range(len(names)), strict=True))
    if missing := [name for name in columns if name not in places]:
        raise DubitoError(
            f"X lacks the column {listed(missing)}. Add it; order and extra columns do not matter."
        )
    counts = Counter(names) if len(places) < len(names) else {}
    if twice := [name for name in dict.fromkeys(columns) if counts.get(name, 1) > 1]:
        raise DubitoError(f"X has more than one column named {listed(twice)}. Rename them.")
    return [places[name] for name in columns]
