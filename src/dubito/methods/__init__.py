"""The methods. Pass one to an estimator as an object, or as a string.

>>> from dubito import methods
>>> methods.parse("ensemble(single, members=3)")
Ensemble(base=Single(), members=3)
"""

from __future__ import annotations

from dataclasses import MISSING, fields
from functools import cache
from inspect import getdoc
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from dubito.core import expression
from dubito.errors import DubitoError

if TYPE_CHECKING:
    from dubito.core.method import Method
    from dubito.methods.auto import Auto
    from dubito.methods.blend.method import Blend
    from dubito.methods.combining.bma import BMA
    from dubito.methods.combining.hyper_ensemble import HyperEnsemble
    from dubito.methods.combining.stacking import Stacking
    from dubito.methods.distillation.method import Distill
    from dubito.methods.diversity.adp import ADP
    from dubito.methods.diversity.cosine import CosineDiversity
    from dubito.methods.diversity.gradient import GradientDiversity
    from dubito.methods.diversity.multiple_choice import MultipleChoice
    from dubito.methods.diversity.ncl import NCL
    from dubito.methods.diversity.overall import OverallDiversity
    from dubito.methods.diversity.pairwise_ce import PairwiseCE
    from dubito.methods.dropout.concrete import ConcreteDropout
    from dubito.methods.dropout.mc_dropout import MCDropout
    from dubito.methods.ensembles.adversarial import Adversarial
    from dubito.methods.ensembles.augmented import Augmented
    from dubito.methods.ensembles.bagging import Bagging
    from dubito.methods.ensembles.batch_ensemble import BatchEnsemble
    from dubito.methods.ensembles.boosting import Boosting
    from dubito.methods.ensembles.ensemble import Ensemble
    from dubito.methods.ensembles.lora import LoRA
    from dubito.methods.ensembles.test_time_augmentation import TestTimeAugmentation
    from dubito.methods.heads import Heads
    from dubito.methods.laplace.method import Laplace
    from dubito.methods.moe.method import MoE
    from dubito.methods.plugins import Registry
    from dubito.methods.shift.augmix import AugMix
    from dubito.methods.shift.select import Select
    from dubito.methods.shift.shift_aware import ShiftAware
    from dubito.methods.shift.specialists import Specialists
    from dubito.methods.single import Single
    from dubito.methods.temperature import Temperature
    from dubito.methods.weights.dropconnect import DropConnect
    from dubito.methods.weights.snapshot import Snapshot
    from dubito.methods.weights.swa import SWA
    from dubito.methods.weights.swag import SWAG, SWAGDiagonal
    from dubito.methods.weights.swag_hessian import SWAGHessian
    from dubito.methods.weights.variational import Variational

__all__ = [
    "ADP",
    "BMA",
    "NCL",
    "SWA",
    "SWAG",
    "Adversarial",
    "AugMix",
    "Augmented",
    "Auto",
    "Bagging",
    "BatchEnsemble",
    "Blend",
    "Boosting",
    "ConcreteDropout",
    "CosineDiversity",
    "Distill",
    "DropConnect",
    "Ensemble",
    "GradientDiversity",
    "Heads",
    "HyperEnsemble",
    "Laplace",
    "LoRA",
    "MCDropout",
    "MoE",
    "MultipleChoice",
    "OverallDiversity",
    "PairwiseCE",
    "SWAGDiagonal",
    "SWAGHessian",
    "Select",
    "ShiftAware",
    "Single",
    "Snapshot",
    "Specialists",
    "Stacking",
    "Temperature",
    "TestTimeAugmentation",
    "Variational",
    "names",
    "parse",
]

# Each is imported on first use, so that a command pays only for the methods that it runs.
BUILT_IN = {
    "auto": "auto:Auto",
    "blend": "blend.method:Blend",
    "heads": "heads:Heads",
    "single": "single:Single",
    "ensemble": "ensembles.ensemble:Ensemble",
    "adversarial": "ensembles.adversarial:Adversarial",
    "batch-ensemble": "ensembles.batch_ensemble:BatchEnsemble",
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


def __getattr__(name: str) -> Any:
    for place in BUILT_IN.values():
        if place.endswith(f":{name}"):
            return resolve_name(f"{__name__}.{place}")
    raise AttributeError(f"module 'dubito.methods' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)


@cache
def registry() -> Registry:
    from dubito import nets
    from dubito.methods.combining.sklearn_member import NAMED
    from dubito.methods.plugins import Registry

    # In a list of members, a scikit-learn model or a network may stand for a method.
    places = {name: f"{__name__}.{place}" for name, place in BUILT_IN.items()}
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
