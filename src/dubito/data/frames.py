"""Data frames of any library, and their columns by name."""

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
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if missing := [name for name in columns if name not in frame.columns]:
        raise DubitoError(
            f"X lacks the column {listed(missing)}. Add it; order and extra columns do not matter."
        )
    chosen = frame[list(columns)]
    if twice := chosen.columns[chosen.columns.duplicated()].unique().tolist():
        raise DubitoError(f"X has more than one column named {listed(twice)}. Rename them.")
    return chosen
