"""The models that a blend sets beside its networks, each sized to the table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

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
from dubito.methods.blend.boosted_trees import Examples, boost
from dubito.methods.blend.recipes import Recipe
from dubito.methods.combining.sklearn_conversion import convert_sklearn
from dubito.nets.tabular import Function
from dubito.nets.trees import Trees
from dubito.process import ignoring_warnings, one_blas_thread, taking_turns
from dubito.storage.records import FEWEST_ROWS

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

    def training(self, most: int) -> Examples:
        """At most that many rows at random, and one of any class that they lack."""
        most = min(most, max(most * _WIDE // self.rows.x.shape[1], 1000))
        positions, strata = self.kept[:most], self.likelihood.strata(self.rows.y)
        order = torch.cat([self.kept, self.held, torch.arange(len(self.rows))])
        counts = strata[positions].bincount(minlength=int(strata.max()) + 1)
        found = [order[strata[order] == lacking][:1] for lacking in (counts == 0).nonzero()[:, 0]]
        return self.at(torch.cat([positions, *found]))

    def at(self, positions: Tensor) -> Examples:
        """The weights average 1, which the penalties were set for."""
        x, y, weight = self.rows.x, self.rows.y, self.rows.info.weight
        shares = None if weight is None else (weight[positions] / weight.mean()).numpy()
        return x[positions].numpy(), y[positions].numpy(), shares


Learned = tuple[Function, int]
"""A model, and for boosting, how many rounds it has."""


def _forest(fold: _Fold, recipe: Recipe) -> Learned:
    x, y, weight = fold.training(10_000)
    leaf = max(len(y) // 4000, 1) if recipe.teaches else FEWEST_ROWS
    forest = recipe.forest(min_samples_leaf=leaf, random_state=fold.seed)
    threads = torch.get_num_threads() if x.size > _FEWEST_THREADED else None
    forest.set_params(n_jobs=threads).fit(x, y, weight).set_params(n_jobs=None)
    trees = convert_sklearn(forest, torch.from_numpy(x[:64]))
    return trees.compact() if isinstance(trees, Trees) else trees, 1


def _boosting(fold: _Fold, recipe: Recipe) -> Learned:
    # Each round grows a tree for every class, so many classes take fewer and longer steps.
    classes = len(fold.likelihood.labels)
    step_scale = max(classes / 3, 1)
    kept = fold.training(round(100_000 / step_scale))
    small = len(kept[1]) < 1600
    settings = recipe.objective(kept[1], classes) | {
        "learning_rate": min(0.1 * step_scale, 0.3),
        "num_leaves": min(max(len(kept[1]) // _ROWS_A_LEAF, 8), 31),
        "min_data_in_leaf": FEWEST_ROWS if small else 20,
        "feature_fraction_bynode": 0.5,
        "lambda_l2": 1.0,
        "seed": fold.seed % 2**31,
    }
    rounds = fold.rounds or round((100 if small else 200) / step_scale)
    return boost(settings, rounds, kept, None if fold.rounds else fold.at(fold.held[:10_000]), 15)


def _linear(fold: _Fold, recipe: Recipe) -> Learned:
    x, y, weight = fold.training(10_000)
    # One that stops short of the optimum is only a little more regularised.
    with one_blas_thread(), ignoring_warnings(sklearn.exceptions.ConvergenceWarning):
        model = recipe.linear(y).fit(x.astype(np.float64), y, weight)
    return convert_sklearn(model, torch.from_numpy(x[:64])), 1


LEARNERS: dict[str, Callable[[_Fold, Recipe], Learned]] = {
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
            yield self._fit(number, kept, held)

    def on_all_rows(self, rounds: int) -> Fitted:
        order = shuffles([derive(self.plan.seeds[0], "all rows")], len(self.rows))[0]
        return self._fit(-1, order, order[:0], rounds)[0]

    def _fit(
        self, number: int, kept: Tensor, held: Tensor, rounds: int | None = None
    ) -> tuple[Fitted, int]:
        seed = derive(self.plan.seeds[0], self.name, number) % 2**32
        fold = _Fold(self.rows, kept, held, self.plan.likelihood, seed, rounds)
        with taking_turns():  # scikit-learn changes the warning filters as it fits.
            function, rounds = LEARNERS[self.name](fold, self.recipe)
        return self.recipe.member(self.name, function, self.plan.likelihood), rounds
