"""Rows dealt into periods by their time."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dubito.choices import PERIODS
from dubito.errors import DubitoError, check_choice

_FREQUENCIES = dict(zip(PERIODS[1:], "DWMQY", strict=True))
_MOST, _MOST_NAMED, _BANDS, _FEWEST_ROWS = 40, 400, 12, 50


class Periods(NamedTuple):
    rows: dict[str, np.ndarray]
    """The positions of each period's rows, earliest period first."""
    unit: str = "period"
    empty: tuple[str, ...] = ()
    """Those between them that have no rows."""


def periods_of(times: pd.Series, period: str = "auto") -> Periods:
    """From dates, numbers, or the periods' own names."""
    check_choice("period", period, PERIODS)
    if times.dtype.kind == "M":
        return _of_dates(pd.DatetimeIndex(times), period)
    if period != "auto":
        raise DubitoError(
            f"Periods of a {period} need dates, but {times.name!r} holds none. Leave the period "
            "out, or write the dates as 2024-01-31."
        )
    if times.dtype.kind == "f" and times.nunique() > _MOST:
        bands = times.groupby(pd.cut(times, _BANDS), observed=True)
        return Periods(
            {
                f"{_spelled(own.min())} to {_spelled(own.max())}": own.index.to_numpy()
                for _, own in bands
            }
        )
    _check_count(times.nunique(), times.name)
    groups = times.groupby(times, sort=times.dtype != object, observed=True)
    spelled = _spelled if times.dtype.kind == "f" else str
    return Periods({spelled(name): own.index.to_numpy() for name, own in groups})


def _of_dates(dates: pd.DatetimeIndex, period: str) -> Periods:
    for unit in _FREQUENCIES if period == "auto" else [period]:
        each = dates.to_period(_FREQUENCIES[unit])
        counts = each.value_counts()
        # The shortest that can be read in a chart, and has enough rows to estimate from.
        if len(counts) == 1 or (len(counts) <= _MOST and counts.median() >= _FEWEST_ROWS):
            break
    _check_count(len(counts), dates.name)

    def name(one: pd.Period) -> str:
        return str(one).partition("/")[0]

    rows = pd.Series(range(len(each))).groupby(each)
    empty = pd.period_range(each.min(), each.max()).difference(counts.index)
    return Periods({name(one): own.to_numpy() for one, own in rows}, unit, (*map(name, empty),))


def _spelled(number: float) -> str:
    """With every digit, since the names must differ."""
    return np.format_float_positional(number, trim="-")


def _check_count(count: int, name: object) -> None:
    if count > _MOST_NAMED:
        raise DubitoError(
            f"{name!r} gives {count:,} periods, and the limit is {_MOST_NAMED}. Take longer "
            "periods, or another column."
        )
