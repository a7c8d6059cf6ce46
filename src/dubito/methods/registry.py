"""The one list of the methods, by name. It is read without importing torch."""

from __future__ import annotations

from dataclasses import MISSING, fields
from functools import cache
from inspect import getdoc
from typing import TYPE_CHECKING

from dubito.core import expression
from dubito.errors import DubitoError

if TYPE_CHECKING:
    from dubito.core.method import Method
    from dubito.methods.plugins import Registry

# Each is imported on first use, so that a command pays only for the methods that it runs.
BUILT_IN = {
    "auto": "auto:Auto",
    "blend": "blend.method:Blend",
    "heads": "heads:Heads",
    "single": "single:Single",
    "ensemble": "ensembles.ensemble:Ensemble",
    "adversarial": "ensembles.adversarial:Adversarial",
    "batch-ensemble": "ensembles.batch_ensemble:BatchEnsemble",
    "shared-trunk": "ensembles.shared_trunk:SharedTrunk",
    "lora": "ensembles.lora:LoRA",
    "hyper-ensemble": "combining.hyper_ensemble:HyperEnsemble",
    "augmented": "ensembles.augmented:Augmented",
    "ncl": "diversity.ncl:NCL",
    "pairwise-ce": "diversity.pairwise_ce:PairwiseCE",
    "cosine-diversity": "diversity.cosine:CosineDiversity",
    "adp": "diversity.adp:ADP",
    "gradient-diversity": "diversity.gradient:GradientDiversity",
    "overall-diversity": "diversity.overall:OverallDiversity",
    "multiple-choice": "diversity.multiple_choice:MultipleChoice",
    "moe": "moe.method:MoE",
    "mc-dropout": "dropout.mc_dropout:MCDropout",
    "concrete-dropout": "dropout.concrete:ConcreteDropout",
    "dropconnect": "weights.dropconnect:DropConnect",
    "variational": "weights.variational:Variational",
    "test-time-augmentation": "ensembles.test_time_augmentation:TestTimeAugmentation",
    "snapshot": "weights.snapshot:Snapshot",
    "swa": "weights.swa:SWA",
    "swag": "weights.swag:SWAG",
    "swag-diagonal": "weights.swag:SWAGDiagonal",
    "swag-hessian": "weights.swag_hessian:SWAGHessian",
    "laplace": "laplace.method:Laplace",
    "bma": "combining.bma:BMA",
    "bagging": "ensembles.bagging:Bagging",
    "boosting": "ensembles.boosting:Boosting",
    "stacking": "combining.stacking:Stacking",
    "temperature": "temperature:Temperature",
    "augmix": "shift.augmix:AugMix",
    "shift-aware": "shift.shift_aware:ShiftAware",
    "specialists": "shift.specialists:Specialists",
    "select": "shift.select:Select",
    "distill": "distillation.method:Distill",
}


@cache
def registry() -> Registry:
    from dubito import nets
    from dubito.methods.combining.sklearn_member import NAMED
    from dubito.methods.plugins import Registry

    # In a list of members, a scikit-learn model or a network may stand for a method.
    places = {name: f"{__package__}.{place}" for name, place in BUILT_IN.items()}
    return Registry(places, [*NAMED, *map(str.lower, nets.__all__)])


def names() -> list[str]:
    """The name of every method, and then of those that installed plug-ins add."""
    return list(registry().working())


def summaries() -> list[str]:
    """Each method with its default options, and the first line of its description."""
    lines = []
    for name, method in registry().working().items():
        options = {f.name: f.default for f in fields(method) if f.default is not MISSING}
        call = expression.to_string(expression.Call(name, (), options))
        lines.append(f"{call}\n    {str(getdoc(method)).splitlines()[0]}")
    failures = registry().failures.items()
    return lines + [f"{name}\n    Unavailable. {why}" for name, why in failures]


def parse(method: str | Method) -> Method:
    """The method that a string describes. The string is parsed, never evaluated.

    Parameters
    ----------
    method : str or Method
        A string such as "ensemble(members=10)". An object is returned as it is.
    """
    from dubito.core.method import Method

    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise DubitoError(
            f"method must be a string such as 'ensemble', or an object such as "
            f"methods.Ensemble(); got {method!r}."
        )
    return expression.construct(expression.parse(method), "method", registry())
