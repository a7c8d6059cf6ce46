"""What `estimate` and `monitor` need of a dense model's rows: one error for each image or text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dubito.uncertainty.maps import sampled
from dubito.use.drift.watch import DriftMonitor
from dubito.use.monitor.forecast import Expected
from dubito.use.predict.calibrated import Calibrated
from dubito.use.predict.maps import answers, mean_of, with_targets


def expected_by_row(
    model: Calibrated, X: Any, monitor: DriftMonitor | None
) -> tuple[Expected, np.ndarray]:
    """The mean error that it expects of each row's positions, and which rows are unfamiliar."""
    each = (
        (mean_of(answer.map, lambda part: part.expected_errors()), answer.unfamiliar)
        for answer in answers(model, X, monitor)
    )
    errors, flags = map(np.array, zip(*each, strict=True))
    return Expected(errors, np.zeros(len(errors), bool), np.zeros(len(errors), int)), flags


def errors_by_row(model: Calibrated, X: Any, y: Sequence[np.ndarray]) -> np.ndarray:
    """The mean error of each row's positions. NaN for a row with no target."""
    assert model.dense
    pairs = ((answer.map, own) for answer, own in with_targets(model, answers(model, X), y))
    scored = sampled(pairs, model.dense, len(y))
    has_targets = scored.row_means(np.ones(len(scored.y)), len(y)) > 0
    return np.where(has_targets, scored.row_means(scored.errors(), len(y)), np.nan)
