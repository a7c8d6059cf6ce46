"""scikit-learn's trees and linear models, copied into tensors so that no pickle is needed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import expit, softmax
from sklearn import ensemble, linear_model, tree
from sklearn.base import is_classifier
from torch import Tensor

from dubito.errors import DubitoError
from dubito.storage.records import Record


def _kinds(module: Any, *stems: str) -> tuple[type, ...]:
    return tuple(getattr(module, s + end) for s in stems for end in ("Classifier", "Regressor"))


_LINEAR = tuple(
    getattr(linear_model, name)
    for name in (
        "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV BayesianRidge "
        "HuberRegressor LogisticRegression LogisticRegressionCV"
    ).split()
)
_FORESTS = _kinds(tree, "DecisionTree", "ExtraTree") + _kinds(
    ensemble, "RandomForest", "ExtraTrees"
)
_BOOSTED, _BINNED = _kinds(ensemble, "GradientBoosting"), _kinds(ensemble, "HistGradientBoosting")
_PLAIN_LOSSES = ("log_loss", "squared_error", "absolute_error", "quantile", "huber")
# Of a row and a tree, few enough to stay in the cache.
_PAIRS = 2**15


class Function(Record, ABC):
    """Maps (rows, inputs) to (rows, classes) of probabilities, or (rows, 1) of means."""

    @abstractmethod
    def __call__(self, x: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False, repr=False)
class Affine(Function, kind="affine"):
    weight: Tensor
    bias: Tensor
    logits: bool

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return _linked(x @ self.weight.numpy().T + self.bias.numpy(), self.logits)


@dataclass(frozen=True, eq=False, repr=False)
class Trees(Function, kind="trees"):
    """The sum of trees, whose nodes are numbered in one run. A child comes after its parent."""

    roots: Tensor
    """(rounds, trees in a round); each tree in a round gives other columns of the output."""
    feature: Tensor
    threshold: Tensor
    children: Tensor
    """(nodes, 2): where to go if the feature is at most, or above, the threshold; 0 in a leaf."""
    values: Tensor
    """(nodes, columns)."""
    bias: Tensor
    logits: bool

    def __call__(self, x: np.ndarray) -> np.ndarray:
        sums = np.concatenate([terms.sum(0) for terms in self.terms(x)])
        return _linked(sums + self.bias.numpy(), self.logits)

    def terms(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """What each round adds, (rounds, rows, outputs), for a few rows at a time."""
        size = max(_PAIRS // self.roots.numel(), 1)
        for start in range(0, len(x), size):
            leaves = self._leaves(x[start : start + size]).reshape(*self.roots.shape, -1)
            values = self.values.numpy().take(leaves.swapaxes(1, 2), 0)
            yield values.reshape(*values.shape[:2], -1)

    def _leaves(self, x: np.ndarray) -> np.ndarray:
        """(trees × rows,): where each row ends in each tree."""
        feature, threshold = self.feature.numpy(), self.threshold.numpy()
        children, cells = self.children.numpy().ravel(), x.ravel()
        at = self.roots.numpy().repeat(len(x))
        rows = np.tile(np.arange(len(x)) * x.shape[1], self.roots.numel())
        leaves, places = np.empty_like(at), np.arange(len(at))
        while len(at):
            # Idling in a leaf for a few steps costs less than dropping out at once.
            for _ in range(4):
                above = cells.take(rows + feature.take(at)) > threshold.take(at)
                at = np.maximum(children.take(2 * at + above), at)
            leaves[places] = at
            going = np.flatnonzero(
                np.minimum(children.take(2 * at), children.take(2 * at + 1)) > at
            )
            at, rows, places = at.take(going), rows.take(going), places.take(going)
        return leaves


@dataclass(frozen=True, eq=False, repr=False)
class UnconvertedSklearn(Function, kind="live"):
    """A model that could not be copied, and so cannot be stored."""

    model: Any

    def __call__(self, x: np.ndarray) -> np.ndarray:
        predict = self.model.predict_proba if is_classifier(self.model) else self.model.predict
        return np.asarray(predict(x), dtype=np.float64).reshape(len(x), -1)

    def check_storable(self) -> None:
        raise DubitoError(
            f"The member {type(self.model).__name__} cannot be stored without pickle, which runs "
            "code on loading. Train again without it; scikit-learn's trees, forests, gradient "
            "boosting and linear models can be stored."
        )


def can_convert(model: Any) -> bool:
    """Whether `convert_sklearn` knows this model, fitted or not."""
    params = model.get_params()
    return (
        type(model) in (*_LINEAR, *_FORESTS, *_BOOSTED, *_BINNED)
        and params.get("loss", "log_loss") in _PLAIN_LOSSES
        and params.get("init") is None
        and isinstance(params.get("categorical_features"), str | None)
    )


def convert_sklearn(model: Any, sample: np.ndarray) -> Function:
    """The fitted model as tensors, if the copy predicts the sample as the model does."""
    live = UnconvertedSklearn(model)
    # Gradient boosting keeps its trees in private attributes, which a release may change.
    with suppress(AttributeError, LookupError, ValueError):
        if can_convert(model) and np.allclose((copy := _copy(model, sample))(sample), live(sample)):
            return copy
    return live


def _copy(model: Any, sample: np.ndarray) -> Function:
    logits = is_classifier(model)
    if isinstance(model, _LINEAR):
        fitted: Any = model
        weight, bias = np.atleast_2d(fitted.coef_), np.atleast_1d(fitted.intercept_)
        return Affine(torch.tensor(weight).double(), torch.tensor(bias).double(), logits)
    if type(model) in _BINNED:
        rounds = [[_binned(each.nodes) for each in trees] for trees in model._predictors]
        return _join(rounds, model._baseline_prediction, logits)
    if type(model) in _BOOSTED:
        rounds = [
            [_exact(t.tree_, model.learning_rate) for t in trees] for trees in model.estimators_
        ]
        return _join(rounds, model._raw_predict_init(sample[:1].astype(np.float32)), logits)
    trees = getattr(model, "estimators_", [model])
    return _join([[_exact(each.tree_, 1 / len(trees))] for each in trees], np.zeros(1), False)


def _exact(nodes: Any, factor: float) -> tuple[np.ndarray, ...]:
    children = np.stack([nodes.children_left, nodes.children_right], 1).clip(0)
    return nodes.feature.clip(0), nodes.threshold, children, nodes.value[:, 0] * factor


def _binned(nodes: np.ndarray) -> tuple[np.ndarray, ...]:
    children = np.stack([nodes["left"], nodes["right"]], 1) * (nodes["is_leaf"] == 0)[:, None]
    return nodes["feature_idx"], nodes["num_threshold"], children, nodes["value"][:, None]


def _join(rounds: Sequence[Sequence[tuple[np.ndarray, ...]]], bias: Any, logits: bool) -> Trees:
    feature, threshold, children, values = zip(*(t for part in rounds for t in part), strict=True)
    roots = np.cumsum([0, *map(len, feature)])[:-1]
    moved = [(part + root) * (part > 0) for part, root in zip(children, roots, strict=True)]
    return Trees(
        torch.tensor(roots).view(len(rounds), -1),
        torch.tensor(np.concatenate(feature).astype(np.int32)),
        torch.tensor(np.concatenate(threshold)),
        torch.tensor(np.concatenate(moved).astype(np.int32)),
        torch.tensor(np.concatenate(values)),
        torch.tensor(np.ravel(bias)).double(),
        logits,
    )


def _linked(outputs: np.ndarray, logits: bool) -> np.ndarray:
    if not logits:
        return outputs
    return softmax(outputs, 1) if outputs.shape[1] > 1 else expit(outputs * [-1, 1])
