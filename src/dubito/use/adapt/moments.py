"""Whether deployed rows differ from held-out ones, of which only each class's moments are kept."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.core.repeats import distinct
from dubito.storage.records import FEWEST_ROWS, Record

_ALPHA, _DRAWS, _RIDGE = 0.01, 499, 0.05


@dataclass(frozen=True, eq=False, repr=False)
class ClassMoments(Record, kind="class-moments", holds_rows=False):
    """Of the held-out rows' features and their distances from the `centre`, side by side."""

    centre: Tensor
    means: Tensor
    """(classes, features). Classes of too few rows are taken as one."""
    shares: Tensor
    axes: tuple[Tensor, ...]
    """For each class, a root of its covariance."""
    errors: Tensor
    """(classes,): each mean's standard error, in standard deviations, but for large groups."""
    of_groups: Tensor
    """A root of the covariance that large groups add to the overall mean."""
    rows: int

    @classmethod
    def of(
        cls,
        points: np.ndarray,
        weights: np.ndarray,
        classes: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> ClassMoments:
        """The rows of a group vary together."""
        groups = np.arange(len(points)) if groups is None else groups
        is_first = np.isin(np.arange(len(points)), distinct(torch.from_numpy(points))[0])
        classes, centre = _with_enough_rows(classes, is_first), points.mean(0)
        values, totals = _expanded(points, centre), np.bincount(classes, weights)
        within, counts = weights / totals[classes], np.bincount(classes)
        means = np.zeros((len(counts), values.shape[1]))
        np.add.at(means, classes, within[:, None] * values)
        gaps = (values - means[classes]) * np.sqrt(counts / np.maximum(counts - 1, 1))[
            classes, None
        ]
        axes = (
            root_of((np.sqrt(within)[:, None] * gaps)[classes == c]) for c in range(len(counts))
        )
        # A small group's own direction would tell of its rows, so those count as wholly alike.
        large = (np.bincount(groups, is_first) >= FEWEST_ROWS)[groups]
        small = scipy.sparse.coo_array((within * ~large, (classes, groups))).tocsr()
        sums = scipy.sparse.coo_array((weights * large, (groups, np.arange(len(groups))))) @ gaps
        return cls(
            torch.tensor(centre),
            torch.tensor(means),
            torch.tensor(totals / totals.sum()),
            tuple(axes),
            torch.tensor(np.sqrt(small.power(2).sum(1))),
            root_of(sums[sums.any(1)] / totals.sum()),
            len(points),
        )

    def differ_from(self, deployed: np.ndarray, by_class: bool) -> bool:
        """Whether the deployed rows have other means or spreads: than the held-out rows, or
        `by_class`, than any mixture of their classes.

        It is a test at about 1%, against normal draws with the covariance that chance would give.
        The deployed rows are taken as independent.
        """
        new, means = _expanded(deployed, self.centre.numpy()), self.means.numpy()
        axes, usual = [each.double().numpy() for each in self.axes], self.shares.numpy()
        # Whitened over both sets, so that neither is favoured where the rows are few.
        weights = np.append(self.rows * usual, np.ones(len(new))) / (self.rows + len(new))
        both = np.vstack([means, new])
        roots = [np.sqrt(weights)[:, None] * (both - weights @ both)]
        roots += [np.sqrt(weight) * own for weight, own in zip(weights, axes, strict=False)]
        root = np.vstack(roots)
        scale = np.diag(1 / np.maximum(np.linalg.norm(root, axis=0), 1e-3))
        values, vectors = np.linalg.eigh(scale @ root.T @ root @ scale)
        whitening = scale @ vectors / np.sqrt(values.clip(0) + _RIDGE)
        rng, middle = np.random.default_rng(0), usual @ means

        def draws(root: np.ndarray) -> np.ndarray:
            return rng.normal(size=(_DRAWS, len(root))) @ root

        def p_value(turn: np.ndarray) -> float:
            # From the middle, so that the shares' sum is held to one at any offset.
            mixed = (means - middle if by_class else 0 * means[:1]) @ turn
            shares, gap = _nearest_mixture(mixed, (new.mean(0) - middle) @ turn)
            shares = shares if by_class else usual
            sizes = np.sqrt(shares / len(new) + (shares * self.errors.numpy()) ** 2)
            noise = [size * own for size, own in zip(sizes, axes, strict=True)]
            # Both sets' shares of the classes vary by chance too.
            between = np.sqrt(shares * (1 / len(new) + 1 / self.rows))[:, None]
            noise += [between * (means - shares @ means), self.of_groups.double().numpy()]
            by_chance = (shares @ means - middle + draws(np.vstack(noise))) @ turn
            reached = sum(_nearest_mixture(mixed, each)[1] >= gap for each in by_chance)
            return (reached + 1) / (_DRAWS + 1)

        # With few rows, whitening shrinks even a huge shift to the size of chance.
        return bool(p_value(whitening) <= _ALPHA or p_value(scale) <= _ALPHA / 5)


def root_of(values: np.ndarray) -> Tensor:
    """A matrix with the same Gram matrix as these rows, in half precision. Its own rows are their
    principal axes.
    """
    if not len(values):
        return torch.tensor(values).half()
    _, sizes, axes = np.linalg.svd(values, full_matrices=False)
    return torch.tensor(sizes[:, None] * axes).clamp(-6e4, 6e4).half()


def _expanded(points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.hstack([points, np.abs(points - centre)])


def _with_enough_rows(classes: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Numbered from 0. The rare ones are joined, and if they are still few, to the next rarest."""
    counts = np.bincount(classes, counted)
    order = counts.argsort(kind="stable")
    rare = order[: int((counts < FEWEST_ROWS).sum())]
    if np.isin(classes, rare).any() and counts[rare].sum() < FEWEST_ROWS:
        rare = order[: len(rare) + 1]
    return np.unique(np.where(np.isin(classes, rare), -1, classes), return_inverse=True)[1]


def _nearest_mixture(means: np.ndarray, point: np.ndarray) -> tuple[np.ndarray, float]:
    """The shares in which the means come nearest to the point, and how near."""
    # The last row makes the shares sum to one.
    matrix = np.vstack([means.T, np.full(len(means), 100.0)])
    return scipy.optimize.nnls(matrix, np.append(point, 100.0))
