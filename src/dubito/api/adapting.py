"""A model adapted to deployed rows, for `adapt` and `dubito adapt`."""

from dataclasses import replace
from typing import Any

from dubito.adaptation.adapting import Adaptation, Unadapted, adapt
from dubito.adaptation.sample import FEWEST_ROWS, HeldOutSample
from dubito.api.model import Model
from dubito.calibration.adaptive import Adaptive
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError


def check_adaptable(model: Model) -> HeldOutSample:
    """What `adapted` needs, or an error that says why it cannot run."""
    if any(isinstance(each, Adaptive) for each in model.conformal.each_target()):
        raise DubitoError(
            "This model follows new labels through update, and adapt would discard what they "
            "showed. Go on with update, or adapt the model as it was before."
        )
    if model.held_out_sample is None:
        raise DubitoError(
            "This model keeps no held-out rows to compare these with. Calibrate it on at least "
            f"{FEWEST_ROWS} labelled rows that it did not train on, or fit it again with so many "
            "held out."
        )
    return model.held_out_sample


def adapted(model: Model, X: Any) -> tuple[Model, Adaptation]:
    """The model fitted to rows without labels, and what was found. An earlier call is undone."""
    sample = check_adaptable(model)
    if before := model.unadapted:
        model = replace(model, fitted=before.fitted, conformal=before.conformal, unadapted=None)
    _, chunks = model.encoded_sample(model.opened(X))
    if (rows := sum(map(len, chunks))) < FEWEST_ROWS:
        raise DubitoError(
            f"adapt needs at least {FEWEST_ROWS} rows, and got {rows}. Give a few hundred."
        )
    found = adapt(model.fitted, sample, model.inputs, chunks, resolve_device(model.device))
    if found.fitted is None or found.conformal is None:
        return model, found
    return replace(
        model,
        fitted=found.fitted,
        conformal=found.conformal,
        held_out=(),
        scores=model.held_out_scores(),
        unadapted=Unadapted(model.fitted, model.conformal, found.note),
    ), found
