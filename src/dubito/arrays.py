"""Reading what users pass for arrays and targets."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.errors import DubitoError, listed

_SIDES: tuple[Any, Any] = ("left", "right")


def to_numpy(values: Any, name: str) -> np.ndarray:
    """An array from a list, array, tensor or pandas object, without a copy where possible."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if str(values.dtype) == "torch.bfloat16" else values
        return values.numpy()
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [to_numpy(value, name) for value in values]
    if np.ma.is_masked(values):
        raise DubitoError(f"{name} has masked values. Fill them in, or drop those rows.")
    try:
        array = np.asarray(values)
    except ValueError as error:
        cure = "Pad or trim them to one shape"
        if name == "y":
            cure = "Give each row a 0 or a 1 for every label, as MultiLabelBinarizer does"
        raise DubitoError(f"The rows of {name} differ in length. {cure}.") from error
    # A column may hold a list in each cell.
    nested = array.ndim == 1 and array.size and isinstance(array[0], list | np.ndarray | Tensor)
    return to_numpy(array.tolist(), name) if nested else array


def to_floats(values: Any, name: str, unit: str | None = None) -> np.ndarray:
    """A float64 array, or an error that says what in `values` is not a real number.

    Times become counts of their own unit, or of the one that `time_unit` gave for others.
    """
    array = to_numpy(values, name)
    if unit and array.dtype.kind == np.dtype(unit).kind:
        origin, next_step = np.array([0, 1], unit)
        return (array - origin) / (next_step - origin)
    if array.dtype.kind == "c":
        raise DubitoError(f"Complex data not supported: make {name} real.")
    if array.dtype.kind in "OmM":
        numbers = array if array.dtype == object else array.astype(np.float64)
        array = np.where(pd.isna(array), np.nan, numbers)
    try:
        return array.astype(np.float64, copy=False)
    except ValueError as error:
        raise DubitoError(f"{name} must hold numbers ({error}). Convert it first.") from error


def time_unit(array: np.ndarray) -> str | None:
    """The type of an array of dates or durations."""
    return array.dtype.str if array.dtype.kind in "mM" else None


def check_finite(array: np.ndarray, name: str, start: int = 0, columns: Any = None) -> None:
    """Refuse NaN and infinity, naming the first; `start` is the row that `array` begins at."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return
    place = tuple(np.argwhere(~np.isfinite(array))[0])
    where = f"row {start + place[0]}"
    if array.ndim == 2:
        where += f", column {listed([place[1] if columns is None else columns[place[1]]])}"
    what = "NaN" if np.isnan(array[place]) else "infinity"
    raise DubitoError(f"{name} contains {what} ({where}). Fill in such values or drop those rows.")


def to_column(y: Any, warning: type[Warning] | None = None) -> np.ndarray:
    """Targets as (rows,). A single column is flattened, with a `warning` if one is given."""
    array = to_numpy(y, "y")
    if isinstance(y, list | tuple) and array.dtype.kind == "U":
        # NumPy would turn [1, "a"] into text, and a missing value into "nan".
        mixed = np.array(y, dtype=object)
        array = array if all(isinstance(label, str) for label in mixed.flat) else mixed
    if array.ndim == 2 and array.shape[1] == 1:
        if warning:
            message = "A column-vector y was passed when a 1d array was expected; it is flattened."
            warnings.warn(message, warning, stacklevel=4)
        array = array[:, 0]
    if array.ndim != 1:
        cure = "For one-hot labels pass y.argmax(1). Several targets need a model of several."
        cure = cure if array.ndim < 3 else "Masks need a model that was fitted to masks."
        raise DubitoError(
            f"y should be a 1d array with one target a row; got shape {array.shape}. {cure}"
        )
    return array


def class_places(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The position of each label among `classes`, or -1."""
    indices = pd.Index(classes, dtype=object).get_indexer(pd.Index(y, dtype=object))
    if (indices < 0).any() and "b" in (classes.dtype.kind, y.dtype.kind):
        # pandas keeps True apart from 1.
        places = {label: place for place, label in enumerate(classes.tolist())}
        indices = np.array([places.get(label, -1) for label in y.tolist()])
    return indices


def class_indices(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The same, for labels that must all be among them."""
    indices = class_places(classes, y)
    if (indices < 0).any():
        raise DubitoError(
            f"y holds {listed(pd.unique(y[indices < 0]))}, but the classes are {listed(classes)}. "
            "Use the same labels, or leave those rows out."
        )
    return indices.astype(np.int64, copy=False)


def to_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the array's memory, or on a copy where torch cannot share that."""
    even = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    return torch.from_numpy(array if array.flags.writeable and even else array.copy())


def as_doubles(array: Any) -> Tensor:
    """The same in float64."""
    return to_tensor(np.asarray(array, np.float64))


def doubles(values: Any) -> Tensor:
    """Some constants as a float64 tensor."""
    return torch.tensor(values, dtype=torch.float64)


def to_targets(y: Any, warning: type[Warning] | None = None) -> np.ndarray:
    """As `to_column`, or (rows, targets) for several."""
    array = to_numpy(y, "y")
    return array if array.ndim == 2 and array.shape[1] > 1 else to_column(y, warning)


def each_row_of(y: Any) -> Sequence[np.ndarray]:
    """Dense targets, as an array of one or two axes for each row."""
    if isinstance(y, TargetsOnDemand):
        return y
    if isinstance(y, str) or not hasattr(y, "__len__"):
        raise DubitoError(f"y must hold a mask or a list of tags for each row; got {y!r:.60}.")
    return [_of_one_row(each) for each in (to_numpy(y, "y") if hasattr(y, "detach") else y)]


def _of_one_row(targets: Any) -> np.ndarray:
    array = to_numpy(targets, "a mask")
    if array.dtype.kind == "U":  # NumPy would have turned a None or a -100 among tags into text.
        array = np.array(targets, object)
    if array.ndim == 3 and 1 in (array.shape[0], array.shape[2]):
        array = array[0] if array.shape[0] == 1 else array[:, :, 0]
    if array.ndim not in (1, 2):
        raise DubitoError(
            f"A row's targets have shape {array.shape}. Give a list of tags, or a mask of (height, "
            "width) with one class or number for each pixel. For one-hot masks, take the argmax "
            "over the classes."
        )
    return array


class TargetsOnDemand(Sequence[np.ndarray]):
    """Dense targets that are read a row at a time, as from files."""


def to_weights(values: Any, rows: int | None, name: str = "sample_weight") -> np.ndarray:
    """A `sample_weight` in float64, checked.

    Whole numbers count rows. Any others are scaled, so that those above 0 average 1.
    """
    weights = to_floats(values, name)
    weights = np.full(rows, weights) if weights.ndim == 0 and rows else weights
    if weights.ndim != 1 or rows not in (None, len(weights)):
        raise DubitoError(
            f"{name} has shape {weights.shape}, for {rows} rows. Give one weight a row."
        )
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        row = valid.argmin()
        raise DubitoError(
            f"{name} is {weights[row]} in row {row}, counting from 0. Weights must be "
            "finite and not negative; 0 leaves a row out."
        )
    if not weights.any():
        raise DubitoError(f"Every {name} is zero. Give some rows a weight above zero.")
    return weights / weights[weights > 0].mean() if (weights % 1).any() else weights.copy()


def moments(values: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, float]:
    """The mean and the variance."""
    mean = np.average(values, weights=weight)
    return float(mean), float(np.average((values - mean) ** 2, weights=weight))


def median_of(values: np.ndarray, weight: np.ndarray | None = None) -> float:
    """As if each value were repeated by its weight."""
    if weight is None:
        return float(np.median(values))
    order = values.argsort()
    sums = weight[order].cumsum()
    return float(values[order[[sums.searchsorted(sums[-1] / 2, side) for side in _SIDES]]].mean())


def finite_numbers(y: np.ndarray) -> np.ndarray:
    """Targets in float64, or an error."""
    numbers = to_floats(y, "y")
    check_finite(numbers, "y")
    return numbers
