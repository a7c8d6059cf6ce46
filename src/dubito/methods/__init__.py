"""The methods. Pass one to an estimator as an object, or as a string.

>>> from dubito import methods
>>> methods.parse("ensemble(single, members=3)")
Ensemble(base=Single(), members=3)
"""

from dataclasses import MISSING, fields
from functools import cache
from inspect import getdoc

from dubito import nets
from dubito.core import expression
from dubito.core.method import Method
from dubito.errors import DubitoError
from dubito.methods.auto import Auto
from dubito.methods.blend.method import Blend
from dubito.methods.combining import sklearn_member
from dubito.methods.combining.bma import BMA
from dubito.methods.combining.hyper_ensemble import HyperEnsemble
from dubito.methods.combining.stacking import Stacking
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
from dubito.methods.shift.select import Select
from dubito.methods.shift.shift_aware import ShiftAware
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
    "Augmented",
    "Auto",
    "Bagging",
    "BatchEnsemble",
    "Blend",
    "Boosting",
    "ConcreteDropout",
    "CosineDiversity",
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
    "Stacking",
    "Temperature",
    "TestTimeAugmentation",
    "Variational",
    "names",
    "parse",
]

_LIST: tuple[type[Method], ...] = (
    Auto,
    Blend,
    Heads,
    Single,
    Ensemble,
    Adversarial,
    BatchEnsemble,
    LoRA,
    HyperEnsemble,
    Augmented,
    NCL,
    PairwiseCE,
    CosineDiversity,
    ADP,
    GradientDiversity,
    OverallDiversity,
    MultipleChoice,
    MoE,
    MCDropout,
    ConcreteDropout,
    DropConnect,
    Variational,
    TestTimeAugmentation,
    Snapshot,
    SWA,
    SWAG,
    SWAGDiagonal,
    SWAGHessian,
    Laplace,
    BMA,
    Bagging,
    Boosting,
    Stacking,
    Temperature,
    ShiftAware,
    Select,
)


@cache
def registry() -> Registry:
    # In a list of members, a scikit-learn model or a network may stand for a method.
    return Registry(_LIST, [*sklearn_member.NAMED, *map(str.lower, nets.__all__)])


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
    """The method that a string describes. The string is parsed, never evaluated."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise DubitoError(
            f"method must be a string such as 'ensemble', or an object such as "
            f"methods.Ensemble(); got {method!r}."
        )
    return expression.construct(expression.parse(method), "method", registry())
