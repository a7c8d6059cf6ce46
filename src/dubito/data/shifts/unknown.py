"""Unknown classes: the shift to inputs that have no right answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dubito.arrays import to_column
from dubito.errors import DubitoError, listed


def hold_out_classes(X: Any, y: Any, classes: Sequence[Any]) -> tuple[Any, np.ndarray, Any]:
    """Split into (X, y) without these classes, and the inputs of these classes to use as `ood`.

    Parameters
    ----------
    X : ndarray, Tensor or DataFrame
        The inputs.
    y : array_like
        A class for each row.
    classes : list
        The classes to hold out. Each must occur in y.

    Returns
    -------
    X_known : as X
        The inputs of the other classes.
    y_known : ndarray
        Their classes.
    X_unknown : as X
        The inputs of these classes.
    """
    labels = to_column(y)
    if len(labels) != len(X):
        raise DubitoError(f"X has {len(X)} rows but y has {len(labels)}. Give one target a row.")
    present = set(labels.tolist())
    if absent := [label for label in classes if label not in present]:
        raise DubitoError(
            f"y has no class {listed(absent)}. Choose from: {listed(sorted(present, key=str), 12)}."
        )
    unknown = np.isin(labels, classes)
    return X[~unknown], labels[~unknown], X[unknown]
