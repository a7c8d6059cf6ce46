"""Targets that give each class a probability.

Networks train on the probabilities. Splitting, calibration and scores need one class a row, and get
one that is drawn from them: its likeliest class would make the model surer than its labels are.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dubito.core.seeds import derive
from dubito.errors import DubitoError, listed

# As for probabilities that were rounded for a file.
_SLACK = 0.011


class SoftLabels(NamedTuple):
    classes: np.ndarray
    probs: np.ndarray
    """(rows, classes)."""

    def drawn(self) -> np.ndarray:
        """(rows,): a class for each row, the same each time."""
        draws = np.random.default_rng(derive(0, "soft labels")).random((len(self.probs), 1))
        return self.classes[(self.probs.cumsum(1)[:, :-1] <= draws).sum(1)]


def soft_labels(y: np.ndarray, given: Any, known: np.ndarray | None = None) -> SoftLabels | None:
    """A classifier's targets `y`, read from what was `given`, if they are soft labels.

    `known` are the classes of a model that has one target, for which one-hot rows count too.
    """
    if y.ndim != 2 or y.shape[1] < 2:
        return None
    # A frame of pandas' nullable floats comes as objects.
    if y.dtype.kind not in "fiub" and pd.api.types.infer_dtype(y.ravel(), False) != "floating":
        return None
    probs = y.astype(np.float64)
    if known is None and not (np.nan_to_num(probs) % 1).any():
        return None  # Several yes/no labels.
    sums = probs.sum(1)
    if not (valid := (probs >= 0).all(1) & (abs(sums - 1) <= _SLACK)).all():
        row = valid.argmin()
        raise DubitoError(
            f"y is read as each class's probability, but row {row}, counting from 0, is "
            f"{listed(probs[row].tolist())}. Soft labels are not negative and sum to 1; to "
            "predict several numbers, use Regressor."
        )
    names = np.asarray(given.columns) if hasattr(given, "columns") else None
    if known is None:
        known = np.arange(y.shape[1]) if names is None else pd.unique(names)
    if len(known) != y.shape[1] or (names is not None and set(names) != set(known)):
        raise DubitoError(
            f"y needs one column of probabilities for each of the classes {listed(known)}. "
            "Give those columns, or one class a row."
        )
    order = slice(None) if names is None else [list(names).index(name) for name in known]
    return SoftLabels(known, (probs / sums[:, None])[:, order])
