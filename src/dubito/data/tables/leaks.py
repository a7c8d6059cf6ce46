"""Columns that give the target away, which are rarely known when a prediction is needed."""

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from dubito.data.tables.columns import Category, Number
from dubito.data.tables.frame import Frame
from dubito.errors import listed

_ROWS, _FEWEST_ROWS = 2000, 30
# The most that may be left unexplained: of the errors, of the variance, and by a formula.
_ERRORS, _VARIANCE, _ROUNDING = 0.02, 0.003, 1e-6


class LeakWarning(UserWarning):
    """Some columns give the target almost exactly."""

    columns: tuple[str, ...] = ()


def find_leaks(
    frame: Frame, table: pd.DataFrame, y: np.ndarray, classes: bool
) -> list[LeakWarning]:
    """Single columns that settle `y`, or else a sum or product of columns that equals it."""
    if len(y) < _FEWEST_ROWS:
        return []
    rows = np.random.default_rng(0).permutation(len(y))[:_ROWS]
    values = frame.read(table.iloc[rows])
    target = pd.factorize(y[rows])[0] if classes else y[rows].astype(float)
    if np.ptp(target) == 0:
        return []
    alone = []
    for column in frame.used:
        cells, unordered = values[column.name], isinstance(column, Category)
        x = pd.factorize(cells)[0] if unordered else cells.rank().fillna(0).to_numpy(float)
        if _sorts(x, target) if classes else _tracks(x, target, unordered):
            alone.append(column.name)
    if alone or classes:
        return [_warning([name], "alone gives") for name in alone]
    numbers = values[[column.name for column in frame.used if isinstance(column, Number)]]
    if terms := _terms(numbers, target):
        return [_warning(terms, "add up, with weights, to")]
    if (target > 0).all() and (terms := _terms(np.log(numbers.where(numbers > 0)), np.log(target))):
        return [_warning(terms, "multiply to")]
    return []


def _warning(columns: list[str], how: str) -> LeakWarning:
    one = len(columns) == 1
    warning = LeakWarning(
        f"Likely leak: {listed(columns)} {how} the target almost exactly. Leave "
        f"{'it' if one else 'them'} out unless {'it is' if one else 'they are'} known beforehand."
    )
    warning.columns = tuple(columns)
    return warning


def _sorts(x: np.ndarray, labels: np.ndarray) -> bool:
    """Whether this column classifies unseen rows with almost none of the majority's errors."""
    counts = np.bincount(labels)
    trivial = len(labels) - counts.max()
    # A quick bound: along a column that sorts the classes, the label seldom changes.
    changes = np.count_nonzero(np.diff(labels[x.argsort(kind="stable")]))
    if trivial < 10 or changes > len(counts) + trivial / 2 or len(counts) > len(labels) / 2:
        return False
    tree = DecisionTreeClassifier(random_state=0)
    errors = (cross_val_predict(tree, x[:, None], labels, cv=KFold(5)) != labels).sum()
    return errors <= _ERRORS * trivial


def _tracks(x: np.ndarray, y: np.ndarray, unordered: bool) -> bool:
    if unordered:
        spare = len(y) - len(np.unique(x))
        left = y - pd.Series(y).groupby(x).transform("mean").to_numpy()
        return spare >= len(y) / 2 and (left @ left) / spare <= _VARIANCE * y.var()
    known = x > 0
    if known.sum() < _FEWEST_ROWS or not (np.ptp(x[known]) and np.ptp(y[known])):
        return False
    return 1 - np.corrcoef(x[known], pd.Series(y[known]).rank())[0, 1] ** 2 <= _VARIANCE


def _terms(numbers: pd.DataFrame, y: np.ndarray) -> list[str]:
    """The columns in a linear formula for `y` that is exact but for rounding."""
    finite = np.isfinite(numbers.where(numbers.abs() < 1e100))
    numbers = numbers.loc[:, finite.mean() > 0.9]
    whole = finite[numbers.columns].all(axis=1).to_numpy()
    x, y = numbers.to_numpy()[whole], y[whole]
    if not x.size or len(y) < 2 * x.shape[1] + _FEWEST_ROWS or not np.ptp(y):
        return []
    x, y = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1), (y - y.mean()) / y.std()
    weights = np.linalg.lstsq(x, y, rcond=None)[0]
    if np.mean((x @ weights - y) ** 2) > _ROUNDING:
        return []
    return numbers.columns[abs(weights) > 1e-3].tolist()
