"""Which held-out rows the deployed ones resemble, going by the cells that those are kept in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.adaptation.moments import root_of
from dubito.calibration.counting import effective_count
from dubito.core.privacy import cells_of, means_in
from dubito.lazy import sklearn
from dubito.storage.records import Record

# Weights are flattened until they leave this many rows, or else half of those that there are.
_FEWEST_EFFECTIVE = 100
_STRENGTHS, _FOLDS = (0.003, 0.02, 0.15, 1.0), 4


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutCells(Record, kind="held-out-cells", holds_rows=False):
    """The means, over a few near rows each, of their standardised features and their squares."""

    centre: Tensor
    scale: Tensor
    means: Tensor
    within: Tensor
    """A root of the covariance around those means."""

    @classmethod
    def of(cls, points: np.ndarray) -> tuple[HeldOutCells, Tensor]:
        """And each row's cell. The first feature, which is the doubt, counts for more."""
        centre, scale = points.mean(0), np.maximum(points.std(0), 1e-3)
        z = (points - centre) / scale
        cells = cells_of(torch.from_numpy(np.hstack([z, z[:, :1] * np.sqrt(z.shape[1] // 4)])))
        means = means_in(cells, values := torch.from_numpy(_with_squares(z)))
        within = root_of((values - means[cells]).numpy() / np.sqrt(len(z)))
        return cls(torch.tensor(centre), torch.tensor(scale), means.float(), within), cells

    def likelihood_ratios(
        self, weights: np.ndarray, deployed: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The log of how much likelier each cell is in deployment, up to a constant.

        `weights` count the cells' rows. The ratios are the log odds of a logistic regression that
        tells the two sets apart. With them comes the share of deployed rows whose odds are beyond
        those of 99% of the held-out ones.
        """
        if (cells := len(self.means)) < 2:
            return np.zeros(cells), 0.0
        z = (deployed - self.centre.numpy()) / self.scale.numpy()
        # In the spread of both sets, so that the penalty treats all features alike.
        spreads = np.sqrt((1 + z.var(0)) / 2 + z.mean(0) ** 2 / 4)
        units = np.append(spreads, spreads**2)
        both = np.vstack([self.means.numpy(), _with_squares(z)]) / units
        is_deployed, fold = np.arange(len(both)) >= cells, np.arange(len(both)) % min(_FOLDS, cells)
        counts = np.append(weights, np.ones(len(deployed)))

        def regression(strength: float, rows: np.ndarray) -> Any:
            model = sklearn.linear_model.LogisticRegression(C=strength, solver="newton-cholesky")
            return model.fit(both[rows], is_deployed[rows], counts[rows])

        def out_of_fold(strength: float) -> np.ndarray:
            each = [
                regression(strength, fold != k).decision_function(both)
                for k in range(fold.max() + 1)
            ]
            return np.choose(fold, each)

        tried, signs = (
            {each: out_of_fold(each) for each in _STRENGTHS},
            np.where(is_deployed, -1, 1),
        )
        best = min(tried, key=lambda strength: counts @ np.logaddexp(0, signs * tried[strength]))
        model, (known, new) = regression(best, fold >= 0), np.split(tried[best], [cells])
        # Single rows spread further than their cells do.
        spread = np.linalg.norm(self.within.numpy() @ (model.coef_[0] / units))
        rows = known[:, None] + spread * scipy.special.ndtri((np.arange(100) + 0.5) / 100)
        return model.decision_function(both[:cells]), float((new > np.quantile(rows, 0.99)).mean())


def reweighted(weights: np.ndarray, log_ratios: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The weights times the ratios to some power, which is 1 unless too few rows would count."""
    fewest = min(_FEWEST_EFFECTIVE, effective_count(weights, groups) / 2)
    for power in np.linspace(1, 0, 41):
        found = weights * scipy.special.softmax(power * log_ratios)
        if effective_count(found, groups) >= fewest:
            break
    return found / found.mean()


def _with_squares(z: np.ndarray) -> np.ndarray:
    return np.hstack([z, z**2 / 4])
