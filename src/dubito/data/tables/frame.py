"""A DataFrame with columns of any kind, as one flat vector a row."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.core.input_spec import InputSpec
from dubito.data.frames import positions, select, series_of
from dubito.data.inputs import Inputs
from dubito.data.tables import cells
from dubito.data.tables.choosing import CONSTANT, choose, is_calendar, within_memory
from dubito.data.tables.columns import Category, Column, Number, for_each_feature
from dubito.data.tables.reading import BOOLEANS, DATES, NUMBERS, TEXT, Cells
from dubito.errors import DubitoError, counted, listed
from dubito.storage.records import OPTIONAL


@dataclass(frozen=True, eq=False)
class Frame(Inputs, kind="frame", holds_rows=False):
    """The features of each column in use, side by side."""

    names: tuple[str, ...] = ()
    """Every column of the training table, in order."""
    used: tuple[Column, ...] = ()
    aside: dict[str, str] = field(default_factory=dict)
    """Why each of the others was set aside."""
    forms: dict[str, str] = field(default_factory=dict)
    """The decimal mark or date order of the columns that came as text."""
    time: str | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    """The column that ordered the rows, in which new rows are expected to differ."""
    constants: dict[str, str] | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    """The one value of each column that was set aside for having no other."""

    @classmethod
    def of(cls, table: pd.DataFrame, may_be_empty: bool = False) -> Self:
        """Decide what each column holds, and learn its encoding."""
        names = tuple(map(str, table.columns))
        table = select(table, tuple(dict.fromkeys(names)))
        # A counter is the input, and no identifier, where there is nothing else.
        for counters in (False, True):
            chosen, forms = {}, {}
            for name in names:
                given = Cells(name, table[name].infer_objects())
                holds = given.holds()
                if form := given.settled(holds, "." if holds == NUMBERS else None):
                    forms[name] = form
                chosen[name] = choose(given, holds, given.read(holds, form), counters)
            aside = {name: why for name, why in chosen.items() if isinstance(why, str)}
            used = [column for column in chosen.values() if isinstance(column, Column)]
            if used or may_be_empty:
                used = within_memory(used, len(table))
                width = sum(column.width for column in used)
                return cls((width,), "float32", names, tuple(used), aside, forms)
        raise DubitoError(
            f"No column is left to learn from: {reasons(aside)}. Add columns that vary."
        )

    @property
    def spec(self) -> InputSpec:
        widths = tuple(column.width for column in self.every_column)
        return replace(super().spec, time_feature=self._time_feature, widths=widths)

    @cached_property
    def _time_feature(self) -> int | None:
        starts = self.starts().items()
        return next((s for c, s in starts if c.name == self.time and c.holds != TEXT), None)

    def order_in_time(self, table: pd.DataFrame) -> np.ndarray:
        """The rows' positions, earliest first. With no column for the time, as they stand."""
        for column in self.used:
            if column.name == self.time and column.holds != TEXT:
                return column.as_numbers(self.values_of(column, table)).argsort(kind="stable")
        return np.arange(len(table))

    def with_constants(self, table: pd.DataFrame) -> Self:
        """From the training rows. A date, or a part of one, is expected to move on."""
        names = [n for n, why in self.aside.items() if why == CONSTANT and not is_calendar(n)]
        found = {}
        for name, column in zip(names, series_of(table, tuple(names)), strict=True):
            given = Cells(name, column.dropna().iloc[:200].infer_objects())
            if given.holds() != DATES and (texts := given.as_texts()[1]):
                found[name] = texts[0]
        return replace(self, constants=found or None)

    def changed_constants(self, chunk: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each of the `constants` that these rows have: their cells, and which differ."""
        if not (self.constants and isinstance(chunk, pd.DataFrame)):
            return {}
        found = {}
        for name, column in chunk.items():
            if (usual := self.constants.get(str(name))) is not None:
                codes, texts = cells.distinct(column)
                differs = np.array([*(not cells.alike(text, usual) for text in texts), False])
                found[str(name)] = np.array([*texts, ""], object)[codes], differs[codes]
        return found

    def starts(self) -> dict[Column, int]:
        """Where each plain column's features begin in an encoded row."""
        widths = [column.width for column in self.used]
        return dict(zip(self.used, np.cumsum([0, *widths]).tolist(), strict=False))

    def using(self, columns: Iterable[Column]) -> Self:
        """With these plain columns instead, which may have been set aside before."""
        by_name = {column.name: column for column in columns}
        used = tuple(by_name[name] for name in self.names if name in by_name)
        width = self.shape[0] - self.plain_width + sum(column.width for column in used)
        aside = {name: why for name, why in self.aside.items() if name not in by_name}
        return replace(self, shape=(width,), used=used, aside=aside)

    def values_of(self, column: Column, table: pd.DataFrame) -> pd.Series:
        """As `read`, for one column."""
        alone = Frame((column.width,), self.dtype, self.names, (column,), {}, self.forms)
        return alone.read(table)[column.name]

    def plain(self) -> Frame:
        """For the columns in `used` alone."""
        return Frame((self.plain_width,), self.dtype, self.names, self.used, {}, self.forms)

    @cached_property
    def columns(self) -> tuple[str, ...] | None:
        """The names, unless they are only the positions that pandas gives by default."""
        return None if self.names == positions(len(self.names)) else self.names

    @property
    def every_column(self) -> tuple[Column, ...]:
        """Those that it reads."""
        return self.used

    @cached_property
    def plain_width(self) -> int:
        """How many features the columns in `used` give."""
        return sum(column.width for column in self.used)

    def describe(self) -> dict[str, str]:
        """How each column is read."""
        found = {column.name: str(column) for column in self.every_column}
        return {name: found.get(name) or f"set aside: {self.aside[name]}" for name in self.names}

    def cautions(self) -> Iterable[str]:
        """What may have been read otherwise than it was meant."""
        for column in self.used:
            if isinstance(column, Number) and column.infinite:
                yield (
                    f"Column {column.name!r} is infinite in {counted(column.infinite, 'row')}, "
                    "which counts as beyond any other value. If it means none, leave those blank."
                )
            if isinstance(column, Category) and (twins := column.twins()):
                yield (
                    f"Column {column.name!r} has both {twins[0][:40]!r} and {twins[1][:40]!r}, "
                    "which count as two categories. If they are one, spell them alike."
                )

    def read(self, chunk: Any, start: int = 0, owner: str = "the model") -> pd.DataFrame:
        """The values of the columns in use. Reading them again changes nothing."""
        each = self._cells(chunk, start, owner).items()
        values = {column.name: given.read(column.holds, form) for column, (given, form) in each}
        return pd.DataFrame(values, copy=False)

    def encode(self, chunk: Any, start: int = 0, owner: str = "the model") -> Tensor:
        return self.features(self.numbers_in(chunk, start, owner))

    def encode_with_values(
        self, chunk: Any, start: int = 0, owner: str = "the model"
    ) -> tuple[Tensor, Tensor]:
        x = self.features(numbers := self.numbers_in(chunk, start, owner))
        return x, self.values(numbers, x)

    def values(self, numbers: Mapping[str, Tensor], x: Tensor) -> Tensor:
        """From `as_numbers` and the encoded rows, with the columns as in `every_column`."""
        each = torch.cat([numbers[holds].double() for holds in self.by_kind], 1)
        return each.index_select(1, torch.from_numpy(self._column_order))

    @cached_property
    def _column_order(self) -> np.ndarray:
        places = {column: place for place, column in enumerate(self.used)}
        return np.argsort([places[c] for columns in self.by_kind.values() for c in columns])

    def numbers_in(self, chunk: Any, start: int, owner: str) -> dict[str, Tensor]:
        """`as_numbers` of what `read` would give, without the cost of building that."""
        given = self._cells(chunk, start, owner)
        return {
            holds: torch.from_numpy(np.array([c.numbers_in(*given[c]) for c in columns]).T)
            for holds, columns in self.by_kind.items()
        }

    def usual_numbers(self, row: Mapping[str, Any]) -> list[float] | None:
        """One row's `values`, straight from its cells. None if any needs a closer look."""
        for name, usual in (self.constants or {}).items():
            if name in row and cells.spell(row[name]) != usual:
                return None
        numbers = [column.usual_number(row.get(column.name)) for column in self.used]
        return None if any(map(math.isnan, numbers)) else numbers

    def numbers_among(self, values: Tensor) -> dict[str, Tensor]:
        """The reverse of `values`."""
        sizes = [len(columns) for columns in self.by_kind.values()]
        each = values.index_select(1, torch.from_numpy(self._column_order.argsort()))
        return dict(zip(self.by_kind, each.split(sizes, 1), strict=True))

    def _cells(self, chunk: Any, start: int, owner: str) -> dict[Column, tuple[Cells, str | None]]:
        """Each column in use as it was given, and the form to read it in."""
        wanted = tuple(column.name for column in self.used)
        if not isinstance(chunk, pd.DataFrame) or not (
            self.columns or set(map(str, chunk.columns)).issuperset(wanted)
        ):
            self._check_width(chunk.shape, owner, len(self.names))
            chunk = pd.DataFrame(chunk).set_axis(self.names, axis=1)
        found = {}
        for column, values in zip(self.used, series_of(chunk, wanted), strict=True):
            values = values.infer_objects() if values.dtype == object else values
            given = Cells(column.name, values, start)
            usual = self.forms.get(column.name, "." if column.holds == NUMBERS else None)
            found[column] = given, given.settled(column.holds, usual)
        return found

    @cached_property
    def by_kind(self) -> dict[str, list[Any]]:
        """The columns in use, by what they hold."""
        kinds = (NUMBERS, BOOLEANS, DATES, TEXT)
        groups = {holds: [c for c in self.used if c.holds == holds] for holds in kinds}
        return {holds: columns for holds, columns in groups.items() if columns}

    def as_numbers(self, values: pd.DataFrame) -> dict[str, np.ndarray]:
        """From what `read` gives to (rows, columns) for each kind of column."""
        return {
            holds: np.stack([column.as_numbers(values[column.name]) for column in columns]).T
            for holds, columns in self.by_kind.items()
        }

    def features(self, numbers: Mapping[str, Tensor]) -> Tensor:
        """From `as_numbers` to the encoded rows. An exported graph begins with this."""
        blocks = []
        for holds, columns in self.by_kind.items():
            x = numbers[holds].T.double()
            absent = x.isnan()
            features = columns[0].features(columns, x.masked_fill(absent, 0)).float()
            blocks += [features.masked_fill(for_each_feature(columns, absent), 0), absent.float()]
        return torch.cat(blocks).index_select(0, torch.from_numpy(self._order)).T.contiguous()

    @cached_property
    def _order(self) -> np.ndarray:
        """Where each feature is among the blocks. Flags that no column uses are left out."""
        ends = dict(zip(self.used, np.cumsum([c.width for c in self.used]), strict=True))
        places = []
        for columns in self.by_kind.values():
            places += [ends[c] - c.width + i for c in columns for i in range(c.feature_count)]
            places += [ends[c] - 1 if c.width > c.feature_count else math.inf for c in columns]
        return np.argsort(places)[: self.plain_width]


@dataclass(eq=False)
class UnseenValues:
    """A running count of what training never showed: new categories, and blanks in full columns."""

    frame: Frame
    _unseen: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    _rows: Counter[str] = field(default_factory=Counter)
    _blank: Counter[str] = field(default_factory=Counter)
    changed: Counter[str] = field(default_factory=Counter)
    """For each column that was constant in training, how many rows had another value."""

    def encode_with_values(self, chunk: Any, start: int, owner: str) -> tuple[Tensor, Tensor]:
        """As the frame's, and count these rows."""
        frame = self.frame
        x, values = frame.encode_with_values(chunk, start, owner)
        unseen = [c.unseen if isinstance(c, Category) else math.nan for c in frame.every_column]
        if (np.isnan(values.numpy()) | (values.numpy() == unseen)).any():
            self.add(frame.read(chunk, start, owner))
        self.add_constants(chunk)
        return x, values

    def add_constants(self, chunk: Any) -> np.ndarray:
        """Count and flag the rows that differ in a column that was constant in training."""
        flags = np.zeros(len(chunk), bool)
        for name, (texts, changed) in self.frame.changed_constants(chunk).items():
            flags |= changed
            self.changed[name] += int(changed.sum())
            if len(self._unseen[name]) < 1000:
                self._unseen[name].update(texts[changed])
        return flags

    def add(self, values: pd.DataFrame) -> np.ndarray:
        """Count rows as `Frame.read` gives them, and flag those that should hardly ever occur."""
        return np.logical_or.reduce(self.add_by_column(values))

    def add_by_column(self, values: pd.DataFrame) -> np.ndarray:
        """The same, as (columns, rows)."""
        flags = np.zeros((len(self.frame.every_column), len(values)), bool)
        for column, flagged in zip(self.frame.every_column, flags, strict=True):
            own = values[column.name]
            if not column.missing:
                flagged |= (blank := own.isna().to_numpy())
                self._blank[column.name] += int(blank.sum())
            if isinstance(column, Category) and (new := column.places(own) == -1).any():
                flagged |= new & column.closed
                self._rows[column.name] += int(new.sum())
                if len(self._unseen[column.name]) < 1000:
                    self._unseen[column.name].update(own[new])
        return flags

    def notes(self) -> Iterable[str]:
        """One sentence for each column that had any."""
        for name, rows in self._rows.items():
            levels = [level[:40] for level, _ in self._unseen[name].most_common(4)]
            others = " and others" if len(levels) > 3 else ""
            yield (
                f"Column {name!r} has a category unseen in training in {counted(rows, 'row')}: "
                f"{listed(levels[:3])}{others}."
            )
        for name, rows in (+self.changed).items():
            now = [value[:40] for value, _ in self._unseen[name].most_common(3)]
            yield (
                f"Column {name!r} was always {(self.frame.constants or {})[name][:40]!r} in "
                f"training, and is {listed(now)} in {counted(rows, 'row')}. If that makes no "
                "difference, leave the column out."
            )
        for name, rows in (+self._blank).items():
            yield f"Column {name!r} is missing in {counted(rows, 'row')}, and never in training."


def reasons(aside: dict[str, str]) -> str:
    """Why the first few columns were set aside."""
    each = [f"{name!r} is {why}" for name, why in aside.items()]
    return ", ".join(each[:8]) + (f" and {len(each) - 8} more" if len(each) > 8 else "")
