"""What each mistake costs, and the action that costs least."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dubito.arrays import to_floats
from dubito.errors import DubitoError, check_number, listed


def cost_matrix(costs: Any, classes: np.ndarray) -> np.ndarray:
    """(true, decided), from what `decide` takes. A mistake that is not named costs 1."""
    count, matrix = len(classes), 1 - np.eye(len(classes))
    if isinstance(costs, pd.DataFrame) and not _is_unlabelled(costs, classes):
        if costs.shape != (count, count) or not (costs.index.is_unique and costs.columns.is_unique):
            raise _misfit(costs.shape, classes)
        places = ([_place(label, classes) for label in axis] for axis in costs.axes)
        matrix[np.ix_(*places)] = to_floats(costs.to_numpy(), "costs")
    elif isinstance(costs, Mapping):
        # A pair is the more particular, so it comes last.
        for key in sorted(costs, key=lambda key: isinstance(key, tuple)):
            check_number(f"The cost for {key!r}", cost := costs[key], -np.inf)
            if isinstance(key, tuple) and len(key) == 2:
                matrix[_place(key[0], classes), _place(key[1], classes)] = cost
            else:
                true = _place(key, classes)
                matrix[true, np.arange(count) != true] = cost
    elif costs is not None:
        matrix = to_floats(costs, "costs")
    if matrix.shape != (count, count):
        raise _misfit(matrix.shape, classes)
    if not np.isfinite(matrix).all():
        raise DubitoError("Every cost must be a finite number. Give a gain as a negative cost.")
    return matrix


def costs_of_a_miss(costs: Any) -> tuple[float, float]:
    """For a number: what each unit costs by which a decision is under the truth, and over it."""
    costs = {} if costs is None else costs
    if not isinstance(costs, Mapping) or not costs.keys() <= {"under", "over"}:
        raise DubitoError(
            "This model predicts a number, so the costs are those of each unit by which a decision "
            "is under the truth, and over it. Give them as {'under': 4, 'over': 1}, or on the "
            "command line as --cost under=4 --cost over=1."
        )
    for name, cost in costs.items():
        check_number(f"The cost for {name!r}", cost, ends="()")
    return float(costs.get("under", 1)), float(costs.get("over", 1))


def cheapest(probs: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the place of the decision with the least expected cost, and that cost."""
    expected = probs @ matrix
    return expected.argmin(1), expected.min(1)


def _is_unlabelled(costs: pd.DataFrame, classes: np.ndarray) -> bool:
    """Whether its axes are only the positions that pandas gives by default."""
    by_default = all(isinstance(axis, pd.RangeIndex) for axis in costs.axes)
    return by_default and set(costs.index) != set(classes.tolist())


def _place(label: Any, classes: np.ndarray) -> int:
    for place, known in enumerate(classes.tolist()):
        if known == label:
            return place
    raise DubitoError(
        f"The costs name {listed([label])}, but the classes are {listed(classes)}. Use those."
    )


def _misfit(shape: tuple[int, ...], classes: np.ndarray) -> DubitoError:
    return DubitoError(
        f"The costs have shape {shape}, but there are {len(classes)} classes: {listed(classes)}. "
        "Give one row for each true class and one column for each decision, in that order."
    )
