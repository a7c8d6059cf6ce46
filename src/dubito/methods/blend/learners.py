"""The models that a blend sets beside its networks, each sized to the table."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn import ensemble, linear_model
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from dubito.core.fitted import Fitted, Pool
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.core.seeds import derive
from dubito.core.splits import Folds
from dubito.likelihoods.base import VARIANCE_FLOOR, Categorical, Gaussian, Likelihood
from dubito.likelihoods.prediction import Prediction
from dubito.methods.combining.sklearn_conversion import Trees, convert_sklearn
from dubito.methods.combining.sklearn_member import FittedSklearn, flattened

# The probability, shared among the classes, that is left when every tree votes alike.
_DOUBT = 2e-3
# Beyond this many columns fewer rows are taken, so that the time stays the same.
_WIDE = 128


@dataclass(frozen=True, eq=False)
class _Fold:
    """What one model learns from. `classes` is 0 for a number."""

    rows: TensorRows
    kept: Tensor
    held: Tensor
    classes: int
    seed: int

    def training(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """At most that many rows at random, and one of any class that they lack."""
        most = min(most, max(most * _WIDE // self.rows.x.shape[1], 1000))
        positions, y = self.kept[:most], self.rows.y
        if self.classes:
            lacking = (y[positions].bincount(minlength=self.classes) == 0).nonzero()[:, 0]
            order = torch.cat([self.kept, self.held])
            found = [order[y[order] == label][:1] for label in lacking]
            positions = torch.cat([positions, *found])
        return self.rows.x[positions].numpy(), y[positions].numpy()


def _forest(fold: _Fold) -> Any:
    x, y = fold.training(10_000)
    kind = ensemble.ExtraTreesClassifier if fold.classes else ensemble.ExtraTreesRegressor
    return kind(
        n_estimators=30 if fold.classes else 20,
        max_features=0.4 if fold.classes else 0.6,
        min_samples_split=4 if fold.classes else 2,
        min_samples_leaf=max(len(y) // 4000, 1),
        random_state=fold.seed,
    ).fit(x, y)


def _boosting(fold: _Fold) -> Any:
    # Each round grows a tree for every class, so many classes take fewer and longer steps.
    step_scale = max(fold.classes / 3, 1)
    x, y = fold.training(round(100_000 / step_scale))
    small, held = len(y) < 1600, fold.held[:10_000]
    classifier = ensemble.HistGradientBoostingClassifier
    return (classifier if fold.classes else ensemble.HistGradientBoostingRegressor)(
        learning_rate=min(0.1 * step_scale, 0.3),
        max_iter=round((100 if small else 200) / step_scale),
        max_leaf_nodes=8 if small else 31,
        min_samples_leaf=5 if small else 20,
        max_features=0.5,
        l2_regularization=1.0,
        early_stopping=True,
        n_iter_no_change=15,
        random_state=fold.seed,
    ).fit(x, y, X_val=fold.rows.x[held].numpy(), y_val=fold.rows.y[held].numpy())


def _linear(fold: _Fold) -> Any:
    x, y = fold.training(10_000)
    model = linear_model.LogisticRegression(C=0.5) if fold.classes else linear_model.Ridge(2.0)
    with warnings.catch_warnings():
        # One that stops short of the optimum is only a little more regularised.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(x.astype(np.float64), y)


LEARNERS: dict[str, Callable[[_Fold], Any]] = {
    "forest": _forest,
    "boosting": _boosting,
    "linear": _linear,
}


def fit_learner(name: str, rows: TensorRows, folds: Folds, plan: Plan) -> Fitted:
    """A model of that kind for each fold."""
    likelihood, seed = plan.likelihood, plan.seeds[0]
    classes = likelihood.width if isinstance(likelihood, Categorical) else 0
    parts: list[Fitted] = []
    for number, (kept, held) in enumerate(zip(folds.kept, folds.held, strict=True)):
        fold = _Fold(rows, kept, held, classes, derive(seed, name, number) % 2**32)
        function = convert_sklearn(LEARNERS[name](fold), flattened(rows.head(64)))
        if classes:
            parts.append(
                FittedSklearn(function, likelihood, tuple(range(classes)), _DOUBT / classes)
            )
        elif name == "forest" and isinstance(function, Trees):
            parts.append(Forest(function, likelihood))
        else:
            parts.append(FittedSklearn(function, likelihood))
    return Pool(tuple(parts))


@dataclass(frozen=True, eq=False, repr=False)
class Forest(Fitted, kind="forest"):
    """A forest as one member, whose variance is that of its trees' answers."""

    trees: Trees
    likelihood: Likelihood

    @property
    def members(self) -> int:
        return 1

    def predict(self, x: Tensor) -> Prediction:
        assert isinstance(self.likelihood, Gaussian)
        terms = self.trees.terms(flattened(x))
        answers = np.concatenate([len(part) * part[..., 0] for part in terms], 1)
        centre, scale = self.likelihood.centre, self.likelihood.scale
        variance = answers.var(0) + VARIANCE_FLOOR
        return Prediction.from_gaussians(answers.mean(0) * scale + centre, variance * scale**2)
