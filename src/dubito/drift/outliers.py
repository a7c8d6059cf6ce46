"""Single rows that lie far from the training rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from dubito.process import ignoring_warnings
from dubito.storage.records import Record

FALSE_ALARMS = 0.01

_AXES, _CENTRES, _FOLDS = 128, 32, 5
# Added to each variance, so that a direction with almost none does not decide alone.
_RIDGE = 0.1
_ENOUGH_TO_HALVE = 2000


@dataclass(frozen=True, eq=False, repr=False)
class OutlierDetector(Record, kind="familiar"):
    """The Mahalanobis distance to the nearest of a few cluster centres, and a limit on it."""

    mean: Tensor
    axes: Tensor
    """(axes, features): the main directions in which the rows vary."""
    spreads: Tensor
    """The standard deviation along each, and last that in every other direction."""
    centres: Tensor
    limit: float = math.inf
    rows: int = 0
    """How many rows the limit was set on."""

    @classmethod
    def of(cls, x: np.ndarray) -> OutlierDetector:
        """Learn from rows in random order. Each row that sets the limit is new to its measure."""
        if len(x) >= _ENOUGH_TO_HALVE:
            measure = cls._measure(x[::2])
            distances = measure.distances(x[1::2])
        else:
            measure, fold = cls._measure(x), np.arange(len(x)) % _FOLDS
            parts = [cls._measure(x[fold != k]).distances(x[fold == k]) for k in range(_FOLDS)]
            distances = np.concatenate(parts)
        rank = min(math.ceil((len(distances) + 1) * (1 - FALSE_ALARMS)), len(distances))
        # With some slack, rounding cannot flag a row that ties with the limit.
        limit = float(np.sort(distances)[rank - 1]) * (1 + 1e-6) + 1e-6
        return replace(measure, limit=limit, rows=len(distances))

    @property
    def false_alarms(self) -> float:
        """The share of rows like the training rows that it flags."""
        return max(FALSE_ALARMS, 1 / (self.rows + 1))

    def flags(self, x: np.ndarray) -> np.ndarray:
        return self.distances(x) > self.limit

    def distances(self, x: np.ndarray) -> np.ndarray:
        z, centres = self._whiten(x), self.centres.numpy()
        return (z * z).sum(1) + ((centres * centres).sum(1) - 2 * z @ centres.T).min(1)

    @classmethod
    def _measure(cls, x: np.ndarray) -> OutlierDetector:
        mean = x.mean(0)
        count = min(_AXES, *x.shape)
        _, singular, axes = randomized_svd(x - mean, count, n_iter=2, random_state=0)
        variances = singular**2 / len(x)
        rest = max(x.var(0).sum() - variances.sum(), 0) / max(x.shape[1] - count, 1)
        spreads = np.sqrt(np.append(variances, rest) + _RIDGE)
        no_centres = torch.zeros(0)
        measure = cls(
            torch.tensor(mean), torch.tensor(axes.copy()), torch.tensor(spreads), no_centres
        )
        z = measure._whiten(x)
        with ignoring_warnings():  # An empty cluster does no harm.
            centres, _ = kmeans2(z, z[: min(max(len(x) // 50, 1), _CENTRES)], 5, minit="matrix")
        return replace(measure, centres=torch.tensor(centres))

    def _whiten(self, x: np.ndarray) -> np.ndarray:
        x, axes, spreads = x - self.mean.numpy(), self.axes.numpy(), self.spreads.numpy()
        return x / spreads[-1] + (x @ axes.T) * (1 / spreads[:-1] - 1 / spreads[-1]) @ axes
