"""How the rows were sampled: their weights, groups and times, as a user gives them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from dubito.arrays import to_numpy, to_weights
from dubito.core.rows import RowInfo
from dubito.data.frames import as_pandas, select
from dubito.data.tables import cells
from dubito.data.tables.reading import DATES, NUMBERS, CellError, Cells
from dubito.errors import DubitoError, counted, listed

GROUPS = "the rows' groups"
"""Why their column is set aside."""


@dataclass(frozen=True, eq=False)
class Sampling:
    """Each is None, a value for each row, or the name of a column of X. False says that there are
    no groups or times, not even any to look for.
    """

    sample_weight: Any = None
    groups: Any = None
    time: Any = None

    def info(self, table: pd.DataFrame | None, rows: int | None) -> RowInfo:
        """Checked. Its weights may still be 0."""
        given = {name: _named(name, value, table) for name, value in vars(self).items()}
        found: dict[str, np.ndarray] = {}
        if self.sample_weight is not None:
            found["weight"] = to_weights(given["sample_weight"], rows)
        if self.groups is not None and self.groups is not False:
            found["group"] = pd.factorize(_one_a_row("groups", given["groups"], rows))[0]
            _check_complete("group", found["group"] < 0)
        if self.time is not None and self.time is not False:
            found["time"] = _as_times(_one_a_row("time", given["time"], rows))
            _check_complete("time", ~np.isfinite(found["time"]))
        return RowInfo(**{name: torch.tensor(values) for name, values in found.items()})

    def no_inputs(self, table: pd.DataFrame | None, takes_dates: bool) -> dict[str, str]:
        """The columns that a model must not read, each with the reason.

        A new row's group was never seen, and it needs no weight. Its time may well matter.
        """
        roles = {"the rows' weights": self.sample_weight, GROUPS: self.groups}
        if isinstance(self.time, str) and not takes_dates:
            numeric = _named("time", self.time, table).dtype.kind in "fiu"
            roles["the rows' times"] = None if numeric else self.time
        return {name: role for role, name in roles.items() if isinstance(name, str)}

    def for_other_rows(self, table: pd.DataFrame | None) -> Sampling:
        """The weights and groups of rows in another table, if it has the columns for them."""
        names = set() if table is None else set(map(str, table.columns))
        named = (self.sample_weight, self.groups)
        return Sampling(*(n if isinstance(n, str) and n in names else None for n in named))

    @property
    def columns(self) -> set[str]:
        return {value for value in vars(self).values() if isinstance(value, str)}

    @property
    def time_column(self) -> str | None:
        return self.time if isinstance(self.time, str) else None


def weights_of(sample_weight: Any, table: pd.DataFrame | None, rows: int) -> np.ndarray | None:
    """From a value for each row, or the name of a column."""
    if sample_weight is None:
        return None
    return to_weights(_named("sample_weight", sample_weight, table), rows)


def without_columns(source: Any, names: dict[str, str]) -> Any:
    """The same rows, without those columns of their table."""
    if not names:
        return source
    kept = [str(name) not in names for name in source.table.columns]
    if not any(kept):
        raise DubitoError(f"X has no column beside {listed(names)}. Add columns to learn from.")
    return replace(source, x=source.table.loc[:, kept])


def _named(what: str, value: Any, table: pd.DataFrame | None) -> Any:
    if not isinstance(value, str):
        return value
    names = [] if table is None else [*map(str, table.columns)]
    if table is None or value not in names:
        has = f"X has {listed(names, 30)}" if names else "X is no DataFrame"
        raise DubitoError(
            f"{what}={value!r} names a column, but {has}. Give one of its columns' names, or a "
            "value for each row."
        )
    return select(table, (value,))[value]


def _one_a_row(what: str, values: Any, rows: int | None) -> pd.Series:
    if isinstance(values, pd.MultiIndex):
        values = values.to_flat_index()
    elif what == "groups" and isinstance(frame := as_pandas(values), pd.DataFrame):
        values = pd.MultiIndex.from_frame(frame).to_flat_index() if frame.shape[1] > 1 else frame
    elif isinstance(values, list) and values and isinstance(values[0], tuple):
        values = pd.Series(values)
    array = values if isinstance(values, pd.Series | pd.Index) else to_numpy(values, what)
    if isinstance(values, list | tuple) and array.dtype.kind == "U":
        array = np.array(values, object)  # NumPy would turn a missing value into "nan".
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1 or rows not in (None, len(array)):
        raise DubitoError(
            f"{what} has shape {array.shape}, for {rows} rows. Give one value a row, or the name "
            "of a column."
        )
    column = pd.Series(array).reset_index(drop=True)
    return column.rename(what if column.name is None else str(column.name))


def times_of(time: Any, table: pd.DataFrame | None, rows: int) -> pd.Series:
    """Dates, floats or text, from a value for each row or the name of a column."""
    column = _one_a_row("time", _named("time", time, table), rows)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        _check_complete("time", column.isna().to_numpy())
        return column
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    times = _read(Cells(str(column.name), column.infer_objects())).rename(column.name)
    if isinstance(times.dtype, pd.DatetimeTZDtype):
        times = times.dt.tz_localize(None)  # A month begins at local midnight.
    _check_complete("time", (times.isna() | times.isin([np.inf, -np.inf])).to_numpy())
    return times


def _as_times(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.CategoricalDtype):
        ordered = column.cat.ordered
        column = column.cat.codes.where(column.notna()) if ordered else column.astype(object)
    if column.dtype.kind in "fiu":
        return column.to_numpy(float, na_value=np.nan)
    given = Cells(str(column.name), column.infer_objects())
    if (holds := given.holds()) not in (NUMBERS, DATES):
        raise DubitoError(
            f"The time must be dates or numbers, but {given.name!r} holds "
            f"{listed(column.dropna().unique()[:3])}. Write dates as 2024-01-31."
        )
    values = _read(given)
    return cells.seconds(values) if holds == DATES else values.to_numpy(float)


def _read(given: Cells) -> pd.Series:
    holds = given.holds()
    try:
        return given.read(holds, given.settled(holds, "." if holds == NUMBERS else None))
    except CellError as error:
        raise DubitoError(
            f"The time holds {holds}, but {error.fault} (row {error.row}). Convert it first, as "
            "pandas.to_datetime does."
        ) from None


def _check_complete(what: str, missing: np.ndarray) -> None:
    if missing.any():
        raise DubitoError(
            f"The {what} is missing in {counted(missing.sum(), 'row')}, first in row "
            f"{missing.argmax()}, counting from 0. Fill it in, or leave those rows out."
        )
