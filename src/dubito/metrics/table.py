"""The one scorer. A distribution lists its scores by these names."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dubito.likelihoods.prediction import Prediction, distribution_of
from dubito.metrics.calibration import coverage, ece, interval_width
from dubito.metrics.detection import aupr, aurc, auroc, fpr95
from dubito.metrics.scores import accuracy, brier, crps, disagreement, nll, oracle_accuracy, rmse


def _member_accuracy(p: Prediction, y: Any) -> Any:
    return np.mean([accuracy(p.member(index), y) for index in range(p.members)])


def _gaussian_nll(p: Prediction, y: Any) -> float:
    """Of one normal with the mixture's moments, as papers report it."""
    return nll(Prediction.from_gaussians(p.point, p.total), y)


_SCORES: dict[str, Callable[[Any, Any], Any]] = {
    **{f.__name__: f for f in (accuracy, nll, ece, brier, aurc, oracle_accuracy)},
    **{f.__name__: f for f in (rmse, crps, coverage)},
    "member_accuracy": _member_accuracy,
    "gaussian_nll": _gaussian_nll,
    "confidence": lambda p, y: p.confidence.mean(),
    "disagreement": lambda p, y: disagreement(p),
    "width": lambda p, y: interval_width(p),
    "aleatoric": lambda p, y: p.aleatoric.mean(),
    "epistemic": lambda p, y: p.epistemic.mean(),
}


def score(p: Prediction, y: Any, names: Iterable[str]) -> dict[str, float]:
    """Those scores."""
    return {name: float(_SCORES[name](p, y)) for name in names}


def every_score(p: Prediction, y: Any, known: Prediction) -> dict[str, float]:
    """All that apply. Unknown inputs have no `y`, and are set against the `known`."""
    listed = distribution_of(p)
    if y is None:
        found = {f.__name__: f(known, p) for f in (auroc, aupr, fpr95)}
    else:
        found = score(p, y, listed.main_scores + listed.more_scores)
    return found | score(p, y, [*listed.unlabelled_scores, "aleatoric", "epistemic"])
