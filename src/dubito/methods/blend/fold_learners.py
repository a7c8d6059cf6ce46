"""A blend's trees and its linear model, which are fitted fold by fold and sized to the table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from dubito.core.callbacks import stage
from dubito.core.fitted import Fitted, Pool
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows, shuffles
from dubito.core.seeds import derive
from dubito.core.trial import Trial, as_folds
from dubito.lazy import sklearn
from dubito.methods.blend.boosted_trees import Examples, boost
from dubito.methods.blend.learner import Family, Learner, Task
from dubito.methods.blend.recipes import Recipe
from dubito.methods.blend.selection import Screen
from dubito.methods.combining.sklearn_conversion import convert_sklearn
from dubito.nets.tabular import Function
from dubito.nets.trees import Trees
from dubito.process import ignoring_warnings, one_blas_thread, taking_turns
from dubito.storage.records import FEWEST_ROWS
from dubito.uncertainty.likelihoods.base import Likelihood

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


def forest(fold: _Fold, recipe: Recipe) -> Learned:
    x, y, weight = fold.training(10_000)
    leaf = max(len(y) // 4000, 1) if recipe.teaches else FEWEST_ROWS
    model = recipe.forest(min_samples_leaf=leaf, random_state=fold.seed)
    threads = torch.get_num_threads() if x.size > _FEWEST_THREADED else None
    model.set_params(n_jobs=threads).fit(x, y, weight).set_params(n_jobs=None)
    trees = convert_sklearn(model, torch.from_numpy(x[:64]))
    return trees.compact() if isinstance(trees, Trees) else trees, 1


def boosted_trees(fold: _Fold, recipe: Recipe) -> Learned:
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


def linear(fold: _Fold, recipe: Recipe) -> Learned:
    x, y, weight = fold.training(10_000)
    # One that stops short of the optimum is only a little more regularised.
    with one_blas_thread(), ignoring_warnings(sklearn.exceptions.ConvergenceWarning):
        model = recipe.linear(y).fit(x.astype(np.float64), y, weight)
    return convert_sklearn(model, torch.from_numpy(x[:64])), 1


@dataclass(frozen=True, eq=False)
class FoldLearner(Learner):
    name: str
    """Of its random stream, and as `Recipe.member` knows it."""
    learn: Callable[[_Fold, Recipe], Learned]
    is_cheap: bool = False
    """If so, it needs no screening, and every fold's model is kept."""
    sees_features: bool = False

    def fit(self, task: Task, screen: Screen | None) -> Family | None:
        seen, folds = task.whole if self.sees_features else task.summary, task.folds
        fit = partial(self._fit, seen.rows, task.plan, task.recipe)
        each = (fit(number, folds.kept[number], held) for number, held in enumerate(folds.held))
        first, first_rounds = next(each)
        if not self.is_cheap:
            if screen and not screen.passes(first, seen.rows):
                return None
            if folds.are_one:  # Those may be the user's own validation rows, which stay unseen.
                return Family(first, seen, lambda: first)
        models, rounds = zip((first, first_rounds), *each, strict=True)

        def on_all_rows() -> Fitted:
            order = shuffles([derive(task.plan.seeds[0], "all rows")], len(seen.rows))[0]
            return fit(-1, order, order[:0], max(round(fmean(rounds)), 1))[0]

        return Family(Pool(models), seen, on_all_rows, alone=not self.is_cheap)

    def rehearse(
        self, trials: Sequence[Trial], plan: Plan, recipe: Recipe, blended: Fitted
    ) -> list[Fitted]:
        rows, folds = as_folds(trials)
        fit = partial(self._fit, rows, plan, recipe)
        with stage(plan.runtime.callbacks, f"rehearsing {self.name}"):
            return [fit(n, folds.kept[n], held)[0] for n, held in enumerate(folds.held)]

    def _fit(
        self,
        rows: TensorRows,
        plan: Plan,
        recipe: Recipe,
        number: int,
        kept: Tensor,
        held: Tensor,
        rounds: int | None = None,
    ) -> tuple[Fitted, int]:
        seed = derive(plan.seeds[0], self.name, number) % 2**32
        fold = _Fold(rows, kept, held, plan.likelihood, seed, rounds)
        with taking_turns():  # scikit-learn changes the warning filters as it fits.
            function, rounds = self.learn(fold, recipe)
        return recipe.member(self.name, function, plan.likelihood), rounds
