"""Fitting each family of a blend to its folds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import cast

from dubito.core.callbacks import stage
from dubito.core.data import Data
from dubito.core.fitted import Fitted, Pool
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows, shuffles
from dubito.core.seeds import derive, generator
from dubito.core.splits import Folds, Splitter
from dubito.engine.loop import train
from dubito.engine.networks import Networks
from dubito.likelihoods.categorical import Categorical
from dubito.methods.blend.gaussian_process import (
    MOST_FEATURES,
    MOST_ROWS,
    GaussianProcess,
    targets_for,
)
from dubito.methods.blend.kernel import Kernel
from dubito.methods.blend.learners import LEARNERS, Learner
from dubito.methods.blend.networks import plan_for_folds
from dubito.methods.blend.recipes import Recipe
from dubito.methods.blend.selection import Screen
from dubito.methods.blend.summaries import Summary
from dubito.methods.heads import fit_heads
from dubito.nets.built_in import BuiltIn
from dubito.process import one_blas_thread

PROCESS, ON_FEATURES = "gaussian-process", "forest on features"
OTHERS = (*LEARNERS, PROCESS)
_ROWS_A_LENGTH = 60


@dataclass(frozen=True, eq=False)
class Family:
    """Like models, one for each fold."""

    on_folds: Fitted
    sees: Summary
    on_all_rows: Callable[[], Fitted]
    """Fits it again."""
    alone: bool = False
    """Whether that one model always stands for the folds', which would cost too much to run."""

    def final(self, in_time: bool) -> Fitted:
        """What predicts new rows. In time, no fold's model has seen the newest, so none does."""
        return self.sees.around(self.on_all_rows() if in_time or self.alone else self.on_folds)

    def of_first(self, count: int) -> Family:
        """The family with only so many of its networks."""

        def few(networks: Fitted) -> Fitted:
            return cast(Networks, networks).first(count)

        return Family(few(self.on_folds), self.sees, lambda: few(self.on_all_rows()))


def fit_families(
    others: Sequence[str],
    rows: TensorRows,
    divisions: list[Folds],
    plan: Plan,
    splitter: Splitter,
    recipe: Recipe,
) -> dict[str, Family]:
    """The networks, for every division, and then the others, for the first."""
    folds = divisions[0]
    summary, plan = with_summary(rows, folds, plan, splitter)
    whole = summary if summary.weight is None else Summary(rows)
    networks = _networks(summary, divisions, plan, recipe)
    families: dict[str, Family | None] = {"networks": networks}
    screen = Screen.of(networks.on_folds, summary.rows, folds, plan)
    if PROCESS in others and not isinstance(plan.likelihood, Categorical):
        with stage(plan.runtime.callbacks, f"fitting {PROCESS}"), one_blas_thread():
            families[PROCESS] = _process(summary, folds, plan, screen)
    # The likeliest to help come first, since each must add to those before it.
    learners = {
        name: (name, summary) for name in ("boosting", "forest", "linear") if name in others
    }
    if summary is not whole and "forest" in others:
        learners[ON_FEATURES] = "forest", whole
    for name, (kind, seen) in learners.items():
        with stage(plan.runtime.callbacks, f"fitting {name}"):
            families[name] = _learned(Learner(kind, seen.rows, plan, recipe), seen, folds, screen)
    if summary is not whole:
        with stage(plan.runtime.callbacks, "fitting heads"):
            heads, on_all_rows = fit_heads(rows, [folds], plan)
            families["heads"] = Family(heads, whole, on_all_rows)
    order = ("networks", *others, ON_FEATURES, "heads")
    return {name: family for name in order if (family := families.get(name))}


def with_summary(
    rows: TensorRows, folds: Folds, plan: Plan, splitter: Splitter
) -> tuple[Summary, Plan]:
    """The rows with a few scores for any backbone's features, and the plan for such rows."""
    net = plan.architecture
    # A user's module expects every feature.
    if not (
        isinstance(net, BuiltIn) and net.mean is None and 0 < rows.spec.embedded < net.shape[0]
    ):
        return Summary(rows), plan
    summary = Summary.of(rows, plan.likelihood.as_numbers(rows.y), folds, splitter)
    return summary, replace(plan, architecture=replace(net, shape=summary.rows.spec.shape))


def _networks(seen: Summary, divisions: list[Folds], plan: Plan, recipe: Recipe) -> Family:
    plan = plan_for_folds(plan, seen.rows, divisions, recipe, recipe.fewest_steps)
    data = Data(seen.rows)
    networks = train(plan, data)
    if seen.rows.info.time is not None and plan.patience is not None:
        # These calibrate the final networks, which have no rows to stop on. Had they stopped at
        # their best, they would seem better than those are.
        plan = replace(plan, epochs=networks.best_epochs() or plan.epochs, patience=None)
        networks = train(plan, data)

    def on_all_rows() -> Fitted:
        again = replace(plan, samples=None, folds=None, likelihood=networks.likelihood)
        return train(again, replace(data, refitting=True))

    return Family(networks, seen, on_all_rows)


def _learned(learner: Learner, seen: Summary, folds: Folds, screen: Screen) -> Family | None:
    each, alone = learner.on_folds(folds), learner.name != "linear"
    first, first_rounds = next(each)
    if alone and not screen.passes(first, seen.rows):
        return None
    if alone and folds.are_one:  # Those may be the user's own validation rows, which stay unseen.
        return Family(first, seen, lambda: first)
    models, rounds = zip((first, first_rounds), *each, strict=True)
    on_all_rows = partial(learner.on_all_rows, max(round(fmean(rounds)), 1))
    return Family(Pool(models), seen, on_all_rows, alone)


def _process(seen: Summary, folds: Folds, plan: Plan, screen: Screen) -> Family | None:
    rows, seed, likelihood = seen.rows, derive(plan.seeds[0], PROCESS), plan.likelihood
    if len(rows) > MOST_ROWS or rows.x.shape[1] > MOST_FEATURES:
        return None
    known = [rows.take(kept) for kept in folds.kept]
    rng, targets = generator(seed), [targets_for(own, likelihood) for own in known]
    rough = Kernel.found_for(targets[0], rng)
    # A kernel that has seen a fold's rows flatters it, unless rows far outnumber its lengths.
    shared = len(rows) > _ROWS_A_LENGTH * rough.lengths.numel()
    kernel = rough.refined_on(targets[0], rng)
    kernel = kernel.refined_on(targets[0], rng) if shared else kernel
    first = GaussianProcess.of(known[0], likelihood, kernel)
    if not screen.passes(first, rows):
        return None
    if folds.are_one:
        return Family(first, seen, lambda: first, alone=True)
    kernels = [kernel] * len(folds)
    if not shared:
        kernels[1:] = [rough.refined_on(own, rng) for own in targets[1:]]
    pairs = zip(known[1:], kernels[1:], strict=True)
    each = (first, *(GaussianProcess.of(own, likelihood, k) for own, k in pairs))

    @one_blas_thread()
    def on_all_rows() -> Fitted:
        shuffled = rows.take(shuffles([seed], len(rows))[0])
        return GaussianProcess.of(shuffled, likelihood, Kernel.mean_of(kernels))

    return Family(Pool(each), seen, on_all_rows, alone=True)
