"""A dense model's scores on one version of the test data, for `evaluate` and for studies."""

from typing import Any

import numpy as np

from dubito.data.shifts.corruption import Corruption
from dubito.errors import DubitoError
from dubito.evaluation.comparison.details import curves
from dubito.shifts import Shift
from dubito.uncertainty.dense_prediction import DensePrediction, likelihood_of, maps_of, sample_of
from dubito.uncertainty.metrics.dense import auroc_for_mistakes, mean_iou
from dubito.uncertainty.metrics.detection import aupr, auroc, fpr95
from dubito.uncertainty.metrics.table import every_score, unlabelled_scores
from dubito.uncertainty.scored import Scored

_MOVE_PIXELS = ("elastic_transform", "zoom_blur")


def check_stays_in_place(shift: Shift) -> None:
    if not isinstance(shift, Corruption) or shift.kind in _MOVE_PIXELS:
        raise DubitoError(
            f"{shift.label} cannot be scored with masks. Name corruptions that leave each pixel in "
            "its place, such as fog or gaussian_noise."
        )


def dense_scores(scored: Scored, of_images: bool) -> dict[str, float]:
    """Of a sample of positions."""
    p = scored.prediction
    found = every_score(p, scored.y, p, scored.weight)
    if "accuracy" in found:
        found |= {"miou": mean_iou(scored)} if of_images else {}
        found["auroc_wrong"] = auroc_for_mistakes(scored)
    return found


def dense_cell(p: Any, y: Any, known: Any, weight: np.ndarray | None) -> dict[str, Any]:
    """Unknown inputs have no `y`, and their rows' mean doubt is set against the `known` ones'."""
    assert isinstance(p, DensePrediction)
    likelihood, no_examples = likelihood_of(p), dict[str, Any](inputs=[], answers=[])
    if y is not None:
        scored = sample_of(p, y, weight)
        detail = curves(scored.prediction, scored.y, False, scored.weight)
        return {
            "scores": dense_scores(scored, likelihood.of_images),
            "detail": no_examples | detail,
        }
    # One class for every position makes the sample an even one.
    any_target = likelihood.labels[0] if len(likelihood.labels) else np.pi
    some = sample_of(p, [np.full(own.size, any_target) for own in maps_of(p)]).prediction
    scores = {f.__name__: f(known, p) for f in (auroc, aupr, fpr95)} | unlabelled_scores(some)
    return {"scores": scores, "detail": no_examples | curves(some, None, False, None)}
