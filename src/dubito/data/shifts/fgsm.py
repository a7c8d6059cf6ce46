"""The fast gradient sign method (Goodfellow, Shlens and Szegedy 2015)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dubito.data.shifts.base import Shift
from dubito.errors import DubitoError, check_number


@dataclass(frozen=True)
class FGSM(Shift):
    """Moves every input by a share of its range, whichever way raises the scored model's loss.

    The range is 0 to 1 for pixels, or more if the images go beyond it, and for a table each
    column's own over the test rows. Inputs stay within it.

    Parameters
    ----------
    levels : list of float or None
        The shares of the range to score, from 0 to 1. None is 0.01, 0.02, 0.05, 0.1, 0.2 and 0.3.
    """

    name = "fgsm"
    unit = "input ranges"

    def check_level(self, level: Any) -> None:
        check_number("A level of fgsm", level, 0, 1, "[]")

    def usual_levels(self, shape: tuple[int, ...]) -> Sequence[float]:
        return 0.01, 0.02, 0.05, 0.1, 0.2, 0.3

    def transform(self, images: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        raise DubitoError("fgsm needs a model and the targets. Give it to dubito.evaluate.")

    def along(self, signs: np.ndarray, x: np.ndarray, level: float) -> np.ndarray:
        """Floats moved in the direction of a loss gradient's signs."""
        low, high = (x.min(0), x.max(0)) if x.ndim == 2 else (min(x.min(), 0), max(x.max(), 1))
        return np.clip(x + signs * (level * (high - low)), low, high).astype(x.dtype)
