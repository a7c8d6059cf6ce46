"""How one column becomes features. Each is learned from the training rows and stored."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.arrays import doubles, median_of, moments
from dubito.core.privacy import outer_bounds
from dubito.data.tables import cells, zones
from dubito.data.tables.reading import BOOLEANS, DATES, NUMBERS, TEXT, Cells
from dubito.storage.records import OPTIONAL, Record

# With fewer examples than this, what a network learns about missing values is noise.
_FEWEST_MISSING = 5
_STRAIGHT, _WILDEST = 4, 12
_HUGE = 1e150
_DAY = 86400
_PERIODS = {"year": 365.2425 * _DAY, "week": 7 * _DAY, "day": _DAY}


@dataclass(frozen=True, eq=False)
class Column(Record):
    """`values` are as `Cells.read` gives them. A missing value's own features are all 0.

    Features are made for all columns of a kind at once, which keeps an exported graph small.
    """

    name: str
    missing: int
    """How many training rows had no value."""

    holds: ClassVar[str]

    @property
    def width(self) -> int:
        return self.feature_count + (self.missing >= _FEWEST_MISSING)

    @cached_property
    def blanks(self) -> frozenset[str]:
        """The words that mean no value here. A category's own levels never do."""
        return cells.MISSING

    def __str__(self) -> str:
        return self._summary + (f"; {self.missing:,} missing" if self.missing else "")

    @property
    def feature_count(self) -> int:
        return 1

    @property
    def _summary(self) -> str:
        raise NotImplementedError

    @property
    def told_blanks(self) -> int:
        """How many training rows had no value, and features that showed it."""
        return self.missing if self.missing >= _FEWEST_MISSING else 0

    def blank(self) -> Tensor:
        """(width,): the features of a missing value."""
        return (torch.arange(self.width) == self.feature_count).float()

    def as_numbers(self, values: pd.Series) -> np.ndarray:
        """What `features` takes, with NaN for a missing value."""
        return values.to_numpy(float, na_value=np.nan)

    def numbers_in(self, given: Cells, form: str | None) -> np.ndarray:
        """The same, straight from the cells."""
        return self.as_numbers(given.read(self.holds, form))

    def usual_number(self, cell: Any) -> float:
        """The same for one cell that is present, known, and reads in one way only. Else NaN."""
        return math.nan

    @classmethod
    def features(cls, columns: Sequence[Any], x: Tensor) -> Tensor:
        """From (columns, rows) in float64, with no NaN, to each column's features in turn."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Number(Column, kind="number-column", holds_rows=False):
    """Standardised. Beyond four deviations it grows as a logarithm, and it stops at twelve."""

    low: float
    high: float
    median: float
    knee: float | None
    """For a heavy tail: the distance from the median at which the scale turns logarithmic."""
    mean: float = 0.0
    scale: float = 1.0
    infinite: int | None = field(default=None, metadata=OPTIONAL)
    """How many training rows had an infinite value."""

    holds = NUMBERS

    @classmethod
    def of(cls, name: str, values: pd.Series, weight: np.ndarray | None = None) -> Self:
        x = values.to_numpy(float, na_value=np.nan)
        infinite = int(np.isinf(x).sum()) or None
        weight = None if weight is None or not np.isfinite(x).any() else weight[np.isfinite(x)]
        x = x[np.isfinite(x)].clip(-_HUGE, _HUGE)
        x = x if len(x) else np.zeros(1)
        median = median_of(x, weight)
        off = x != median
        away = np.abs(x[off] - median)
        typical = median_of(away, None if weight is None else weight[off]) if len(away) else 1.0
        knee = typical if math.sqrt(moments(x, weight)[1]) > 4 * typical else None
        low, high = outer_bounds(x).tolist()
        column = cls(name, int(values.isna().sum()), low, high, median, knee)
        mean, variance = moments(_bent([column], torch.from_numpy(x)[None])[0].numpy(), weight)
        return replace(column, mean=mean, scale=math.sqrt(variance) or 1.0, infinite=infinite)

    @property
    def _summary(self) -> str:
        infinite = f"; {self.infinite:,} infinite" if self.infinite else ""
        return f"number, {self.low:.6g} to {self.high:.6g}{infinite}"

    def numbers_in(self, given: Cells, form: str | None) -> np.ndarray:
        return given.as_floats(NUMBERS, form)

    def usual_number(self, cell: Any) -> float:
        return float(cell) if type(cell) in (float, int) and abs(cell) < _HUGE else math.nan

    @classmethod
    def features(cls, columns: Sequence[Number], x: Tensor) -> Tensor:
        z = (_bent(columns, x) - _each(c.mean for c in columns)) / _each(c.scale for c in columns)
        straight = z.clamp(-_STRAIGHT, _STRAIGHT)
        return (straight + z.sign() * (z - straight).abs().log1p()).clamp(-_WILDEST, _WILDEST)


@dataclass(frozen=True, eq=False)
class Boolean(Column, kind="boolean-column", holds_rows=False):
    """1 or −1, so that a missing value lies between them."""

    holds = BOOLEANS

    @property
    def _summary(self) -> str:
        return "boolean"

    def usual_number(self, cell: Any) -> float:
        return cells.to_booleans([str(cell)])[0] if type(cell) in (bool, str) else math.nan

    @classmethod
    def features(cls, columns: Sequence[Boolean], x: Tensor) -> Tensor:
        return 2 * x.clamp(0, 1) - 1


@dataclass(frozen=True, eq=False)
class Effects(Record, kind="level-effects", holds_rows=False):
    """What the training targets say of a category's levels. `levels.py` measures it."""

    values: Tensor
    """(levels, features): shrunken means of the `targets`, and last how far to trust them.
    They are 0 for a level of too few rows, whose targets they would give away.
    """
    targets: tuple[int, ...]
    """Which columns of the likelihood's `as_numbers`."""
    prior: float
    """So many rows' worth of the overall mean go into each level's."""


@dataclass(frozen=True, eq=False)
class Category(Column, kind="category-column", holds_rows=False):
    """One-hot. Rare levels share a feature, which an unseen one gets too if there is one."""

    levels: tuple[str, ...]
    """Those seen in training, the commonest first."""
    common: int
    """How many of them have a feature of their own."""
    closed: bool
    """Whether new levels should be very rare, since few were seen only once."""
    effects: Effects | None = field(default=None, metadata=OPTIONAL)
    """More features, after the one-hot ones. They are 0 for an unseen level."""

    holds = TEXT

    def places(self, values: pd.Series) -> np.ndarray:
        """Each value's place among the levels: -1 if it is unseen, and -2 if it is missing."""
        codes, texts = pd.factorize(values)
        return np.array([*map(self._place, texts), -2])[codes]

    def _place(self, text: str) -> int:
        exact, loose = self._lookups
        if text.lower() in self.blanks:
            return -2
        return exact[text] if text in exact else loose.get(cells.loosely(text), -1)

    @cached_property
    def blanks(self) -> frozenset[str]:
        return cells.MISSING - {level.lower() for level in self.levels}

    def twins(self) -> tuple[str, str] | None:
        """Two levels that may be spellings of one. A single letter's case often matters."""
        loose = self._lookups[1]
        pairs = ((self.levels[loose[cells.loosely(level)]], level) for level in self.levels)
        return next(((a, b) for a, b in pairs if a != b and len(a + b) > 2), None)

    def as_trained(self, values: pd.Series) -> pd.Series:
        """The values, with each known level spelled as it was in training."""
        places = self.places(values)
        known = np.array(self.levels, object)[places.clip(0)]
        return values.astype(object).mask(places >= 0, known).where(places != -2, None)

    @cached_property
    def _lookups(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {level: place for place, level in enumerate(self.levels)}
        return exact, {cells.loosely(level): exact[level] for level in reversed(self.levels)}

    @property
    def one_hot_count(self) -> int:
        return min(self.common + 1, len(self.levels))

    @property
    def feature_count(self) -> int:
        return self.one_hot_count + (int(self.effects.values.shape[1]) if self.effects else 0)

    @property
    def unseen(self) -> int:
        """What `as_numbers` gives for a level never seen. Without effects, rare ones get it too."""
        return len(self.levels) if self.effects else self.common

    def new_level(self) -> Tensor:
        """(width,): the features of a level never seen."""
        own = self.features([self], doubles([[self.unseen]]))[:, 0].float()
        return torch.cat([own, own.new_zeros(self.width - len(own))])

    @property
    def _summary(self) -> str:
        rare = len(self.levels) - self.common
        pooled = f", {rare:,} pooled as rare" if rare > 1 else ""
        means = "; with each level's mean target" if self.effects else ""
        return f"category, {len(self.levels):,} levels{pooled}{means}"

    def as_numbers(self, values: pd.Series) -> np.ndarray:
        """Each value's place among the levels that are told apart."""
        return self._numbers(*pd.factorize(values))

    def numbers_in(self, given: Cells, form: str | None) -> np.ndarray:
        return self._numbers(*given.as_texts())

    def usual_number(self, cell: Any) -> float:
        text = cells.spell(cell) if type(cell) in (str, int) else ""
        place = -1 if text.lower() in cells.MISSING else self._place(text)
        return min(place, self.unseen) if place >= 0 else math.nan

    def _numbers(self, codes: np.ndarray, texts: Iterable[str]) -> np.ndarray:
        special, unseen = {-2: np.nan, -1: self.unseen}, self.unseen
        found = [special.get(place, min(place, unseen)) for place in map(self._place, texts)]
        return np.array([*found, np.nan])[codes]

    @classmethod
    def features(cls, columns: Sequence[Category], x: Tensor) -> Tensor:
        slots = _each(slot for column in columns for slot in range(column.feature_count))
        if not any(column.effects for column in columns):
            return for_each_feature(columns, x) == slots
        blocks = []
        for index, column in enumerate(columns):
            blocks.append(x[index].clamp(max=column.common) == _each(range(column.one_hot_count)))
            if column.effects:
                values = column.effects.values
                values = torch.cat([values, torch.zeros_like(values[:1])])
                blocks.append(values.index_select(0, x[index].long()).T)
        return torch.cat([block.float() for block in blocks])


@dataclass(frozen=True, eq=False)
class Date(Column, kind="date-column", holds_rows=False):
    """Its place in the training period, and in each cycle that the period covers.

    A later date counts as the last one, since a network cannot know how a trend goes on.
    """

    first: float
    last: float
    cycles: tuple[str, ...]
    open_ended: bool | None = field(default=None, metadata=OPTIONAL)
    """Whether later dates are told apart after all, for a stored `HorizonVariance`."""
    zone: str | None = field(default=None, metadata=OPTIONAL)
    """That of the training rows; see `zones.py`."""

    holds = DATES

    @classmethod
    def of(cls, name: str, values: pd.Series) -> Self:
        times = cells.seconds(values.dropna())
        span = np.ptp(times)
        cycles = [
            cycle
            for cycle, period in _PERIODS.items()
            if (cycle == "day" or span > 0.8 * period) and np.ptp(times % period) > 0
        ]
        missing = int(values.isna().sum())
        first, last = float(times.min()), float(times.max())
        return cls(name, missing, first, last, tuple(cycles), zone=zones.name_of(values))

    @property
    def feature_count(self) -> int:
        return 1 + 4 * len(self.cycles)

    @property
    def is_time(self) -> bool:
        """Whether it holds times of day, with no dates."""
        return self.first // _DAY == self.last // _DAY and self.first != self.last

    @property
    def _summary(self) -> str:
        first, last = (zones.on_the_clock(time, self.zone) for time in (self.first, self.last))
        zone = f", in {self.zone}" if self.zone else ""
        if self.is_time:
            return f"time of day, {first[11:]} to {last[11:]}{zone}"
        return f"date, {first[:10]} to {last[:10]}{zone}"

    def as_numbers(self, values: pd.Series) -> np.ndarray:
        return cells.seconds(zones.as_trained(self.name, values, self.zone, "day" in self.cycles))

    @classmethod
    def features(cls, columns: Sequence[Date], x: Tensor) -> Tensor:
        features = []
        for index, column in enumerate(columns):
            times = x[index]
            elapsed = (times - column.first) / (column.last - column.first or 1)
            elapsed = elapsed.clamp(0, _WILDEST if column.open_ended else 1)
            features.append(math.sqrt(12) * (elapsed - 0.5))
            for cycle in column.cycles:
                turns = times / _PERIODS[cycle]
                angle = math.tau * (turns - turns.floor())
                features += [wave(n * angle) for n in (1, 2) for wave in (torch.sin, torch.cos)]
        return torch.stack(features)


def for_each_feature(columns: Sequence[Column], values: Tensor) -> Tensor:
    """(columns, rows), with each column repeated once for each of its features."""
    owners = np.repeat(np.arange(len(columns)), [column.feature_count for column in columns])
    return values.index_select(0, torch.from_numpy(owners))


def _bent(columns: Sequence[Number], x: Tensor) -> Tensor:
    """With each heavy tail drawn in."""
    if not any(column.knee for column in columns):
        return x
    away = (x - _each(c.median for c in columns)) / _each(c.knee or 1 for c in columns)
    return torch.where(torch.tensor([[c.knee is None] for c in columns]), x, torch.asinh(away))


def _each(values: Iterable[float]) -> Tensor:
    """One constant for each column or feature, to go with (columns, rows)."""
    return doubles([[value] for value in values])
