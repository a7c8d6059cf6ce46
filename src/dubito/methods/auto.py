"""The default method."""

from dataclasses import dataclass, replace
from typing import cast

from torch import nn

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.methods.blend.families import BOOSTING, OTHERS, PROCESS
from dubito.methods.blend.method import Blend
from dubito.methods.ensembles.ensemble import Ensemble
from dubito.methods.heads import Heads
from dubito.methods.shift.alterations import has_texture
from dubito.methods.shift.shift_aware import ShiftAware
from dubito.methods.shift.specialists import Specialists
from dubito.methods.temperature import Temperature
from dubito.nets.built_in import BuiltIn
from dubito.nets.position_head import PositionHead
from dubito.nets.warm_start import WarmStart
from dubito.uncertainty.likelihoods.dense import Dense

# With fewer, each of five folds would hold under four rows.
_FEWEST_ROWS = 20
# With fewer, a temperature fits noise.
_FEWEST_HELD_OUT = 20
# Boosting grows a tree for each class, and a forest stores each class in every leaf.
_MOST_CLASSES = {"forest": 100, BOOSTING: 10, "linear": 100, PROCESS: 10}
# A blend holds its rows in memory, which a user with a Dataset may not have.
_STREAMED_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Auto(Method):
    """The best recipe we know for the kind of data. A release may improve it.

    That is `heads` for a backbone's features, `blend` for a table, `specialists` for images,
    `shift-aware` for a pretrained network or a table on one of the user's choice, and a calibrated
    ensemble for the rest, masks among them. The last three need some validation rows.
    """

    name = "auto"
    takes_several_targets = True
    is_automatic = True

    def resolve(self, plan: Plan, data: Data) -> Method:
        if isinstance(plan.likelihood, Dense):
            return _for_dense_targets(plan, data).resolve(plan, data)
        return _for_table(plan, data) or _for_networks(plan, data).resolve(plan, data)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        return self.resolve(plan, data).fit(plan, data)


def _ensemble_for(plan: Plan) -> Ensemble:
    net = plan.architecture
    goes_on = isinstance(net, WarmStart) and len(net.weights) > 1 and len(plan.seeds) == 1
    return Ensemble(members=len(cast(WarmStart, net).weights)) if goes_on else Ensemble()


def _for_dense_targets(plan: Plan, data: Data) -> Method:
    """Even one image has pixels enough for a temperature."""
    if data.validation is None:
        return _ensemble_for(plan)
    rows = len(data.train) + len(data.validation)
    if isinstance(plan.architecture, PositionHead) and rows >= 4:
        return Heads(min(Heads.folds, rows // 2))
    return Temperature(_ensemble_for(plan))


def _for_networks(plan: Plan, data: Data) -> Method:
    ensemble = _ensemble_for(plan)
    if data.validation is None or len(data.validation) < _FEWEST_HELD_OUT:
        return ensemble
    spec = data.inputs
    if not spec.suits_built_in or spec.ragged or spec.embedded:
        return Temperature(ensemble)
    if spec.is_image:
        if not has_texture(spec):
            return Temperature(ensemble)
        if _learns_from_nothing(plan):
            # Zooms lower the clean NLL, which pays for more caution.
            caution = 0.05 if Specialists().resolve(plan, data).zoom else 0.02
            return ShiftAware(Specialists(), (), ("splices", "scrambles"), caution=caution)
    return ShiftAware(ensemble)


def _learns_from_nothing(plan: Plan) -> bool:
    """Otherwise members may share a frozen part, which needs them to share their batches."""
    net = plan.architecture
    return not net.is_trained and not (net.may_share_frozen and _has_frozen(net.build(0)))


def _has_frozen(module: nn.Module) -> bool:
    return any(not parameter.requires_grad for parameter in module.parameters())


def _for_table(plan: Plan, data: Data) -> Method | None:
    """Folds, unless the user chose the network or asked that every member see every row."""
    if not (
        isinstance(plan.architecture, BuiltIn) and data.inputs.is_table and "net" in plan.unset
    ):
        return None
    if data.validation is None or not Blend.supports_likelihood(plan.likelihood):
        return None
    if plan.needs_networks(data.train):
        return None
    rows = len(data.train) + len(data.validation)
    folds = min(max(round(rows / len(data.validation)), 2), Blend.folds)
    if data.given or not data.train.info.independent:
        rows, folds = len(data.whole or ()) or rows, Blend.folds
    if data.inputs.embedded == data.inputs.shape[0]:
        return Heads(min(folds, rows // 2))
    streamed = not isinstance(data.train, TensorRows)
    if rows < _FEWEST_ROWS or (streamed and rows * data.train.head(1).nbytes > _STREAMED_BYTES):
        return None
    others = tuple(name for name in OTHERS if plan.likelihood.width <= _MOST_CLASSES[name])
    # A small table gains most from many members, and a large one from training each for longer.
    repeats, effort = (4, 0.2) if rows <= 2000 else (1, min(max(round(rows / 25_000, 1), 0.4), 1))
    if plan.as_checkpointed:
        repeats, effort = 4 if rows <= 2000 else 2 if rows <= 20_000 else 1, 1
    blend = Blend(folds, repeats, others, float(effort), student=True)
    if data.inputs.embedded:  # With no student to teach, a process would be stored with its rows.
        return replace(blend, others=tuple(n for n in others if n != PROCESS), student=False)
    return blend
