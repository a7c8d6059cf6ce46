"""Columns that give the target away, which are rarely known when a prediction is needed."""

import numpy as np
import pandas as pd

from dubito.data.tables.columns import Category, Column, Number
from dubito.data.tables.frame import Frame
from dubito.errors import listed
from dubito.lazy import sklearn
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian

_ROWS, _FEWEST_ROWS = 2000, 30
# The most that may be left unexplained: of the errors, of the variance, and by a formula.
_ERRORS, _VARIANCE, _ROUNDING = 0.02, 0.003, 1e-6


class LeakWarning(UserWarning):
    """Some columns give the target almost exactly."""

    columns: tuple[str, ...] = ()


def find_leaks(frame: Frame, table: pd.DataFrame, y: np.ndarray, task: str) -> list[LeakWarning]:
    """Single columns that settle `y`, or else a sum or product of columns that equals it."""
    if y.ndim == 2:
        found = (leak for each in y.T for leak in find_leaks(frame, table, each, task))
        return list({str(leak): leak for leak in found}.values())
    rows = np.random.default_rng(0).permutation(len(y))[:_ROWS]
    if len(y) < _FEWEST_ROWS or len(pd.unique(y[rows])) == 1:
        return []
    return _FINDERS[task](frame, frame.read(table.iloc[rows]), y[rows])


def _ranked(column: Column, values: pd.DataFrame) -> np.ndarray:
    """A number for each cell: its category, or else its rank, with 0 if it is missing."""
    cells = values[column.name]
    if isinstance(column, Category):
        return pd.factorize(cells)[0]
    return cells.rank().fillna(0).to_numpy(float)


def _of_classes(frame: Frame, values: pd.DataFrame, y: np.ndarray) -> list[LeakWarning]:
    labels = pd.factorize(y)[0]
    alone = [column for column in frame.used if _sorts(_ranked(column, values), labels)]
    return [_warning([column.name], "alone gives") for column in alone]


def _of_numbers(frame: Frame, values: pd.DataFrame, y: np.ndarray) -> list[LeakWarning]:
    target = y.astype(float)
    if alone := [
        c for c in frame.used if _tracks(_ranked(c, values), target, isinstance(c, Category))
    ]:
        return [_warning([column.name], "alone gives") for column in alone]
    numbers = values[[column.name for column in frame.used if isinstance(column, Number)]]
    if terms := _terms(numbers, target):
        return [_warning(terms, "add up, with weights, to")]
    if (target > 0).all() and (terms := _terms(np.log(numbers.where(numbers > 0)), np.log(target))):
        return [_warning(terms, "multiply to")]
    return []


_FINDERS = {Categorical.task: _of_classes, Gaussian.task: _of_numbers}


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
    tree = sklearn.tree.DecisionTreeClassifier(random_state=0)
    errors = (
        sklearn.model_selection.cross_val_predict(
            tree, x[:, None], labels, cv=sklearn.model_selection.KFold(5)
        )
        != labels
    ).sum()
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
