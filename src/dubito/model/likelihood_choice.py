"""Which likelihood `auto` takes for a number, and why.

The targets' range rules most out. A quick forest then tells noise from what the inputs explain: a
skewed target may well have normal errors.
"""

from collections.abc import Callable

import numpy as np
import scipy

from dubito.errors import counted
from dubito.lazy import sklearn
from dubito.process import ignoring_warnings, taking_turns

PILOT_ROWS = 3000
_FEWEST_ROWS, _FEWEST_VALUES = 50, 4
# A value that this share of the rows have, and at least so many, is a lump.
_LUMP, _FEWEST_IN_A_LUMP = 0.05, 5
# Beyond this median, whole numbers are amounts that happen to be rounded.
_LARGEST_COUNT = 1000
# An amount's standard deviation is at least this share of its mean.
_LEAST_SPREAD = 0.5
# In nats a row: how much better than the normal another must do in the quick check.
_MARGIN = 0.02
# Wild targets are explained if a forest gives them this chance, and this many times their share.
_LEAST_CHANCE, _LEAST_LIFT, _STRONG_TREND = 0.15, 3, 0.5


def choose_likelihood(
    y: np.ndarray,
    sample: Callable[[], tuple[np.ndarray, np.ndarray]] | None,
    as_checkpointed: bool = False,
) -> tuple[str, str]:
    """Its name and the reason. `sample` gives some encoded inputs with their targets, if it can.

    `as_checkpointed` makes the choice that a checkpoint of format 1 may rest on.
    """
    if y.dtype.kind in "fiu" and _are_rare_counts(y) and not as_checkpointed:
        return "count", "the targets are whole numbers from 0 up, each rarer than the last"
    if y.dtype.kind not in "fiu" or len(y) < _FEWEST_ROWS or len(np.unique(y)) < _FEWEST_VALUES:
        return "gaussian", "there are too few rows or values to tell another"
    y = y.astype(float)
    low, high, median = y.min(), y.max(), np.median(y)
    if low < 0:
        return "gaussian", "the target can be negative"
    # A small count's highest value may be common too, but each value is rarer than the last.
    thins_out = low == 0 and (np.diff(np.unique(y[y > 0], return_counts=True)[1]) < 0).all()
    if _is_lump(y == high) and not thins_out:
        low = low if low == 1 or _is_lump(y == low) else 0
        why = f"{np.mean(y == high):.0%} of the targets are at the highest value"
        return f"bounded({float(low)!r}, {float(high)!r})", why
    for top in (1, 100) if as_checkpointed else ():
        if high <= top and np.mean(y > 0.9 * top) >= _LUMP:
            return f"bounded(0, {top})", f"the targets come near {top} and never pass it"
    whole = not (y % 1).any() and median <= _LARGEST_COUNT
    wide = y.std() >= _LEAST_SPREAD * y.mean()
    if sample and (whole or wide):
        means, targets = _pilot(*sample())
        normal = scipy.stats.norm.logpdf(targets, means, np.std(targets - means) + 1e-12).mean()
        # Near 0 a normal gives impossible values, so there a tie is enough.
        margin = -_MARGIN if np.quantile(y, 0.05) <= 10 else _MARGIN
        if whole and _as_counts(means, targets) > normal + margin:
            return "count", "the targets are whole numbers from 0 up, which vary as counts do"
        if wide and not whole and _is_lump(y == 0):
            zeros = counted(int((y == 0).sum()), "row")
            return "positive", f"the target is never negative, and exactly 0 in {zeros}"
        if wide and _as_amounts(means, targets) > normal + _MARGIN:
            return "positive", "the target is never negative, and its errors grow with its size"
    return "gaussian", "nothing in the target speaks against it"


def _are_rare_counts(y: np.ndarray) -> bool:
    """Whether they take too few values for the quick check, but only those that counts would."""
    values, counts = np.unique(y, return_counts=True)
    few = 1 < len(values) < _FEWEST_VALUES and values[0] == 0 and values[-1] < _FEWEST_VALUES
    return bool(few and not (values % 1).any() and (np.diff(counts) < 0).all())


def are_explained(x: np.ndarray, y: np.ndarray, wild: np.ndarray) -> np.ndarray:
    """Flags those of the `wild` targets that the encoded inputs `x` account for."""
    forest = sklearn.ensemble.ExtraTreesRegressor(
        50, max_features=min(x.shape[1], 64), bootstrap=True, oob_score=True, random_state=0
    )
    with taking_turns(), ignoring_warnings():
        chances = forest.fit(x, wild).oob_prediction_
        trends = np.nan_to_num(np.corrcoef(y[~wild], x[~wild], rowvar=False)[0, 1:])
    # Either such rows can be told from the rest, or each carries a strong trend further.
    if chances[wild].mean() > max(_LEAST_CHANCE, _LEAST_LIFT * wild.mean()):
        return wild
    strong = np.abs(trends) > _STRONG_TREND
    along = x[:, strong] * np.sign(trends[strong])
    above, below = (along > along[~wild].max(0)).any(1), (along < along[~wild].min(0)).any(1)
    return wild & np.where(y > np.median(y), above, below)


def _is_lump(flags: np.ndarray) -> bool:
    return flags.sum() >= max(_LUMP * len(flags), _FEWEST_IN_A_LUMP)


def _pilot(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Out-of-bag means, none quite 0, and their targets."""
    features = min(max(2 * x.shape[1] // 3, 1), 64)
    forest = sklearn.ensemble.ExtraTreesRegressor(
        30,
        min_samples_leaf=3,
        max_features=features,
        bootstrap=True,
        oob_score=True,
        random_state=0,
    )
    with taking_turns(), ignoring_warnings():  # A row may be in every bag.
        means = forest.fit(x, y).oob_prediction_
    return means.clip(max(0.02 * y.mean(), 1e-300)), y.astype(float)


def _as_counts(means: np.ndarray, y: np.ndarray) -> float:
    """The mean log probability under the best negative binomial."""
    sizes = np.logspace(-1, 5, 25)[:, None]
    return scipy.stats.nbinom.logpmf(y, sizes, sizes / (sizes + means)).mean(1).max()


def _as_amounts(means: np.ndarray, y: np.ndarray) -> float:
    """The mean log density of the targets above 0, under the best log-normal."""
    logs = np.log(y[y > 0])
    errors = logs - np.log(means[y > 0])
    return (scipy.stats.norm.logpdf(errors, errors.mean(), errors.std() + 1e-12) - logs).mean()
