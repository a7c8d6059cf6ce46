"""`adapt`: the norms, then the temperature and the conformal scores, for deployed rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from dubito.core.fitted import Fitted, Tempered
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError
from dubito.storage.records import Record, with_each
from dubito.uncertainty.calibration.adaptive import Adaptive
from dubito.uncertainty.calibration.conformal import Calibration, EachCalibrated
from dubito.uncertainty.distribution import join_rows
from dubito.use.adapt.features import doubt
from dubito.use.adapt.sample import FEWEST_ROWS, HeldOutSample, compared, encoded_sample
from dubito.use.adapt.weighting import reweighted
from dubito.use.predict.calibrated import Calibrated

# No weights can stand for rows that are unlike all of the held-out ones.
_MOST_BEYOND = 0.25
_LEFT = "so the model stays as it was fitted."
_ONE_CLASS = (
    "The model gives most of these rows one class. That may be the truth or the shift, so the "
    "batch norms were left as they were. Adapt on rows of several classes."
)


@dataclass(frozen=True, eq=False, repr=False)
class Unadapted(Record, kind="unadapted", holds_rows=False):
    """A model as it was before `adapt`, from which the next call starts."""

    fitted: Fitted
    conformal: Calibration
    note: str
    """What was done to it."""


class Adaptation(NamedTuple):
    """What `adapt` found. Without a `fitted`, it found nothing to do."""

    note: str
    fitted: Fitted | None = None
    conformal: Calibration | None = None
    warning: str | None = None


def check_adaptable(model: Calibrated, sample: HeldOutSample | None) -> HeldOutSample:
    """What `adapt` needs, or an error that says why it cannot run."""
    model.check_not_dense("adapt")
    if not model.runs_in_torch:
        raise DubitoError(
            "adapt works inside a network, and this model predicts with other code. Label some of "
            "these rows, and call calibrate or update."
        )
    if any(isinstance(each, Adaptive) for each in model.conformal.each_target()):
        raise DubitoError(
            "This model follows new labels through update, and adapt would discard what they "
            "showed. Go on with update, or adapt the model as it was before."
        )
    if sample is None:
        raise DubitoError(
            "This model keeps no held-out rows to compare these with. Calibrate it on at least "
            f"{FEWEST_ROWS} labelled rows that it did not train on, or fit it again with so many "
            "held out."
        )
    return sample


@torch.no_grad()
def adapt(model: Calibrated, sample: HeldOutSample, X: Any) -> Adaptation:
    """X holds the deployed rows."""
    fitted, inputs, device = model.fitted, model.inputs, resolve_device(model.device)
    _, chunks = encoded_sample(model, model.opened(X))
    if (rows := sum(map(len, chunks))) < FEWEST_ROWS:
        raise DubitoError(
            f"adapt needs at least {FEWEST_ROWS} rows, and got {rows}. Give a few hundred."
        )
    seen = {id(t.features): t.features for t in sample.targets}
    points = {key: each(inputs, chunks, device).double().numpy() for key, each in seen.items()}

    def shifted(by_class: bool) -> bool:
        return all(t.moments.differ_from(points[id(t.features)], by_class) for t in sample.targets)

    these = f"These {rows:,} rows"
    if not shifted(by_class=False):
        return Adaptation(f"{these} show no shift from the held-out rows, {_LEFT}")
    if sample.targets[0].classes.any() and not shifted(by_class=True):
        return Adaptation(f"{these} have shifted only in their shares of the classes, {_LEFT}")
    calm = with_each(fitted, Fitted, lambda part: part.for_refitted_norms())
    moved = sample.norms and sample.norms.refitted(calm, chunks, device)
    fitted = moved or fitted
    predicted = join_rows(fitted(x.to(device)) for x in chunks)
    each, beyond = [], 0.0
    for target, own in zip(sample.targets, predicted.marginals or [predicted], strict=True):
        new = compared(target.features, doubt(own), points[id(target.features)])
        weights, homes = target.weights.double().numpy(), target.homes.numpy()
        counts = np.bincount(homes, weights / weights.mean())
        log_ratios, share = target.cells.likelihood_ratios(counts, new)
        weights = reweighted(weights, log_ratios[homes], target.groups.numpy())
        each.append(target.calibration(weights, len(getattr(own, "classes", ()))))
        beyond = max(beyond, share)
    temperatures, conformals = zip(*each, strict=True)
    several = bool(predicted.marginals)
    if set(temperatures) != {1}:
        fitted = Tempered(fitted, temperatures if several else temperatures[0])
    note = (
        f"{these} have shifted. {'The batch norms were refitted. ' * bool(moved)}"
        f"The temperature was multiplied by {' and '.join(f'{t:.3g}' for t in temperatures)}. "
        "Coverage now rests on the held-out rows most like these, which count as "
        f"{min(one.evidence for one in conformals):,}."
    )
    warnings = [_ONE_CLASS] if sample.norms and not moved else []
    if beyond > _MOST_BEYOND:
        warnings.append(
            f"{beyond:.0%} of these rows are unlike nearly all held-out ones, so coverage may "
            "still fall short. Label some of them, and calibrate on those."
        )
    conformal = EachCalibrated(conformals) if several else conformals[0]
    return Adaptation(note, fitted, conformal, " ".join(warnings) or None)
