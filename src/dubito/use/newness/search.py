"""Finding the columns that say whom a row is about, and when it arose."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.core.rows import RowInfo, TensorRows
from dubito.core.splits import folds_of
from dubito.data.inputs import Inputs
from dubito.data.tables.choosing import is_calendar
from dubito.data.tables.columns import Boolean, Category, Column, Date
from dubito.data.tables.frame import Frame
from dubito.errors import DubitoError
from dubito.lazy import sklearn
from dubito.process import taking_turns
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.use.drift.background import owners
from dubito.use.newness.signs import Clock, Subjects

_NAMES_A_SUBJECT = re.compile(
    r"(?i:(?:^|[\W_])(?:subject|subj|patient|person|participant|individual|user|customer|client|"
    r"student|speaker|household|animal|device|group|id)(?:$|[\W_]|id|no|nr|num))|[a-z]I[dD]$"
)
_NAMES_A_CLOCK = re.compile(
    r"(?i)(?:^|(?<!per)(?<!of)[\W_])(?:year|yr|month|week|day|date|time|timestamp|period|t)"
    r"(?:[\W_]?(?:no|num|number|index|id))?$"
)
# With fewer, a part of the rows would teach a model too little to go by.
_FEWEST_ROWS, _FEWEST_TIMES, _FEWEST_NAMED, _FEWEST_UNNAMED = 60, 3, 5, 10
# These keep the search to a small part of the fit's time.
_ROWS, _FEATURES, _COLUMNS, _FOLDS, _MOST_TRIED = 2000, 64, 100, 3, 2
# A subject gives itself away through another column if it explains this share of that.
_MARKED, _SETTLED = 0.5, 0.9
# Random folds flatter a model if its squared error is otherwise this many times as large, and this
# many standard errors larger.
_RATIO, _EVIDENCE = 1.1, 2


@dataclass(frozen=True, eq=False)
class Search:
    """The training rows of a table, encoded and as `values`."""

    inputs: Inputs
    rows: TensorRows
    values: Tensor
    likelihood: Likelihood

    def subjects(self) -> Subjects | None:
        """The column of subjects on which a quick forest does worst when they are new, if any."""
        tried = zip(range(_MOST_TRIED), self._like_subjects(), strict=False)
        ratios = {place: self._on_new_subjects(place) for _, place in tried}
        if (place := _worst(ratios)) is None:
            return None
        known, column = self.values[:, place].unique(), self._columns[place]
        pooled = column.unseen if isinstance(column, Category) else np.inf
        feature = int(features_of(self.inputs, place).nonzero()[0])
        low, high = map(float, self.rows.x[:, feature].aminmax())
        return Subjects(self._names[place], place, known[known < pooled], feature, low, high)

    def clock(self, name: str | None = None) -> Clock | None:
        """The column of that name. Or else any dates, or a number that is named like a time and
        on whose later values a quick forest does worse.
        """
        ordered = [p for p, c in enumerate(self._columns) if not isinstance(c, Category | Boolean)]
        if name is not None:
            chosen = [place for place in ordered if self._names[place] == name]
            return self._clock(chosen[0]) if chosen else None
        if len(self.rows) < _FEWEST_ROWS:
            return None
        dates = [p for p in ordered if isinstance(c := self._columns[p], Date) and not c.is_time]
        named = [place for place in ordered if _NAMES_A_CLOCK.search(self._names[place])]
        places = [p for p in dates or named if self._distinct(p) >= _FEWEST_TIMES]
        if dates and len(places) == 1:
            return self._clock(places[0])
        ratios = {place: self._on_later_rows(place) for place in places[: _MOST_TRIED + 1]}
        place = _worst(ratios)
        # Dates cost nothing where they do not matter, so those need no proof.
        place = places[0] if place is None and dates and places else place
        return None if place is None else self._clock(place)

    @property
    def _columns(self) -> list[Column | None]:
        """A `Table` has only numbers, and no record of each."""
        inputs = self.inputs
        return [*inputs.used] if isinstance(inputs, Frame) else [None] * inputs.shape[0]

    @property
    def _names(self) -> list[str]:
        return owners(self.inputs, self.inputs.shape[0])[0]

    def _distinct(self, place: int) -> int:
        return pd.Series(self.values[:, place].numpy()).nunique()

    def _clock(self, place: int) -> Clock | None:
        times = self.values[:, place]
        first, last = map(float, times[times.isfinite()].aminmax())
        return Clock(self._names[place], place, first, last) if last > first else None

    def _like_subjects(self) -> Iterator[int]:
        """Columns that repeat, and are named like a subject or show in other columns."""
        if len(self.rows) < _FEWEST_ROWS:
            return
        names, columns = self._names, self._columns
        places = sorted(range(len(columns)), key=lambda p: not _NAMES_A_SUBJECT.search(names[p]))
        places = places[:_COLUMNS]
        some = pd.DataFrame(self.values[:: 1 + len(self.values) // (5 * _ROWS), places].numpy())
        some = some.set_axis(places, axis=1).replace([np.inf, -np.inf], np.nan)
        unnamed, counts = [], some.nunique()
        for place in places:
            if (
                isinstance(columns[place], Date)
                or (some[place] % 1).any()
                or _is_lopsided(some[place])
            ):
                continue
            if _NAMES_A_SUBJECT.search(names[place]):
                if _FEWEST_NAMED <= counts[place] <= 0.9 * len(some):
                    yield place
            elif _FEWEST_UNNAMED <= counts[place] <= len(some) / 3:
                shares = _explained_by(some, place)
                is_category = isinstance(columns[place], Category)
                telling = (shares > _MARKED).any() if is_category else (shares > _SETTLED).sum() > 1
                if telling and not is_calendar(names[place]):
                    unnamed.append((shares.sum(), place))
        yield from (place for _, place in sorted(unnamed, reverse=True))

    def _on_new_subjects(self, place: int) -> float:
        group = torch.from_numpy(pd.factorize(self.values[:, place].numpy())[0])
        # A new level has no features. What that alone costs is measured for every category.
        hidden = features_of(self.inputs, place) & isinstance(self._columns[place], Category)
        always = hidden & (not _NAMES_A_SUBJECT.search(self._names[place]))
        return self._flattery(RowInfo(group=group), hidden.numpy(), always.numpy())

    def _on_later_rows(self, place: int) -> float:
        times, none = self.values[:, place], np.zeros(self.inputs.shape[0], bool)
        return self._flattery(RowInfo(time=times.nan_to_num(float(times.nanmedian()))), none, none)

    def _flattery(self, info: RowInfo, hidden: np.ndarray, always: np.ndarray) -> float:
        """How many times larger the squared error is with the rows split by `info` and the
        `hidden` features unknown, than at random without those that `always` are. 0 if unclear.
        """
        some = _sample(len(self.rows), info.group)
        rows, info = self.rows.take(some), info.take(some)
        x, y = rows.x.numpy(), self.likelihood.as_numbers(rows.y).double().numpy()
        y = y[:, (-y.var(0)).argsort(kind="stable")[:8]]
        with suppress(DubitoError):  # They may not split that way.
            honest = _squared_errors(x * ~hidden, y, info)
            tested = ~np.isnan(honest)
            random = _squared_errors(x * ~always, y, replace(rows.info, time=None))[tested]
            gaps = honest[tested] - random
            if gaps.mean() > _EVIDENCE * gaps.std() / np.sqrt(len(gaps)):
                return honest[tested].mean() / max(random.mean(), 1e-6 * y.var(0).sum(), 1e-300)
        return 0.0


def features_of(inputs: Inputs, column: int) -> Tensor:
    """Flags the encoded features of the column at that place."""
    return owners(inputs, inputs.shape[0])[1] == column


def _worst(ratios: dict[int, float]) -> int | None:
    return max((p for p in ratios if ratios[p] > _RATIO), key=ratios.__getitem__, default=None)


def _is_lopsided(column: pd.Series) -> bool:
    """Whether one value has most of the rows, as a code for "none" may and no subject would."""
    return bool(column.value_counts().max() > len(column) / 2)


def _explained_by(table: pd.DataFrame, place: int) -> pd.Series:
    """The adjusted share of each other column's variance that lies between this one's values."""
    others, groups = table.drop(columns=place).clip(-1e100, 1e100), table[place]
    within = ((others - others.groupby(groups).transform("mean")) ** 2).sum()
    spare = (others.count() - groups.nunique()).clip(lower=1)
    return (1 - within / spare / others.var().where(others.var() > 0)).fillna(0)


def _sample(rows: int, group: Tensor | None) -> Tensor:
    rng = np.random.default_rng(0)
    order = rng.permutation(rows)
    if group is not None and rows > _ROWS:
        # A sample of single rows would have few repeats left.
        codes = group.unique(return_inverse=True)[1].numpy()
        whole = order[rng.permutation(codes.max() + 1)[codes[order]].argsort(kind="stable")]
        order = whole if rows / (codes.max() + 1) < _ROWS / 50 else order
    return torch.from_numpy(np.sort(order[:_ROWS]))


def _squared_errors(x: np.ndarray, y: np.ndarray, info: RowInfo) -> np.ndarray:
    """Of a small forest, out of fold. NaN for a row that no fold holds out."""
    found, features = np.full(len(y), np.nan), min(max(x.shape[1] // 2, 1), _FEATURES)
    forest = sklearn.ensemble.ExtraTreesRegressor(
        12, min_samples_leaf=2, max_features=features, random_state=0
    )
    for kept, held in folds_of(info, torch.zeros(len(y), dtype=torch.int64), _FOLDS, 0).pairs():
        with taking_turns():
            predicted = forest.fit(x[kept], y[kept].squeeze()).predict(x[held])
        found[held] = ((predicted.reshape(len(held), -1) - y[held]) ** 2).sum(1)
    return found
