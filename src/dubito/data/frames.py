"""The one way from any container of a table to a pandas frame, and its columns by name."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dubito.errors import DubitoError, listed


def as_pandas(X: Any, dictionaries: bool = False) -> Any:
    """A table as a pandas frame. Anything else is left as it is.

    A table is a frame of any library, lazy or not. Unless the model takes `dictionaries`, it may
    also be a dictionary of columns, one row or a list of rows as dictionaries, or a record array.
    """
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, np.ndarray | list | tuple | Mapping):
        return X if dictionaries else _from_dictionaries(X)
    import narwhals as nw

    frame: Any = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        if not (hasattr(X, "__arrow_c_stream__") and hasattr(X, "column_names")):
            return X
        frame = nw.from_arrow(X, backend="pyarrow")  # A record batch.
    # A column at a time, since polars needs pyarrow to convert a whole frame.
    return pd.DataFrame(
        {name: _values(frame.get_column(name)) for name in frame.columns}, copy=False
    )


def _from_dictionaries(X: Any) -> Any:
    if isinstance(X, np.ndarray):
        flat = X.dtype.names and X.ndim == 1 and all(X[name].ndim == 1 for name in X.dtype.names)
        return pd.DataFrame(X) if flat else X
    if isinstance(X, Mapping) and not hasattr(X, "toarray") and X:  # Some sparse matrices are.
        if any(map(_is_one_value, X.values())):
            return _from_dictionaries([X])
        if any(len(getattr(column, "shape", ())) > 1 for column in X.values()):
            return X
        columns = {name: _column(values) for name, values in X.items()}
        if len({*map(len, columns.values())}) > 1:
            sizes = ", ".join(f"{name} has {len(values)}" for name, values in columns.items())
            raise DubitoError(f"Every column of X needs the same rows; {sizes}.")
        return pd.DataFrame(columns)
    if not (isinstance(X, list | tuple) and X and isinstance(X[0], Mapping)):
        return X
    if not all(isinstance(row, Mapping) for row in X):
        raise DubitoError("Only some rows of X are dictionaries. Give every row as one.")
    if any(getattr(value, "ndim", 0) > 1 for value in X[0].values()):
        return X
    if len(X) == 1 and all(map(_is_one_value, X[0].values())):
        return pd.DataFrame([dict(X[0])])  # The same, in a fraction of the time.
    names = dict.fromkeys(name for row in X for name in row)
    return pd.DataFrame({name: _column([row.get(name) for row in X]) for name in names})


def _is_one_value(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


def _column(values: Any) -> pd.Series:
    if not isinstance(values, list | tuple):
        series = pd.Series(values.detach().cpu() if hasattr(values, "detach") else values)
        return series if isinstance(values, Mapping) else series.reset_index(drop=True)
    column = pd.Series(np.fromiter(values, object))
    # Among blanks, whole numbers would become floats and lose digits.
    exact = column.hasnans and pd.api.types.infer_dtype(column) == "integer"
    return column if exact else column.infer_objects()


def is_nested(column: pd.Series) -> bool:
    """Whether its cells are lists, arrays or dictionaries."""
    some = column.dropna().iloc[:1].tolist() if column.dtype.kind == "O" else []
    return any(isinstance(cell, list | dict | np.ndarray) for cell in some)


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
    if zone := getattr(column.dtype, "time_zone", None):  # NumPy's times are in UTC, with no zone.
        return pd.Series(column.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(zone)
    if column.dtype.is_nested():
        return np.fromiter(column.to_list(), object)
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


def with_blanks(rows: Any, flags: pd.DataFrame) -> pd.DataFrame:
    """A frame or an array with the flagged cells missing. An array's columns go by position."""
    table = pd.DataFrame(rows).reset_index(drop=True)
    table = table.set_axis([*map(str, table.columns)], axis=1)
    return table.assign(
        **{name: table[name].mask(flags[name]) for name in flags if flags[name].any()}
    )
