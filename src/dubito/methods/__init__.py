"""The methods. Pass one to an estimator as an object, or as a string.

>>> from dubito import methods
>>> methods.parse("ensemble(single, members=3)")
Ensemble(base=Single(), members=3)
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from dubito.methods.registry import BUILT_IN, names, parse

if TYPE_CHECKING:
    from dubito.methods.auto import Auto as Auto
    from dubito.methods.blend.method import Blend as Blend
    from dubito.methods.combining.bma import BMA as BMA
    from dubito.methods.combining.hyper_ensemble import HyperEnsemble as HyperEnsemble
    from dubito.methods.combining.stacking import Stacking as Stacking
    from dubito.methods.distillation.method import Distill as Distill
    from dubito.methods.diversity.adp import ADP as ADP
    from dubito.methods.diversity.cosine import CosineDiversity as CosineDiversity
    from dubito.methods.diversity.gradient import GradientDiversity as GradientDiversity
    from dubito.methods.diversity.multiple_choice import MultipleChoice as MultipleChoice
    from dubito.methods.diversity.ncl import NCL as NCL
    from dubito.methods.diversity.overall import OverallDiversity as OverallDiversity
    from dubito.methods.diversity.pairwise_ce import PairwiseCE as PairwiseCE
    from dubito.methods.dropout.concrete import ConcreteDropout as ConcreteDropout
    from dubito.methods.dropout.mc_dropout import MCDropout as MCDropout
    from dubito.methods.ensembles.adversarial import Adversarial as Adversarial
    from dubito.methods.ensembles.augmented import Augmented as Augmented
    from dubito.methods.ensembles.bagging import Bagging as Bagging
    from dubito.methods.ensembles.batch_ensemble import BatchEnsemble as BatchEnsemble
    from dubito.methods.ensembles.boosting import Boosting as Boosting
    from dubito.methods.ensembles.ensemble import Ensemble as Ensemble
    from dubito.methods.ensembles.lora import LoRA as LoRA
    from dubito.methods.ensembles.shared_trunk import SharedTrunk as SharedTrunk
    from dubito.methods.ensembles.test_time_augmentation import (
        TestTimeAugmentation as TestTimeAugmentation,
    )
    from dubito.methods.heads import Heads as Heads
    from dubito.methods.laplace.method import Laplace as Laplace
    from dubito.methods.moe.method import MoE as MoE
    from dubito.methods.shift.augmix import AugMix as AugMix
    from dubito.methods.shift.select import Select as Select
    from dubito.methods.shift.shift_aware import ShiftAware as ShiftAware
    from dubito.methods.shift.specialists import Specialists as Specialists
    from dubito.methods.single import Single as Single
    from dubito.methods.temperature import Temperature as Temperature
    from dubito.methods.weights.dropconnect import DropConnect as DropConnect
    from dubito.methods.weights.snapshot import Snapshot as Snapshot
    from dubito.methods.weights.swa import SWA as SWA
    from dubito.methods.weights.swag import SWAG as SWAG
    from dubito.methods.weights.swag import SWAGDiagonal as SWAGDiagonal
    from dubito.methods.weights.swag_hessian import SWAGHessian as SWAGHessian
    from dubito.methods.weights.variational import Variational as Variational

__all__ = ["names", "parse", *(place.partition(":")[2] for place in BUILT_IN.values())]


def __getattr__(name: str) -> Any:
    for place in BUILT_IN.values():
        if place.endswith(f":{name}"):
            return resolve_name(f"{__name__}.{place}")
    raise AttributeError(f"module 'dubito.methods' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
