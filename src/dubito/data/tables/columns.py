"""How one column becomes features. Each is learned from the training rows and stored."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from dubito.data.tables import cells
from dubito.data.tables.reading import BOOLEANS, DATES, NUMBERS, TEXT
from dubito.storage.records import Record

# With fewer examples than this, what a network learns about missing values is noise.
_FEWEST_MISSING = 5
STRAIGHT, WILDEST = 4, 12
_HUGE = 1e150
_DAY = 86400
PERIODS = {"year": 365.2425 * _DAY, "week": 7 * _DAY, "day": _DAY}


@dataclass(frozen=True, eq=False)
class Column(Record):
    """`values` are as `Cells.read` gives them. A missing value's own features are all 0."""

    name: str
    missing: int
    """How many training rows had no value."""

    holds: ClassVar[str]

    @property
    def width(self) -> int:
        return self._width + (self.missing >= _FEWEST_MISSING)

    def encode(self, values: pd.Series, out: np.ndarray) -> None:
        """Fill `out`, which is (rows, width) and all zeros."""
        present = values.notna().to_numpy()
        out[present, : self._width] = self._features(values[present])
        out[~present, self._width :] = 1

    def __str__(self) -> str:
        return self._summary + (f"; {self.missing:,} missing" if self.missing else "")

    @property
    def _width(self) -> int:
        return 1

    @property
    def _summary(self) -> str:
        raise NotImplementedError

    def _features(self, values: pd.Series) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Number(Column, kind="number-column"):
    """Standardised. Beyond four deviations it grows as a logarithm, and it stops at twelve."""

    low: float
    high: float
    median: float
    knee: float | None
    """For a heavy tail: the distance from the median at which the scale turns logarithmic."""
    mean: float = 0.0
    scale: float = 1.0

    holds = NUMBERS

    @classmethod
    def of(cls, name: str, values: pd.Series) -> Self:
        x = values.to_numpy(float, na_value=np.nan)
        x = x[np.isfinite(x)].clip(-_HUGE, _HUGE)
        x = x if len(x) else np.zeros(1)
        median = float(np.median(x))
        away = np.abs(x[x != median] - median)
        typical = float(np.median(away)) if len(away) else 1.0
        knee = typical if x.std() > 4 * typical else None
        column = cls(name, int(values.isna().sum()), float(x.min()), float(x.max()), median, knee)
        bent = column._bend(x)
        return replace(column, mean=float(bent.mean()), scale=float(bent.std()) or 1.0)

    @property
    def _summary(self) -> str:
        return f"number, {self.low:.6g} to {self.high:.6g}"

    def _bend(self, x: np.ndarray) -> np.ndarray:
        return x if self.knee is None else np.arcsinh((x - self.median) / self.knee)

    def _features(self, values: pd.Series) -> np.ndarray:
        with np.errstate(over="ignore"):
            z = (self._bend(values.to_numpy(float)) - self.mean) / self.scale
        straight = z.clip(-STRAIGHT, STRAIGHT)
        return (straight + np.sign(z) * np.log1p(abs(z - straight))).clip(-WILDEST, WILDEST)[
            :, None
        ]


@dataclass(frozen=True, eq=False)
class Boolean(Column, kind="boolean-column"):
    """1 or −1, so that a missing value lies between them."""

    holds = BOOLEANS

    @property
    def _summary(self) -> str:
        return "boolean"

    def _features(self, values: pd.Series) -> np.ndarray:
        return 2 * values.to_numpy(float).clip(0, 1)[:, None] - 1


@dataclass(frozen=True, eq=False)
class Category(Column, kind="category-column"):
    """One-hot. Rare levels share a feature, which an unseen one gets too if there is one."""

    levels: tuple[str, ...]
    """Those seen in training, the commonest first."""
    common: int
    """How many of them have a feature of their own."""
    closed: bool
    """Whether new levels should be very rare, since few were seen only once."""

    holds = TEXT

    def places(self, values: pd.Series) -> np.ndarray:
        """Each value's place among the levels: -1 if it is unseen, and -2 if it is missing."""
        codes, texts = pd.factorize(values)
        exact, loose = self._lookups
        found = [exact[t] if t in exact else loose.get(cells.loosely(t), -1) for t in texts]
        return np.array([*found, -2])[codes]

    def as_trained(self, values: pd.Series) -> pd.Series:
        """The values, with each known level spelled as it was in training."""
        places = self.places(values)
        return values.mask(places >= 0, np.array(self.levels, object)[places.clip(0)])

    @cached_property
    def _lookups(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {level: place for place, level in enumerate(self.levels)}
        return exact, {cells.loosely(level): exact[level] for level in reversed(self.levels)}

    @property
    def _width(self) -> int:
        return min(self.common + 1, len(self.levels))

    @property
    def _summary(self) -> str:
        rare = len(self.levels) - self.common
        pooled = f", {rare:,} pooled as rare" if rare > 1 else ""
        return f"category, {len(self.levels):,} levels{pooled}"

    def _features(self, values: pd.Series) -> np.ndarray:
        places = self.places(values)
        places[(places < 0) | (places > self.common)] = self.common
        return places[:, None] == np.arange(self._width)


@dataclass(frozen=True, eq=False)
class Date(Column, kind="date-column"):
    """Its place in the training period, and in each cycle that the period covers.

    A later date counts as the last one, since a network cannot know how a trend goes on.
    """

    first: float
    last: float
    cycles: tuple[str, ...]

    holds = DATES

    @classmethod
    def of(cls, name: str, values: pd.Series) -> Self:
        times = cells.seconds(values.dropna())
        span = np.ptp(times)
        cycles = [
            cycle
            for cycle, period in PERIODS.items()
            if (cycle == "day" or span > 0.8 * period) and np.ptp(times % period) > 0
        ]
        missing = int(values.isna().sum())
        return cls(name, missing, float(times.min()), float(times.max()), tuple(cycles))

    @property
    def _width(self) -> int:
        return 1 + 4 * len(self.cycles)

    @property
    def _summary(self) -> str:
        first, last = (str(np.datetime64(int(time), "s")) for time in (self.first, self.last))
        if first[:10] == last[:10] and first != last:
            return f"time of day, {first[11:]} to {last[11:]}"
        return f"date, {first[:10]} to {last[:10]}"

    def _features(self, values: pd.Series) -> np.ndarray:
        times = cells.seconds(values)
        elapsed = ((times - self.first) / (self.last - self.first or 1)).clip(0, 1)
        features = [math.sqrt(12) * (elapsed - 0.5)]
        for cycle in self.cycles:
            angle = math.tau * (times / PERIODS[cycle] % 1)
            features += [wave(turns * angle) for turns in (1, 2) for wave in (np.sin, np.cos)]
        return np.stack(features, 1)
