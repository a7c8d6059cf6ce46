"""Fast neural-network ensembles with honest uncertainty, tested under shift."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dubito.errors import DubitoError

if TYPE_CHECKING:
    from dubito import methods, metrics, nets, shifts
    from dubito.data.datasets.named import load_dataset
    from dubito.evaluation.evaluate import evaluate
    from dubito.model.estimators import Classifier, Regressor, load, monitor
    from dubito.model.wrapping.wrap import wrap
    from dubito.serving.export.writing import export
    from dubito.uncertainty.prediction import Prediction

__version__ = "0.1.0"

__all__ = [
    "Classifier",
    "DubitoError",
    "Prediction",
    "Regressor",
    "evaluate",
    "export",
    "load",
    "load_dataset",
    "methods",
    "metrics",
    "monitor",
    "nets",
    "shifts",
    "wrap",
]

# Names are imported on first use, so that `dubito --help` does not wait for torch.
_HOMES = {
    "Classifier": "model.estimators",
    "Regressor": "model.estimators",
    "load": "model.estimators",
    "monitor": "model.estimators",
    "wrap": "model.wrapping.wrap",
    "Prediction": "uncertainty.prediction",
    "evaluate": "evaluation.evaluate",
    "export": "serving.export.writing",
    "load_dataset": "data.datasets.named",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"dubito.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"dubito.{name}")
    raise AttributeError(f"module 'dubito' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
