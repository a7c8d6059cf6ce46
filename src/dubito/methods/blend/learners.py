"""The models that a blend sets beside its networks, each sized to the table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.core.fitted import Fitted
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows, shuffles
from dubito.core.seeds import derive
from dubito.core.splits import Folds
from dubito.lazy import sklearn
from dubito.likelihoods.base import Likelihood
from dubito.methods.blend.recipes import Recipe
from dubito.methods.combining.sklearn_conversion import convert_sklearn
from dubito.nets.tabular import flattened
from dubito.nets.trees import Trees
from dubito.privacy import FEWEST_ROWS
from dubito.process import ignoring_warnings, one_blas_thread, taking_turns

# Beyond this many columns fewer rows are taken, so that the time stays the same.
_WIDE = 128
_ROWS_A_LEAF = 200
# For fewer cells than this, threads take longer to start than a forest to grow.
_FEWEST_THREADED = 20_000


@dataclass(frozen=True, eq=False)
class _Fold:
    """What one model learns from."""

    rows: TensorRows
    kept: Tensor
    held: Tensor
    likelihood: Likelihood
    seed: int
    rounds: int | None = None
    """For boosting with no rows `held` to stop on."""

    def training(self, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """At most that many rows at random, and one of any class that they lack."""
        most = min(most, max(most * _WIDE // self.rows.x.shape[1], 1000))
        positions, strata = self.kept[:most], self.likelihood.strata(self.rows.y)
        order = torch.cat([self.kept, self.held, torch.arange(len(self.rows))])
        counts = strata[positions].bincount(minlength=int(strata.max()) + 1)
        found = [order[strata[order] == lacking][:1] for lacking in (counts == 0).nonzero()[:, 0]]
        return self.at(torch.cat([positions, *found]))

    def at(self, positions: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Inputs, targets and weights. The weights average 1, which the penalties were set for."""
        x, y, weight = self.rows.x, self.rows.y, self.rows.info.weight
        shares = None if weight is None else (weight[positions] / weight.mean()).numpy()
        return x[positions].numpy(), y[positions].numpy(), shares


def _forest(fold: _Fold, recipe: Recipe) -> Any:
    x, y, weight = fold.training(10_000)
    forest = recipe.forest(min_samples_leaf=FEWEST_ROWS, random_state=fold.seed)
    threads = torch.get_num_threads() if x.size > _FEWEST_THREADED else None
    return forest.set_params(n_jobs=threads).fit(x, y, weight).set_params(n_jobs=None)


def _boosting(fold: _Fold, recipe: Recipe) -> Any:
    # Each round grows a tree for every class, so many classes take fewer and longer steps.
    step_scale = max(len(fold.likelihood.labels) / 3, 1)
    x, y, weight = fold.training(round(100_000 / step_scale))
    small, step_scale = len(y) < 1600, step_scale / recipe.effort
    held = zip(("X_val", "y_val", "sample_weight_val"), fold.at(fold.held[:10_000]), strict=True)
    return recipe.boosting(
        y,
        learning_rate=min(0.1 * step_scale, 0.3),
        max_iter=fold.rounds or max(round((100 if small else 200) / step_scale), 20),
        max_leaf_nodes=min(max(len(y) // _ROWS_A_LEAF, 8), 31),
        min_samples_leaf=FEWEST_ROWS if small else 20,
        max_features=0.5,
        l2_regularization=1.0,
        early_stopping=not fold.rounds,
        n_iter_no_change=max(round(15 * recipe.effort), 5),
        random_state=fold.seed,
    ).fit(x, y, weight, **({} if fold.rounds else dict(held)))


def _linear(fold: _Fold, recipe: Recipe) -> Any:
    x, y, weight = fold.training(10_000)
    # One that stops short of the optimum is only a little more regularised.
    with one_blas_thread(), ignoring_warnings(sklearn.exceptions.ConvergenceWarning):
        return recipe.linear(y).fit(x.astype(np.float64), y, weight)


LEARNERS: dict[str, Callable[[_Fold, Recipe], Any]] = {
    "forest": _forest,
    "boosting": _boosting,
    "linear": _linear,
}


@dataclass(frozen=True, eq=False)
class Learner:
    """One kind of model, to be fitted to these rows."""

    name: str
    rows: TensorRows
    plan: Plan
    recipe: Recipe

    def on_folds(self, folds: Folds) -> Iterator[tuple[Fitted, int]]:
        """A model for each fold in turn, and for boosting, the rounds that were best."""
        for number, (kept, held) in enumerate(zip(folds.kept, folds.held, strict=True)):
            model = self._fit(number, kept, held)
            yield self._member(model), int(np.argmax(getattr(model, "validation_score_", 0)))

    def on_all_rows(self, rounds: int) -> Fitted:
        order = shuffles([derive(self.plan.seeds[0], "all rows")], len(self.rows))[0]
        return self._member(self._fit(-1, order, order[:0], rounds))

    def _fit(self, number: int, kept: Tensor, held: Tensor, rounds: int | None = None) -> Any:
        seed = derive(self.plan.seeds[0], self.name, number) % 2**32
        fold = _Fold(self.rows, kept, held, self.plan.likelihood, seed, rounds)
        with taking_turns():  # scikit-learn changes the warning filters as it fits.
            return LEARNERS[self.name](fold, self.recipe)

    def _member(self, model: Any) -> Fitted:
        function = convert_sklearn(model, flattened(self.rows.head(64)))
        if self.name == "forest" and isinstance(function, Trees):
            function = function.compact()
        return self.recipe.member(self.name, function, self.plan.likelihood)
