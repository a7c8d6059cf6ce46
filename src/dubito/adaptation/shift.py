"""Whether deployed rows differ from held-out ones, and which of those they resemble."""

import numpy as np
import scipy

from dubito.calibration.counting import effective_count
from dubito.lazy import sklearn

_ALPHA, _DRAWS, _RIDGE = 0.01, 499, 0.05
# Weights are flattened until they leave this many rows, or else half of those that there are.
_FEWEST_EFFECTIVE = 100


def has_shifted(
    held_out: np.ndarray,
    weights: np.ndarray,
    classes: np.ndarray,
    deployed: np.ndarray,
    groups: np.ndarray | None = None,
) -> bool:
    """Whether no mixture of the classes' rows has the deployed rows' means and variances.

    It is a test at about 1%, against normal draws with the covariance that chance would give. The
    held-out rows of a group vary together, and the deployed rows are taken as independent.
    """
    both = np.concatenate([held_out, deployed])
    both = _standardised(np.hstack([both, np.abs(_standardised(both))]))
    # Whitened over both sets, so that neither is favoured where the rows are few.
    values, vectors = np.linalg.eigh(both.T @ both / len(both))
    whitened = both @ vectors / np.sqrt(values.clip(0) + _RIDGE)
    # A class of one row has no spread to measure, so all such are taken as one class.
    classes = np.where(np.bincount(classes)[classes] > 1, classes, -1)
    _, classes, counts = np.unique(classes, return_inverse=True, return_counts=True)
    within = weights / np.bincount(classes, weights)[classes]
    groups = np.arange(len(held_out)) if groups is None else groups
    rng = np.random.default_rng(0)
    in_new, in_known = rng.normal(size=(2, _DRAWS, len(held_out)))

    def p_value(points: np.ndarray) -> float:
        known, new = np.split(points, [len(held_out)])
        means = np.zeros((len(counts), known.shape[1]))
        np.add.at(means, classes, within[:, None] * known)
        shares, gap = _nearest_mixture(means, new.mean(0))
        own = shares[classes] * within
        draws = in_new * np.sqrt(own / len(new)) + in_known[:, groups] * own
        draws *= np.sqrt(counts / np.maximum(counts - 1, 1))[classes]
        by_chance = shares @ means + draws @ (known - means[classes])
        reached = sum(_nearest_mixture(means, each)[1] >= gap for each in by_chance)
        return (reached + 1) / (_DRAWS + 1)

    # With few rows, whitening shrinks even a huge shift to the size of chance.
    return bool(p_value(whitened) <= _ALPHA or p_value(both) <= _ALPHA / 5)


def likelihood_ratios(
    held_out: np.ndarray, weights: np.ndarray, deployed: np.ndarray
) -> tuple[np.ndarray, float]:
    """The log of how much likelier each held-out row is in deployment, up to a constant.

    They are the log odds of a logistic regression that tells the two sets apart. With them comes
    the share of deployed rows whose odds are beyond those of 99% of the held-out ones.
    """
    both = _standardised(np.concatenate([held_out, deployed]))
    both, is_deployed = np.hstack([both, both**2 / 4]), np.arange(len(both)) >= len(held_out)
    counts = np.append(weights / weights.mean(), np.ones(len(deployed)))
    fold = np.arange(len(both)) % 4

    def log_odds(strength: float, rows: np.ndarray) -> np.ndarray:
        model = sklearn.linear_model.LogisticRegression(C=strength, solver="newton-cholesky")
        return model.fit(both[rows], is_deployed[rows], counts[rows]).decision_function(both)

    def out_of_fold(strength: float) -> np.ndarray:
        return np.choose(fold, [log_odds(strength, fold != each) for each in range(4)])

    tried = {strength: out_of_fold(strength) for strength in (0.003, 0.02, 0.15, 1.0)}
    signs = np.where(is_deployed, -1, 1)
    best = min(tried, key=lambda strength: counts @ np.logaddexp(0, signs * tried[strength]))
    known, new = np.split(tried[best], [len(held_out)])
    beyond = float((new > np.quantile(known, 0.99)).mean())
    return log_odds(best, fold >= 0)[: len(held_out)], beyond


def reweighted(weights: np.ndarray, log_ratios: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The weights times the ratios to some power, which is 1 unless too few rows would count."""
    fewest = min(_FEWEST_EFFECTIVE, effective_count(weights, groups) / 2)
    for power in np.linspace(1, 0, 41):
        found = weights * scipy.special.softmax(power * log_ratios)
        if effective_count(found, groups) >= fewest:
            break
    return found / found.mean()


def _nearest_mixture(means: np.ndarray, point: np.ndarray) -> tuple[np.ndarray, float]:
    """The shares in which the means come nearest to the point, and how near."""
    # The last row makes the shares sum to one.
    matrix = np.vstack([means.T, np.full(len(means), 100.0)])
    return scipy.optimize.nnls(matrix, np.append(point, 100.0))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / np.maximum(values.std(0), 1e-3)
