"""Single rows that lie far from the training rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.core.repeats import distinct
from dubito.errors import DubitoError
from dubito.lazy import sklearn
from dubito.process import ignoring_warnings, one_blas_thread
from dubito.storage.records import FEWEST_ROWS, OPTIONAL, Record

FALSE_ALARMS = 0.01

Pairs = Sequence[tuple[np.ndarray, np.ndarray]]
"""For each fold, the positions that it keeps and those that it holds out."""

_AXES, _CENTRES, _FOLDS = 128, 32, 5
# Added to each variance, so that a direction with almost none does not decide alone.
_RIDGE = 0.1
_ENOUGH_TO_HALVE = 2000


def limit_at(scores: Tensor, rate: float) -> float:
    """What a new row exceeds at most at this rate, or else the largest of these sorted scores."""
    rank = min(math.ceil(round((len(scores) + 1) * (1 - rate), 9)), len(scores))
    # With some slack, rounding cannot flag a row that ties with the limit.
    return float(scores[max(rank, 1) - 1]) * (1 + 1e-6) + 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class OutlierDetector(Record, kind="familiar", holds_rows=False):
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
    scores: Tensor | None = field(default=None, metadata=OPTIONAL)
    """Their distances, in rising order. Older files have only the limit."""

    @classmethod
    @one_blas_thread()
    def of(cls, x: np.ndarray, folds: Pairs = ()) -> OutlierDetector:
        """Learn from rows in random order. Each row that sets the limit is new to its measure."""
        if not folds and len(x) >= _ENOUGH_TO_HALVE:
            measure = cls._measure(x[::2])
            distances = measure.distances(torch.from_numpy(x[1::2]))
        else:
            measure, fold = cls._measure(x), np.arange(len(x)) % _FOLDS
            folds = folds or [(fold != k, fold == k) for k in range(_FOLDS)]
            parts = [cls._measure(x[k]).distances(torch.from_numpy(x[h])) for k, h in folds]
            distances = torch.cat(parts)
        scores = distances.sort().values
        limit = limit_at(scores, FALSE_ALARMS)
        return replace(measure, limit=limit, rows=len(distances), scores=scores.float())

    def limit_at(self, rate: float) -> float:
        """The distance that this share of ordinary rows exceed."""
        if rate == FALSE_ALARMS:
            return self.limit
        if self.scores is None:
            raise DubitoError(
                f"This model was saved with a limit for rate={FALSE_ALARMS} alone. Fit it again."
            )
        return limit_at(self.scores, rate)

    def distances(self, x: Tensor) -> Tensor:
        z, centres = self._whiten(x), self.centres
        return (z * z).sum(1) + ((centres * centres).sum(1) - 2 * z @ centres.T).amin(1)

    @classmethod
    def _measure(cls, x: np.ndarray) -> OutlierDetector:
        mean = x.mean(0)
        count = min(_AXES, *x.shape)
        _, singular, axes = sklearn.utils.extmath.randomized_svd(
            x - mean, count, n_iter=2, random_state=0
        )
        variances = singular**2 / len(x)
        rest = max(x.var(0).sum() - variances.sum(), 0) / max(x.shape[1] - count, 1)
        spreads = np.sqrt(np.append(variances, rest) + _RIDGE)
        no_centres = torch.zeros(0)
        measure = cls(
            torch.tensor(mean), torch.tensor(axes.copy()), torch.tensor(spreads), no_centres
        )
        z = measure._whiten(torch.from_numpy(x)).numpy()
        with ignoring_warnings():  # An empty cluster does no harm.
            centres, homes = scipy.cluster.vq.kmeans2(
                z, z[: min(max(len(x) // 50, 1), _CENTRES)], 5, minit="matrix"
            )
        # A stray row would be a cluster of its own.
        first = distinct(torch.from_numpy(z))[0].numpy()
        large = np.bincount(homes[first], minlength=len(centres)) >= FEWEST_ROWS
        return replace(measure, centres=torch.tensor(centres[large] if large.any() else 0 * z[:1]))

    def _whiten(self, x: Tensor) -> Tensor:
        x, axes, spreads = x - self.mean, self.axes, self.spreads
        return x / spreads[-1] + (x @ axes.T) * (1 / spreads[:-1] - 1 / spreads[-1]) @ axes
