"""`heads` for dense targets: a small network on each patch's or word's features, cross-fitted.

Each member trains without one fold of the rows. So every image or sentence has a prediction from
a member that never saw it, and all of them can calibrate. A rare class needs that many.
"""

import math
from dataclasses import dataclass, field, replace

import torch

from dubito.core.data import Data
from dubito.core.fitted import Fitted, FittedWrapper, Tempered
from dubito.core.plan import Plan
from dubito.core.schedules import SCHEDULES
from dubito.core.splits import stacked
from dubito.engine.loop import train
from dubito.errors import DubitoError
from dubito.methods.blend.out_of_fold import check_cross_fitting, divisions_of, every_row
from dubito.nets.position_head import PositionHead
from dubito.storage.records import UNSTORED, walk
from dubito.uncertainty.calibration.temperature import best_temperature
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.scored import Scored

# Guesses. On CamVid's validation images, twice the steps did little better.
_STEPS, _MOST_EPOCHS, _IMAGES_A_BATCH, _SENTENCES_A_BATCH = 600, 100, 8, 32
_RECIPE = {"optimizer": "adamw", "lr": 3e-3, "weight_decay": 0.05, "patience": None}


def fit_position_heads(plan: Plan, data: Data, count: int) -> Fitted:
    """With so many folds, for each of the plan's seeds."""
    likelihood = plan.likelihood
    assert isinstance(likelihood, Dense)
    if not any(walk(plan.architecture, PositionHead)):
        raise DubitoError("heads needs a backbone's features. Name one, or use method='ensemble'.")
    rows = every_row(data)
    check_cross_fitting("heads", count, plan, len(rows))
    divisions = divisions_of(data, rows, count, plan.seeds[:1]) * len(plan.seeds)
    folds = divisions[0]
    plan = plan.suggesting(
        batch_size=_IMAGES_A_BATCH if likelihood.of_images else _SENTENCES_A_BATCH
    )
    samples = stacked([kept for division in divisions for kept in division.kept])
    epochs = math.ceil(_STEPS / math.ceil(samples.shape[1] / plan.batch_size))
    recipe = _RECIPE | {
        "epochs": min(max(epochs, 3), _MOST_EPOCHS),
        "schedule": SCHEDULES["one-cycle"],
    }
    plan = replace(plan.suggesting(**recipe).spawn(len(folds)), samples=samples)
    networks = train(plan, Data(rows))

    # Folds may share a row, and a user's own validation rows are every fold's.
    positions = torch.cat(folds.held).unique()
    homes = folds.fold_of(positions)
    each = [positions[homes == fold] for fold in range(len(folds))]
    models = [networks if folds.are_one else networks.member(fold) for fold in range(len(folds))]
    pairs = zip(models, each, strict=True)
    maps = (pair for model, own in pairs for pair in model.maps(rows.take(own), plan))
    unseen = rows.take(torch.cat(each)).sampled_by(maps, likelihood)
    return Tempered(_CrossFitted(networks, unseen), best_temperature(unseen))


@dataclass(frozen=True, eq=False, repr=False)
class _CrossFitted(FittedWrapper):
    unseen: Scored = field(metadata=UNSTORED)

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.unseen

    def after_the_fit(self) -> Fitted:
        return self.base
