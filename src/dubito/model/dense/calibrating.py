"""`calibrate`, for a model that answers for each pixel or word."""

from dataclasses import replace
from typing import Any

import numpy as np

from dubito.core.fitted import Fitted
from dubito.core.rows import RowInfo
from dubito.data.copies import fingerprints
from dubito.data.sampling import Sampling, weights_of
from dubito.engine.devices import resolve_device
from dubito.model.model import WRAPPED, Model
from dubito.uncertainty.calibration.conformal import Conformal
from dubito.uncertainty.calibration.outcomes import Outcomes
from dubito.uncertainty.maps import sampled
from dubito.uncertainty.scored import Scored
from dubito.use.drift.neighbours import Layers
from dubito.use.drift.reference import Reference
from dubito.use.predict.maps import answers, targets_for, with_targets


def calibrated_densely(model: Model, X: Any, y: Any, sample_weight: Any, groups: Any) -> Model:
    """With its temperature and its thresholds fitted to these rows instead."""
    likelihood = model.dense
    assert likelihood
    given = model.opened(X)
    targets = targets_for(model, given, y)
    source, rows = model.embedded(given), len(targets)
    weight = weights_of(sample_weight, None, rows)
    codes = Sampling(groups=groups).info(None, rows).group
    for known in model.trained_rows or ():
        each = (fingerprints(model.inputs, *pair) for pair in model.encoded_chunks(source))
        known.refuse(np.concatenate([*each]))

    def scored(predictor: Fitted) -> Scored:
        each = with_targets(model, answers(replace(model, predictor=predictor), source), targets)
        pairs = ((answer.map, own) for answer, own in each)
        return sampled(pairs, likelihood, rows, weight, None if codes is None else codes.numpy())

    predictor = model.fitted.calibrated(scored)
    seen, reference = scored(predictor), model.reference
    if reference is None or model.method == WRAPPED:
        # Its training rows are unknown, so these stand for what is ordinary.
        network = Layers(model.fitted, resolve_device(model.device))
        reference = Reference.of(source, model.inputs, network, RowInfo(group=codes).in_runs(rows))
    return replace(
        model,
        predictor=predictor,
        conformal=Conformal.of(seen),
        held_out=(seen,),
        reference=reference,
        outcomes=(Outcomes.of(seen),),
    )
