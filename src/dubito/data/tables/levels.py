"""What the targets say about a table's columns: which are categories, and what each level means.

A category with many levels gets each level's mean target as a feature, shrunk towards the overall
mean (Micci-Barreca 2001). A training row gets the mean of only the rows before it, in time or in a
random order, and never of its own group (Prokhorenkova et al. 2018). So no target leaks.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from dubito.core.rows import RowInfo, TensorRows
from dubito.core.seeds import derive
from dubito.data.frames import select
from dubito.data.tables.choosing import (
    FEW_LEVELS,
    IDENTIFIER,
    NAMES_A_TIME,
    category,
    within_memory,
)
from dubito.data.tables.columns import Category, Column, Effects, Number
from dubito.data.tables.frame import Frame
from dubito.data.tables.reading import TEXT, Cells
from dubito.lazy import sklearn
from dubito.storage.records import FEWEST_ROWS
from dubito.uncertainty.likelihoods.base import Likelihood

_MOST_TARGETS = 8
_SAMPLE_ROWS, _SAMPLE_VALUES = 50_000, 2**23
# Levels matter if chance explains their differences this seldom, and they hold so much variance.
_CHANCE, _LEAST_VARIANCE = 1e-4, 0.01
# With fewer levels, a number serves as well. With more rows of a level of their own, new rows would
# too often have an unseen one.
_FEWEST_CODES, _MOST_ALONE = 8, 0.1
# Neighbouring levels differ by 1 if their order means nothing, and by about 0 along a smooth curve.
_ROUGH = 0.6


class _Variances(NamedTuple):
    """A one-way analysis of variance, averaged over the targets."""

    between: float
    within: float
    roughness: float
    """The variance between neighbouring levels, as a share of that between any."""
    matters: bool


@dataclass(frozen=True, eq=False)
class Levels:
    """The training rows, with their encoded targets `y`."""

    table: pd.DataFrame
    y: Tensor
    info: RowInfo
    likelihood: Likelihood
    fewest_rows: int = FEWEST_ROWS
    """With fewer, a level has no effects while the model trains. A stored one never has any."""

    def refine(self, frame: Frame) -> tuple[Frame, list[str]]:
        """With whatever the targets show, and the whole numbers that became categories."""
        codes = dict(self._codes(frame))
        columns = [codes.get(column.name, column) for column in frame.used]
        columns = [self._with_effects(frame, c) if isinstance(c, Category) else c for c in columns]
        for name in (name for name, why in frame.aside.items() if why == IDENTIFIER):
            repeats = (texts := self._texts(name)).nunique() < 0.9 * texts.count()
            if repeats and (found := self._with_effects(frame, _category(name, texts))).effects:
                columns.append(found)
        if set(columns) == set(frame.used):
            return frame, []
        return frame.using(within_memory(columns, len(self.table))), list(codes)

    def without_own_targets(self, frame: Frame, rows: TensorRows, seed: int) -> None:
        """Change these rows' encoded effects, in place, to those of the rows before each."""
        groups, time = (None if v is None else v.numpy() for v in (self.info.group, self.info.time))
        order = np.random.default_rng(derive(seed, "levels")).permutation(len(rows))
        if groups is not None:
            order = order[pd.factorize(groups)[0]]
        order = order if time is None else time
        for column, start in frame.starts().items():
            if isinstance(column, Category) and (effects := column.effects):
                places = column.places(frame.values_of(column, self.table))
                terms = self._terms(places, self._numbers(effects.targets))
                sums = _earlier(terms, [places], order)
                if groups is not None and time is not None:
                    sums -= _earlier(terms, [places, groups], order)
                told = (places >= 0) & (np.bincount(places + 2)[places + 2] >= self.fewest_rows)
                features = _shrunk(sums, effects.prior) * torch.from_numpy(told)[:, None]
                rows.x[:, start + column.one_hot_count : start + column.feature_count] = features

    def take(self, rows: Tensor) -> Levels:
        table = self.table.iloc[rows.numpy()]
        return replace(self, table=table, y=self.y[rows], info=self.info.take(rows))

    def as_known(
        self, frame: Frame, own: TensorRows, others: TensorRows, values: Tensor, seed: int
    ) -> None:
        """Encode the categories anew, in place, for a model that knows only its `own` rows.

        `values` are those of the `others`.
        """
        self.without_own_targets(frame, own, seed)
        for place, (column, start) in enumerate(frame.starts().items()):
            if not isinstance(column, Category) or column.unseen < len(column.levels):
                continue
            places = column.places(frame.values_of(column, self.table))
            if effects := column.effects:
                targets = self._numbers(effects.targets)
                means = self._means(places, targets, len(column.levels), effects.prior)
                column = replace(column, effects=replace(effects, values=means))
            present = ~values[:, place].isnan()
            levels = values[present, place]
            levels = levels.where(torch.isin(levels, torch.from_numpy(places)), column.unseen)
            features = column.features([column], levels[None]).T.float()
            others.x[present, start : start + column.feature_count] = features

    def _means(self, places: np.ndarray, targets: np.ndarray, levels: int, prior: float) -> Tensor:
        each = pd.DataFrame(self._terms(places, targets)).groupby(places)
        sums = each.sum()[each.size() >= FEWEST_ROWS]
        return _shrunk(sums.reindex(range(levels), fill_value=0).to_numpy(), prior)

    def _with_effects(self, frame: Frame, column: Category) -> Category:
        if len(column.levels) <= FEW_LEVELS:
            return column
        places = column.places(frame.values_of(column, self.table))
        found = _analyse(places, self._targets, self.info)
        if not found.matters:
            return column
        prior = max(found.within / found.between, 0.05)
        means = self._means(places, self._targets, len(column.levels), prior)
        return replace(column, effects=Effects(means, self._chosen, prior))

    def _codes(self, frame: Frame) -> Iterator[tuple[str, Category]]:
        """Whole numbers whose order says nothing, once the other columns are allowed for."""
        most = min(max(_SAMPLE_VALUES // max(frame.plain_width, 1), 1000), _SAMPLE_ROWS)
        some = np.sort(np.random.default_rng(0).permutation(len(self.table))[:most])
        table, info, left = self.table.iloc[some], self.info.take(torch.from_numpy(some)), None
        for column, start in frame.starts().items():
            if (places := _as_code(frame, column, table)) is None:
                continue
            if left is None:
                x, targets = frame.plain().encode(table).double().numpy(), self._targets[some]
                ridge = sklearn.linear_model.Ridge().fit(x, targets, info.weight)
                slopes = ridge.coef_.reshape(targets.shape[1], -1)
                left = targets - ridge.predict(x).reshape(targets.shape)
            found = _analyse(places, left + x[:, start, None] * slopes[:, start], info)
            if found.matters and found.roughness > _ROUGH:
                yield column.name, _category(column.name, self._texts(column.name))

    def _texts(self, name: str) -> pd.Series:
        return Cells(name, select(self.table, (name,))[name].infer_objects()).read(TEXT)

    def _terms(self, places: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(rows, targets + 1): what each row adds to its level's sums, and last to its count."""
        weights = _shares(places, self.info)[1]
        return np.column_stack([targets, np.ones(len(targets))]) * weights[:, None]

    @cached_property
    def _chosen(self) -> tuple[int, ...]:
        """Of many classes, the commonest."""
        some = self.likelihood.as_numbers(self.y[:: 1 + len(self.y) // 2000]).double()
        order = (-some.var(0, correction=0)).argsort(stable=True)
        return tuple(sorted(order[:_MOST_TARGETS].tolist()))

    @cached_property
    def _targets(self) -> np.ndarray:
        return self._numbers(self._chosen)

    def _numbers(self, chosen: tuple[int, ...]) -> np.ndarray:
        """(rows, chosen), standardised."""
        parts = (self.likelihood.as_numbers(part)[:, chosen] for part in self.y.split(4096))
        numbers = torch.cat([part.double() for part in parts]).numpy()
        numbers = numbers - np.average(numbers, 0, self.info.weight)
        return numbers / np.sqrt(np.average(numbers**2, 0, self.info.weight)).clip(1e-12)


def _category(name: str, texts: pd.Series) -> Category:
    return cast(Category, category(name, texts, declared=True))


def _as_code(frame: Frame, column: Column, table: pd.DataFrame) -> np.ndarray | None:
    """Each row's rank among the column's values, if those are whole numbers that repeat."""
    if not isinstance(column, Number) or not (column.median * 2).is_integer():
        return None
    declared = select(table, (column.name,))[column.name].dtype == "Float64"
    if declared or column.name == frame.time or NAMES_A_TIME.search(column.name):
        return None
    places, values = pd.factorize(frame.values_of(column, table), sort=True)
    alone = (np.bincount(places[places >= 0]) == 1).sum()
    usable = len(values) >= _FEWEST_CODES and alone <= _MOST_ALONE * len(places)
    return places if usable and not (values.to_numpy() % 1).any() else None


def _shares(places: np.ndarray, info: RowInfo) -> tuple[np.ndarray, np.ndarray]:
    """Each row's unit, and its weight. A level's rows of one group or time count once together."""
    weights = np.ones(len(places)) if info.weight is None else info.weight.numpy()
    if (shared := info.time if info.group is None else info.group) is None:
        return np.arange(len(places)), weights
    units = pd.Series(places).groupby([places, shared.numpy()]).ngroup().to_numpy()
    return units, weights / np.bincount(units)[units]


def _analyse(places: np.ndarray, targets: np.ndarray, info: RowInfo) -> _Variances:
    """By the method of moments. A place below 0 has no level."""
    units, weights = _shares(places, info)
    rows = pd.DataFrame(targets * weights[:, None]).assign(weight=weights)[places >= 0]
    by_unit = rows.groupby([places[places >= 0], units[places >= 0]]).sum()
    by_level = by_unit.groupby(level=0).sum()
    counts, levels, total = by_level["weight"].to_numpy(), len(by_level), rows["weight"].sum()
    if levels < 2 or total - levels < 10:
        return _Variances(0, 1, 0, False)

    def squares(sums: pd.DataFrame) -> float:
        return float((sums.drop(columns="weight").pow(2).mean(axis=1) / sums["weight"]).sum())

    within = max(squares(by_unit) - squares(by_level), 1e-9) / (total - levels)
    among = (squares(by_level) - squares(by_level.sum().to_frame().T)) / (levels - 1)
    between = (among - within) * (levels - 1) / (total - counts @ counts / total)
    chance = scipy.stats.f.sf(among / within, levels - 1, total - levels)
    steps = np.diff(by_level.drop(columns="weight").to_numpy() / counts[:, None], axis=0)
    noise = within * (1 / counts[1:] + 1 / counts[:-1])
    precision = 1 / (noise + max(between, 1e-9))
    neighbours = np.average((steps**2).mean(1) - noise, weights=precision) / 2
    matters = chance < _CHANCE and between > _LEAST_VARIANCE
    return _Variances(between, within, neighbours / max(between, 1e-9), matters)


def _earlier(terms: np.ndarray, keys: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """For each row, the sum over the rows that have its keys and come before it."""
    grouped = pd.DataFrame(terms).groupby([*keys, order])
    sums = grouped.sum()
    by = list(range(len(keys)))
    before = sums.groupby(level=by).cumsum().groupby(level=by).shift(fill_value=0)
    return before.to_numpy()[grouped.ngroup().to_numpy()]


def _shrunk(sums: np.ndarray, prior: float) -> Tensor:
    """The last column comes out as the share of each mean that is the level's own."""
    return torch.from_numpy(sums / (sums[:, -1:] + prior)).float()
