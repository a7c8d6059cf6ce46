"""Noticing that rows come in groups, or in time order, where the user did not say so."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from dubito.core.rows import RowInfo, TensorRows
from dubito.core.splits import folds_of
from dubito.data.frames import select
from dubito.data.tables.choosing import IDENTIFIER
from dubito.data.tables.columns import Category, Date, Number
from dubito.data.tables.frame import Frame
from dubito.errors import DubitoError
from dubito.lazy import sklearn
from dubito.likelihoods.base import Likelihood
from dubito.process import taking_turns

_NAMES_A_SUBJECT = re.compile(
    r"(?i:(?:^|[\W_])(?:subject|subj|patient|person|participant|individual|user|customer|client|"
    r"student|speaker|household|animal|device|group|id)(?:$|[\W_]|id|no|nr|num))|[a-z]I[dD]$"
)
_NAMES_A_CLOCK = re.compile(
    r"(?i)(?:^|[\W_])(?:year|yr|week|day|time|timestamp|period|t)(?:$|[\W_])"
)
_FEWEST_ROWS, _ROWS, _FEATURES, _COLUMNS, _FOLDS = 60, 2000, 64, 100, 3
_FEWEST_GROUPS, _FEWEST_UNNAMED, _MOST_TRIED = 5, 10, 2
# Folds flatter a model if its squared error is otherwise this many times as large, and this many
# standard errors larger.
_RATIO, _EVIDENCE = 1.5, 3


class DependenceWarning(UserWarning):
    """Random folds flatter the model."""


def find_dependence(
    frame: Frame, table: pd.DataFrame, rows: TensorRows, likelihood: Likelihood
) -> list[DependenceWarning]:
    """At most one column of groups, and one of times, by which a quick forest does much worse."""
    if len(rows) < _FEWEST_ROWS or rows.info.time is not None:
        return []
    found = []
    groups = _subjects(frame, table) if rows.info.group is None else iter(())
    for what, candidates in (("group", groups), ("time", _clocks(frame, table))):
        for _, (name, values) in zip(range(_MOST_TRIED), candidates, strict=False):
            info = replace(rows.info, **{what: torch.tensor(values)})
            # Other folds' targets reach a subject's rows through its level's mean.
            own = _features_of(frame, name) if what == "group" else slice(0)
            if ratio := _flattery(rows, info, own, likelihood):
                found.append(DependenceWarning(_WORDS[what].format(name=name, ratio=ratio**0.5)))
                break
    return found


_WORDS = {
    "group": "Rows with the same {name!r} look like repeats of one subject. In a quick check, the "
    "error on new subjects was {ratio:.1f} times that on random rows, so the scores and intervals "
    "will flatter the model on new ones. If it is meant for those, give --group {name!r}, or in "
    "Python groups={name!r}.",
    "time": "The rows change with {name!r}. In a quick check, the error on later rows was "
    "{ratio:.1f} times that on random rows, so the scores and intervals will flatter the model on "
    "the future. If it is meant for that, give --time {name!r}, or in Python time={name!r}.",
}


def _subjects(frame: Frame, table: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    """Columns that repeat, and are named like a subject or settle other columns, as age and sex."""
    names = [name for name, why in frame.aside.items() if why == IDENTIFIER]
    names += [
        column.name
        for column in frame.used
        if isinstance(column, Category) or (isinstance(column, Number) and not column.high % 1)
    ]
    names = sorted(names, key=lambda name: not _NAMES_A_SUBJECT.search(name))[:_COLUMNS]
    others = tuple(column.name for column in frame.used[:_COLUMNS])
    some = select(
        table.iloc[:: 1 + len(table) // (5 * _ROWS)], (*dict.fromkeys([*names, *others]),)
    )
    codes = pd.DataFrame({name: pd.factorize(column)[0] for name, column in some.items()})
    counts, unnamed = codes.nunique(), []
    for name in names:
        if _NAMES_A_SUBJECT.search(name):
            if _FEWEST_GROUPS <= counts[name] <= 0.9 * len(some):
                yield name, _groups(table, name)
        elif _FEWEST_UNNAMED <= counts[name] <= len(some) / 3:
            settled = (codes == codes.groupby(codes[name].to_numpy()).transform("first")).all()
            if (count := (settled & (counts > 1)).sum() - 1) >= 2:
                unnamed.append((count, name))
    for _, name in sorted(unnamed, reverse=True):
        yield name, _groups(table, name)


def _features_of(frame: Frame, name: str) -> slice:
    starts = frame.starts().items()
    return next((slice(s, s + c.width) for c, s in starts if c.name == name), slice(0))


def _groups(table: pd.DataFrame, name: str) -> np.ndarray:
    return pd.factorize(select(table, (name,))[name])[0]


def _clocks(frame: Frame, table: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    """Dates, and numbers that are named like a time and by which the rows are sorted."""
    columns = [column for column in frame.used if isinstance(column, Date)]
    numbers = [c for c in frame.used if isinstance(c, Number) and _NAMES_A_CLOCK.search(c.name)]
    for column in (*columns, *numbers):
        times = column.as_numbers(frame.values_of(column, table))
        steps = np.diff(times)
        in_order = (steps >= 0).all() or (steps <= 0).all()
        if np.isfinite(times).all() and (in_order or isinstance(column, Date)):
            yield column.name, times


def _flattery(
    rows: TensorRows, info: RowInfo, hidden: slice, likelihood: Likelihood
) -> float | None:
    """How many times larger the squared error is when the rows are split by `info`, and the
    `hidden` features are unknown, if it is much larger.
    """
    rng = np.random.default_rng(0)
    order = rng.permutation(len(rows))
    if info.group is not None and len(rows) > _ROWS:
        # A sample of single rows would have few repeats left.
        codes = info.group.unique(return_inverse=True)[1].numpy()
        whole = order[rng.permutation(codes.max() + 1)[codes[order]].argsort(kind="stable")]
        order = whole if len(rows) / (codes.max() + 1) < _ROWS / 50 else order
    some = torch.from_numpy(np.sort(order[:_ROWS]))
    rows, info = rows.take(some), info.take(some)
    x, y = rows.x.numpy(), likelihood.as_numbers(rows.y).double().numpy()
    y = y[:, (-y.var(0)).argsort(kind="stable")[:8]]

    def errors(x: np.ndarray, by: RowInfo) -> np.ndarray:
        found, features = np.full(len(y), np.nan), min(max(x.shape[1] // 2, 1), _FEATURES)
        forest = sklearn.ensemble.ExtraTreesRegressor(
            12, min_samples_leaf=2, max_features=features, random_state=0
        )
        for kept, held in folds_of(by, torch.zeros(len(y), dtype=torch.int64), _FOLDS, 0).pairs():
            with taking_turns():
                predicted = forest.fit(x[kept], y[kept].squeeze()).predict(x[held])
            found[held] = ((predicted.reshape(len(held), -1) - y[held]) ** 2).sum(1)
        return found

    blind = x.copy()
    blind[:, hidden] = 0
    try:
        honest = errors(blind, info)
    except DubitoError:  # They cannot be split that way.
        return None
    tested = ~np.isnan(honest)
    honest, random = honest[tested], errors(x, rows.info)[tested]
    gaps = honest - random
    clear = gaps.mean() > _EVIDENCE * gaps.std() / np.sqrt(len(gaps))
    ratio = honest.mean() / max(random.mean(), 1e-6 * y.var(0).sum(), 1e-300)
    return float(ratio) if clear and ratio > _RATIO else None
