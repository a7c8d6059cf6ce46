"""The one scorer. A distribution lists its scores by these names."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dubito.uncertainty.calibration.conformal import Calibration
from dubito.uncertainty.metrics.calibration import coverage, ece, interval_width
from dubito.uncertainty.metrics.checks import mean
from dubito.uncertainty.metrics.dense import mean_iou
from dubito.uncertainty.metrics.detection import aupr, aurc, auroc, fpr95
from dubito.uncertainty.metrics.scores import (
    accuracy,
    brier,
    crps,
    disagreement,
    nll,
    oracle_accuracy,
    rmse,
)
from dubito.uncertainty.prediction import Prediction, distribution_of, prediction_of
from dubito.uncertainty.scored import Scored

# A plain mixture's CRPS takes time in the square of its members.
_MOST_FOR_CRPS = 200


def _member_accuracy(p: Prediction, y: Any, sample_weight: Any) -> Any:
    members = map(p.member, range(p.members))
    return np.mean([accuracy(each, y, sample_weight=sample_weight) for each in members])


def _gaussian_nll(p: Prediction, y: Any, sample_weight: Any) -> float:
    """Of one normal with the mixture's moments, as papers report it."""
    return nll(Prediction.from_gaussians(p.point, p.total), y, sample_weight=sample_weight)


def _mean_of(name: str) -> Callable[..., float]:
    return lambda p, y, sample_weight: mean(getattr(p, name), sample_weight)


_SCORES: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (accuracy, nll, ece, brier, aurc, oracle_accuracy)},
    **{f.__name__: f for f in (rmse, crps, coverage)},
    **{name: _mean_of(name) for name in ("confidence", "aleatoric", "epistemic")},
    "member_accuracy": _member_accuracy,
    "gaussian_nll": _gaussian_nll,
    "disagreement": lambda p, y, **weights: disagreement(p, **weights),
    "width": lambda p, y, **weights: interval_width(p, **weights),
}


def score(p: Prediction, y: Any, names: Iterable[str], weight: Any = None) -> dict[str, float]:
    """Those scores."""
    return {name: float(_SCORES[name](p, y, sample_weight=weight)) for name in names}


def held_out_scores(scored: Scored, calibration: Calibration) -> dict[str, float]:
    """The main scores, and the size of the 90% regions. These rows set the thresholds, so their
    coverage would say nothing.
    """
    predicted = scored.distribution.calibrated_by(calibration)
    quick = predicted.members <= _MOST_FOR_CRPS or bool(calibration.quantiles)
    names = [name for name in predicted.main_scores if name != "crps" or quick]
    _, (name, sizes) = predicted.coverage(calibration.threshold(0.9), scored.targets).items()
    size = float(np.average(sizes.numpy(), weights=scored.weight))
    found = score(prediction_of(predicted), scored.y, names, scored.weight)
    if scored.origin is not None and len(predicted.grid or ()) == 2 and "accuracy" in found:
        found["miou"] = mean_iou(scored)
    return found | {name: size}


def every_score(p: Prediction, y: Any, known: Prediction, weight: Any = None) -> dict[str, float]:
    """All that apply. Unknown inputs have no `y`, and are set against the `known`."""
    listed = distribution_of(p)
    if y is None:
        found = {f.__name__: f(known, p) for f in (auroc, aupr, fpr95)}
    else:
        found = score(p, y, listed.main_scores + listed.more_scores, weight)
    return found | unlabelled_scores(p, weight)


def unlabelled_scores(p: Prediction, weight: Any = None) -> dict[str, float]:
    """Those that need no targets."""
    return score(p, None, [*distribution_of(p).unlabelled_scores, "aleatoric", "epistemic"], weight)
