"""The models that a blend sets beside its networks, each sized to the table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from dubito.core.fitted import Fitted, Pool
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.core.seeds import derive
from dubito.core.splits import Folds
from dubito.likelihoods.base import Likelihood
from dubito.methods.blend.recipes import Recipe
from dubito.methods.combining.sklearn_conversion import convert_sklearn
from dubito.nets.tabular import flattened
from dubito.process import ignoring_warnings, taking_turns

# Beyond this many columns fewer rows are taken, so that the time stays the same.
_WIDE = 128


@dataclass(frozen=True, eq=False)
class _Fold:
    """What one model learns from."""

    rows: TensorRows
    kept: Tensor
    held: Tensor
    likelihood: Likelihood
    seed: int

    def training(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """At most that many rows at random, and one of any class that they lack."""
        most = min(most, max(most * _WIDE // self.rows.x.shape[1], 1000))
        positions, y = self.kept[:most], self.rows.y
        strata, order = self.likelihood.strata(y), torch.cat([self.kept, self.held])
        counts = strata[positions].bincount(minlength=int(strata.max()) + 1)
        found = [order[strata[order] == lacking][:1] for lacking in (counts == 0).nonzero()[:, 0]]
        positions = torch.cat([positions, *found])
        return self.rows.x[positions].numpy(), y[positions].numpy()


def _forest(fold: _Fold, recipe: Recipe) -> Any:
    x, y = fold.training(10_000)
    return recipe.forest(min_samples_leaf=max(len(y) // 4000, 1), random_state=fold.seed).fit(x, y)


def _boosting(fold: _Fold, recipe: Recipe) -> Any:
    # Each round grows a tree for every class, so many classes take fewer and longer steps.
    step_scale = max(len(fold.likelihood.labels) / 3, 1)
    x, y = fold.training(round(100_000 / step_scale))
    small, held = len(y) < 1600, fold.held[:10_000]
    return recipe.boosting(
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


def _linear(fold: _Fold, recipe: Recipe) -> Any:
    x, y = fold.training(10_000)
    # One that stops short of the optimum is only a little more regularised.
    with ignoring_warnings(ConvergenceWarning):
        return recipe.linear().fit(x.astype(np.float64), y)


LEARNERS: dict[str, Callable[[_Fold, Recipe], Any]] = {
    "forest": _forest,
    "boosting": _boosting,
    "linear": _linear,
}


def fit_learner(name: str, rows: TensorRows, folds: Folds, plan: Plan, recipe: Recipe) -> Fitted:
    """A model of that kind for each fold."""
    parts = []
    for number, (kept, held) in enumerate(zip(folds.kept, folds.held, strict=True)):
        seed = derive(plan.seeds[0], name, number) % 2**32
        with taking_turns():  # scikit-learn changes the warning filters as it fits.
            model = LEARNERS[name](_Fold(rows, kept, held, plan.likelihood, seed), recipe)
        function = convert_sklearn(model, flattened(rows.head(64)))
        parts.append(recipe.member(name, function, plan.likelihood))
    return Pool(tuple(parts))
