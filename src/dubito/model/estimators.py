"""`Classifier` and `Regressor`, the scikit-learn face of dubito, with `load` and `monitor`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from dubito.arrays import to_targets
from dubito.data.sampling import weights_of
from dubito.data.sources import in_memory
from dubito.errors import DubitoError
from dubito.methods.settings import DEFAULTS
from dubito.model.base_estimator import Estimator, model_of
from dubito.model.file import read_model
from dubito.model.model import Model
from dubito.storage.files import PathLike
from dubito.uncertainty.dense_prediction import sample_of
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.several_mixtures import target_columns
from dubito.uncertainty.prediction import ClassPrediction, RegressionPrediction
from dubito.uncertainty.scored import Scored
from dubito.use.decide.rules import Policy, decided
from dubito.use.monitor.checks import monitored
from dubito.use.monitor.results import MonitorResults
from dubito.use.predict.maps import dense_prediction, targets_for


class Classifier(ClassifierMixin, Estimator[ClassPrediction]):
    __doc__ = Estimator.__doc__
    _likelihood = Categorical

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`.

        For several labels, (rows, labels): the probability of each one's second class, such as 1.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        """
        return model_of(self).each(X, lambda part: part.probs.numpy())

    def predict_set(
        self, X: Any, level: float = 0.9, *, by_class: bool | None = None
    ) -> np.ndarray:
        """Boolean (rows, classes): sets that hold the true class for `level` of the rows or more.

        The guarantee assumes that new rows resemble those held out by `fit`, or given to
        `calibrate`. For several labels, (rows, labels, 2), and the level holds for each. For masks
        and tags, the classes are the last axis.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        level : float
            The share of rows to cover, between 0 and 1.
        by_class : bool or None
            Whether the level holds within each true class, so that a rare one is covered too. None
            is True for masks and tags, and False otherwise.
        """
        return model_of(self).with_sets(by_class).regions(X, level)["set"]

    def decide(
        self,
        X: Any,
        *,
        costs: Any = None,
        defer: float | None = None,
        max_error: float | None = None,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """For each row a `decision`, whether it is `deferred` to a person, and the `expected_cost`.

        An unfamiliar row is always deferred. A deferred row's decision is still the best guess.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        costs : array_like, DataFrame, dict or None
            `costs[true, decided]`, in the order of `classes_`, or as a DataFrame with the classes
            on both axes. Or a dict from a true class, or a pair (true, decided), to a cost; any
            other mistake then costs 1, as all do by default.
        defer : float or None
            What deferring a row costs. A row is deferred if deciding it would cost more.
        max_error : float or None
            In place of `costs` and `defer`: defer as few rows as keeps the error among the rest
            under this. It assumes that new rows resemble the calibration rows.
        confidence : float
            The chance, over calibration rows, that `max_error` holds; at least 0.5 and below 1.
        """
        model = model_of(self)
        return decided(model, X, Policy.of(model, costs, defer, max_error, confidence))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. Of several labels, all must be right; for soft labels it is expected.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        y : array_like
            The true targets.
        sample_weight : array_like or None
            How many rows each counts for.
        """
        if (model := model_of(self)).dense:
            scored = _sample(model, X, y, sample_weight)
            return float(np.average(scored.errors() == 0, weights=scored.weight))
        if np.ndim(y) == 2 and (soft := model.soft_labels(to_targets(y), y)):
            right = soft.probs[np.arange(len(soft.probs)), self.predict_proba(X).argmax(1)]
            return float(np.average(right, weights=sample_weight))
        if not (names := list(model.likelihood.each_target)):
            return super().score(X, y, sample_weight)
        right = (self.predict(X) == target_columns(y, names)).all(1)
        return float(np.average(right, weights=sample_weight))

    @property
    def classes_(self) -> np.ndarray:
        return model_of(self).likelihood.labels


class Regressor(RegressorMixin, Estimator[RegressionPrediction]):
    __doc__ = Estimator.__doc__
    _likelihood = Gaussian

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """(lower, upper): conformal intervals that hold the target for `level` of the rows.

        The guarantee assumes that new rows resemble those held out by `fit`, or given to
        `calibrate`.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        level : float
            The share of rows to cover, between 0 and 1.
        """
        region = model_of(self).regions(X, level)
        return region["lower"], region["upper"]

    def decide(self, X: Any, *, costs: Any = None) -> pd.DataFrame:
        """For each row the `decision` with the least `expected_cost`, such as how much to stock.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        costs : dict or None
            What each unit costs by which the decision is "under" the truth, and "over" it. One
            that is left out costs 1.
        """
        model = model_of(self)
        return decided(model, X, Policy.of(model, costs))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². Of several targets, its mean.

        Parameters
        ----------
        X : array_like, DataFrame, dict, Dataset or path
            The rows, in any form that `fit` takes.
        y : array_like
            The true targets.
        sample_weight : array_like or None
            How many rows each counts for.
        """
        if (model := model_of(self)).dense:
            scored = _sample(model, X, y, sample_weight)
            return float(r2_score(scored.y, scored.prediction.point, sample_weight=scored.weight))
        names = list(model.likelihood.each_target)
        return super().score(X, target_columns(y, names) if names else y, sample_weight)


def _sample(model: Model, X: Any, y: Any, sample_weight: Any) -> Scored:
    targets = targets_for(model, model.opened(X), y)
    return sample_of(
        dense_prediction(model, X), targets, weights_of(sample_weight, None, len(targets))
    )


ESTIMATORS: dict[str, type[Classifier | Regressor]] = {
    Categorical.task: Classifier,
    Gaussian.task: Regressor,
}


def estimator_for(model: Model, net: Any = None, backbone: Any = None) -> Classifier | Regressor:
    """A fitted estimator with the model's settings, and with `net` unless those name one."""
    params = {name: value for name, value in model.params.items() if name in DEFAULTS}
    params |= {} if backbone is None else {"backbone": backbone}
    estimator = ESTIMATORS[model.likelihood.task](**{"net": net, **params, "device": model.device})
    estimator.dubito_model_ = model
    return estimator


def load(
    path: PathLike, net: Any = None, *, gate: Any = None, backbone: Any = None, device: Any = "auto"
) -> Classifier | Regressor:
    """Read a model that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or Path
        The model's file.
    net : Module, estimator, callable, list or None
        For a model of your own module, that module: its class, factory or an instance. One of
        several different modules needs a list of them, in the order that they were given in. For
        a wrapped model, what `wrap` was given.
    gate : Module, callable or None
        For a mixture of experts with a gate of your own, that gate.
    backbone : Module, path or None
        The module that served as the backbone, or the folder that one has moved to.
    device : str or torch.device
        Where it predicts: "auto", "cpu", "cuda", "cuda:1" or "mps".
    """
    model = read_model(path, device, net=net, gate=gate, backbone=backbone)
    return estimator_for(model, net, backbone)


def monitor(
    model: Any, X: Any, y: Any = None, *, time: Any = None, period: str = "auto"
) -> MonitorResults:
    """Estimate how a fitted estimator does in each period, and say if that needs attention.

    Parameters
    ----------
    model : Classifier or Regressor
        The fitted estimator.
    X : array_like, DataFrame, dict, Dataset or path
        The rows, in any form that `fit` takes.
    y : array_like or None
        Any labels that are known, with None or NaN for the others.
    time : array_like, str or None
        A value for each row or the name of a column: dates, numbers, or the periods' names. None is
        the column that was `time` in `fit`, or else all rows are one period.
    period : str
        For dates: "day", "week", "month", "quarter" or "year". "auto" takes the shortest that gives
        at most 40 periods, typically of 50 rows or more.
    """
    if not isinstance(model, Estimator):
        raise DubitoError(
            f"monitor takes a fitted Classifier or Regressor; got a {type(model).__name__}. Give "
            "dubito.wrap(model).calibrate(X, y) instead."
        )
    rows = in_memory(model_of(model).as_rows(X), model_of(model).inputs.takes_dictionaries)
    if not hasattr(rows.x, "shape"):
        raise DubitoError(
            "monitor needs rows of one shape. Pad them, or use estimate on each period."
        )
    return MonitorResults(
        monitored(model_of(model), rows, rows.y if y is None else y, time, period)
    )
