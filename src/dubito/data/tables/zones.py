"""The one rule for time zones.

A column remembers its zone from training, or that it had none. A time that comes without a zone is
on that zone's clock. Where the two do not settle which moment is meant, that is an error.
"""

import datetime
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dubito.errors import DubitoError

NONE, SEVERAL = "", "several time zones"
"""Beside these, a column may have a zone's name, or None if its file is older than this rule."""

# The moments are right, and the name says that no one clock showed them.
_SEVERAL = datetime.timezone(datetime.timedelta(0), SEVERAL)
_OFFSET = re.compile(r":\d\d[\d.,]*(?: ?[ap]m)? ?(?:z|utc|gmt|([+-])(\d\d):?(\d\d)?)$", re.I)


def offsets_in(texts: Sequence[str]) -> np.ndarray:
    """The minutes by which each written time is ahead of UTC, or NaN if it does not say."""

    def minutes(text: str) -> float:
        if not (found := _OFFSET.search(text)):
            return np.nan
        sign, hours, rest = found.groups("0")
        return (60 * int(hours) + int(rest)) * (-1 if sign == "-" else 1)

    return np.array([*map(minutes, texts)])


def zone_for(offsets: np.ndarray) -> datetime.tzinfo | None:
    distinct = np.unique(offsets[~np.isnan(offsets)])
    if len(distinct) == 1:
        return datetime.timezone(datetime.timedelta(minutes=int(distinct[0])))
    return _SEVERAL if len(distinct) else None


def name_of(times: pd.Series) -> str:
    """One that pandas knows again."""
    if (zone := times.dt.tz) is None:
        return NONE
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    offset = zone.utcoffset(None)
    return SEVERAL if offset is None or zone is _SEVERAL else str(datetime.timezone(offset))


def as_trained(name: str, times: pd.Series, zone: str | None, hours_matter: bool) -> pd.Series:
    """The times on the footing of the training rows'."""
    has_zone = isinstance(times.dtype, pd.DatetimeTZDtype)
    if zone is None or has_zone == (zone != NONE) or times.isna().all():
        return times
    if has_zone:
        clock = times.dt.tz_localize(None)
        in_utc = name_of(times) != SEVERAL and clock.equals(times.dt.tz_convert(None))
        if in_utc or not hours_matter:
            return clock
        raise DubitoError(
            f"The times in {name!r} are in {name_of(times)}, but had no zone in training. Convert "
            "them to the clock of the training rows, and drop the zone, as "
            "dt.tz_convert(ZONE).dt.tz_localize(None) does."
        )
    if zone == SEVERAL:
        raise DubitoError(
            f"The times in {name!r} have no zone, but were in {SEVERAL} in training. Give each "
            "its own, as in 2024-01-31 09:30-05:00, or with dt.tz_localize(ZONE)."
        )
    # A clock shows one hour twice in autumn, and skips one in spring.
    summer = np.ones(len(times), bool)
    return times.dt.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")


def on_the_clock(seconds: float, zone: str | None) -> str:
    """A moment in ISO 8601, to the second."""
    moment = pd.Timestamp(np.datetime64(int(seconds), "s"))
    if zone and zone != SEVERAL:
        moment = moment.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return moment.isoformat()
