"""Which held-out rows the deployed ones resemble, going by the cells that those are kept in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.core.privacy import cells_of, means_in
from dubito.storage.records import Record
from dubito.uncertainty.calibration.counting import effective_count
from dubito.use.adapt.moments import root_of

# Weights are flattened until they leave this many rows, or else half of those that there are.
_FEWEST_EFFECTIVE = 100
_PENALTIES, _FOLDS, _UNDERSMOOTHING = (3.0, 0.6, 0.12, 0.025), 4, 4


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutCells(Record, kind="held-out-cells", holds_rows=False):
    """The means, over a few near rows each, of their standardised features and their squares."""

    centre: Tensor
    scale: Tensor
    means: Tensor
    within: Tensor
    """A root of the covariance around those means."""

    @classmethod
    def of(cls, points: np.ndarray, losses: np.ndarray) -> tuple[HeldOutCells, Tensor]:
        """And each row's cell.

        A cell's rows get one weight, so it matters most that their `losses` are alike, and their
        first feature, which is the doubt.
        """
        centre, scale = points.mean(0), np.maximum(points.std(0), 1e-3)
        z, ranks = (points - centre) / scale, scipy.stats.rankdata(losses) / (len(losses) + 1)
        foremost = np.column_stack([z[:, 0], scipy.special.ndtri(ranks)]) * np.sqrt(z.shape[1] / 4)
        cells = cells_of(torch.from_numpy(np.hstack([z, foremost])))
        means = means_in(cells, values := torch.from_numpy(_with_squares(z)))
        within = root_of((values - means[cells]).numpy() / np.sqrt(len(z)))
        return cls(torch.tensor(centre), torch.tensor(scale), means.float(), within), cells

    def likelihood_ratios(
        self, weights: np.ndarray, deployed: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The log of how much likelier each cell is in deployment, up to a constant.

        `weights` count the cells' rows. With the ratios comes the share of deployed rows whose own
        are beyond those of 99% of the held-out ones.
        """
        if (cells := len(self.means)) < 2:
            return np.zeros(cells), 0.0
        z = (deployed - self.centre.numpy()) / self.scale.numpy()
        # In the spread of both sets, so that the penalty treats all features alike.
        spreads = np.sqrt((1 + z.var(0)) / 2 + z.mean(0) ** 2 / 4)
        units = np.append(spreads, spreads**2)
        known, new = self.means.numpy() / units, _with_squares(z) / units
        folds = min(_FOLDS, cells)
        known_fold, new_fold = np.arange(cells) % folds, np.arange(len(new)) % folds

        def out_of_fold(penalty: float) -> tuple[float, np.ndarray, np.ndarray]:
            """The loss, and the ratios of the cells and of the deployed rows."""
            loss, of_known, of_new = 0.0, np.empty(cells), np.empty(len(new))
            for fold in range(folds):
                a, b = known_fold == fold, new_fold == fold
                slopes = _tilt(known[~a], weights[~a], new[~b].mean(0), penalty)
                of_known[a], of_new[b] = known[a] @ slopes, new[b] @ slopes
                loss += scipy.special.logsumexp(of_known[a], b=weights[a]) - of_new[b].mean()
            return loss, of_known, of_new

        tried = {penalty: out_of_fold(penalty) for penalty in _PENALTIES}
        best = min(tried, key=lambda penalty: tried[penalty][0])
        slopes, (_, of_known, of_new) = _tilt(known, weights, new.mean(0), best), tried[best]
        # Single rows spread further than their cells do.
        spread = np.linalg.norm(self.within.numpy() @ (slopes / units))
        rows = of_known[:, None] + spread * scipy.special.ndtri((np.arange(100) + 0.5) / 100)
        # The penalty that predicts best leaves part of the shift unmatched, which costs coverage.
        slopes = _tilt(known, weights, new.mean(0), best / _UNDERSMOOTHING)
        return known @ slopes, float((of_new > np.quantile(rows, 0.99)).mean())


def _tilt(known: np.ndarray, weights: np.ndarray, wanted: np.ndarray, penalty: float) -> np.ndarray:
    """The slopes of the log weights that bring the known means near the `wanted` ones.

    This is entropy balancing (Hainmueller 2012). It needs only means, which cells keep exactly.
    """

    def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        logs = known @ slopes + np.log(weights)
        value = scipy.special.logsumexp(logs) - wanted @ slopes + penalty / 2 * slopes @ slopes
        return value, scipy.special.softmax(logs) @ known - wanted + penalty * slopes

    return scipy.optimize.minimize(loss, np.zeros(len(wanted)), method="L-BFGS-B", jac=True).x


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
