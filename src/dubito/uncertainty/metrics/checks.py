"""Making sure that a metric got the kind of prediction that it scores."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from dubito.arrays import to_weights
from dubito.errors import DubitoError
from dubito.uncertainty.dense_prediction import DensePrediction, sample_of
from dubito.uncertainty.likelihoods.several_mixtures import target_columns
from dubito.uncertainty.prediction import (
    ClassPrediction,
    Prediction,
    RegressionPrediction,
    SeveralPredictions,
    distribution_of,
    prediction_of,
)

P = TypeVar("P", bound=Prediction)
Metric = TypeVar("Metric", bound=Callable[..., Any])

_WORDS: dict[type, tuple[str, str]] = {
    ClassPrediction: ("classes", "rmse or crps"),
    RegressionPrediction: ("numbers", "ece"),
}


def expect(p: Any, kind: type[P]) -> P:
    """`p`, if it is of that kind and has rows."""
    if not isinstance(p, Prediction):
        raise DubitoError(
            f"A metric takes a Prediction, not a {type(p).__name__}. Say what the numbers are "
            "with Prediction.from_probs, from_logits or from_gaussians."
        )
    if isinstance(p, DensePrediction) and kind is not Prediction:
        distribution_of(p)  # It says what to use instead.
    if isinstance(p, SeveralPredictions) and kind is not Prediction:
        raise DubitoError(
            "This metric scores one target, and the prediction has several. Use nll, accuracy, "
            "brier, ece, rmse, crps, coverage or interval_width, which average over them."
        )
    if not isinstance(p, kind):
        task, other = _WORDS[kind]
        raise DubitoError(f"This metric scores predicted {task}. Use nll, or {other}.")
    if not len(p):
        raise DubitoError("The prediction has no rows to score. Select at least one.")
    return p


def weights_of(sample_weight: Any, rows: int) -> np.ndarray:
    """Checked, and 1 for each row if there are none."""
    return np.ones(rows) if sample_weight is None else to_weights(sample_weight, rows)


def mean(values: np.ndarray, sample_weight: Any) -> float:
    """Over the rows. One with no weight counts for nothing, even if its value is infinite."""
    if sample_weight is None:
        return float(values.mean())
    weights = weights_of(sample_weight, len(values))
    return float(np.average(values[weights > 0], 0, weights[weights > 0]).mean())


def over_positions(metric: Metric) -> Metric:
    """Makes a metric of a prediction and its targets take each pixel or word for a row."""

    @wraps(metric)
    def flattened(p: Any, y: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(p, DensePrediction):
            return metric(p, y, *args, **options)
        scored = sample_of(p, y, weights_of(options.get("sample_weight"), len(p)))
        options["sample_weight"] = scored.weight
        return metric(scored.prediction, scored.y, *args, **options)

    return cast(Metric, flattened)


def for_each_target(metric: Metric) -> Metric:
    """The same, and makes it average over several targets."""

    @over_positions
    @wraps(metric)
    def averaged(p: Any, y: Any, *args: Any, **options: Any) -> float:
        if not isinstance(p, SeveralPredictions):
            return metric(p, y, *args, **options)
        whole: Any = distribution_of(p)
        pairs = zip(whole.marginals, target_columns(y, whole.names).T, strict=True)
        return float(np.mean([metric(prediction_of(d), own, *args, **options) for d, own in pairs]))

    return cast(Metric, averaged)
