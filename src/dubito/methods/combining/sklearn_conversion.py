"""scikit-learn's trees and linear models, copied into tensors so that no pickle is needed."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import doubles
from dubito.core.recording import is_exporting, needs_gradient, no_gradient
from dubito.errors import DubitoError
from dubito.lazy import sklearn
from dubito.nets.tabular import Affine, Function, LogLinked
from dubito.nets.trees import joined_trees


def _kinds(*stems: str) -> list[str]:
    return [stem + end for stem in stems for end in ("Classifier", "Regressor")]


_LOG_LINEAR = ["PoissonRegressor", "GammaRegressor"]
_LINEAR = (
    "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV BayesianRidge "
    "HuberRegressor LogisticRegression LogisticRegressionCV"
).split() + _LOG_LINEAR
_FORESTS = _kinds("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees")
_BOOSTED, _BINNED = _kinds("GradientBoosting"), _kinds("HistGradientBoosting")
_PLAIN_LOSSES = ("log_loss", "squared_error", "absolute_error", "quantile", "huber")
_LOG_LOSSES = ("poisson", "gamma")
_CURE = "Train again without it; scikit-learn's trees, forests, gradient boosting and linear models"


@dataclass(frozen=True, eq=False, repr=False)
class UnconvertedSklearn(Function, kind="live", holds_rows="a scikit-learn model as it is"):
    """A model that could not be copied, and so cannot be stored."""

    model: Any

    def __call__(self, x: Tensor) -> Tensor:
        name = type(self.model).__name__
        if is_exporting():
            raise DubitoError(f"The member {name} cannot be exported. {_CURE} can be.")
        if needs_gradient(x):
            raise no_gradient(name)
        predict = getattr(
            self.model, "predict_proba" if sklearn.base.is_classifier(self.model) else "predict"
        )
        return doubles(np.asarray(predict(x.detach().double().numpy()))).reshape(len(x), -1)

    def check_storable(self) -> None:
        raise DubitoError(
            f"The member {type(self.model).__name__} cannot be stored without pickle, which runs "
            f"code on loading. {_CURE} can be stored."
        )


def can_convert(model: Any) -> bool:
    """Whether `convert_sklearn` knows this model, fitted or not."""
    params = model.get_params()
    return (
        _kind_of(model) in (*_LINEAR, *_FORESTS, *_BOOSTED, *_BINNED)
        and params.get("loss", "log_loss") in _PLAIN_LOSSES + _LOG_LOSSES
        and params.get("init") is None
        and isinstance(params.get("categorical_features"), str | None)
    )


def convert_sklearn(model: Any, sample: Tensor) -> Function:
    """The fitted model as tensors, if the copy predicts the `flattened` sample as it does."""
    original = UnconvertedSklearn(model)
    # Gradient boosting keeps its trees in private attributes, which a release may change.
    with suppress(AttributeError, LookupError, ValueError, RuntimeError):
        if can_convert(model):
            converted = _copy(model, sample.numpy())
            if _kind_of(model) in _LOG_LINEAR or getattr(model, "loss", None) in _LOG_LOSSES:
                converted = LogLinked(converted)
            if torch.allclose(converted(sample), original(sample)):
                return converted
    return original


def _kind_of(model: Any) -> str | None:
    """The name of its class, if that is scikit-learn's own."""
    return type(model).__name__ if type(model).__module__.startswith("sklearn.") else None


def _copy(model: Any, sample: np.ndarray) -> Function:
    logits = sklearn.base.is_classifier(model)
    if _kind_of(model) in _LINEAR:
        fitted: Any = model
        weight, bias = np.atleast_2d(fitted.coef_), np.atleast_1d(fitted.intercept_)
        # In the layout that a file gives back, so that a loaded model rounds alike.
        return Affine(doubles(weight).contiguous(), doubles(bias), logits)
    leaf = model.min_samples_leaf if isinstance(model.min_samples_leaf, int) else None
    if _kind_of(model) in _BINNED:
        rounds = [[_binned(each.nodes) for each in trees] for trees in model._predictors]
        return joined_trees(rounds, model._baseline_prediction, logits, leaf)
    if _kind_of(model) in _BOOSTED:
        rounds = [
            [_exact(t.tree_, model.learning_rate) for t in trees] for trees in model.estimators_
        ]
        return joined_trees(
            rounds, model._raw_predict_init(sample[:1].astype(np.float32)), logits, leaf
        )
    trees = getattr(model, "estimators_", [model])
    rounds = [[_exact(each.tree_, 1 / len(trees))] for each in trees]
    return joined_trees(rounds, np.zeros(1), False, leaf)


def _exact(nodes: Any, factor: float) -> tuple[np.ndarray, ...]:
    children = np.stack([nodes.children_left, nodes.children_right], 1).clip(0)
    return nodes.feature.clip(0), nodes.threshold, children, nodes.value[:, 0] * factor


def _binned(nodes: np.ndarray) -> tuple[np.ndarray, ...]:
    children = np.stack([nodes["left"], nodes["right"]], 1) * (nodes["is_leaf"] == 0)[:, None]
    return nodes["feature_idx"], nodes["num_threshold"], children, nodes["value"][:, None]
