"""Fitting each family of a blend to its folds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from torch import Tensor

from dubito.core.callbacks import stage
from dubito.core.data import Data
from dubito.core.fitted import Fitted, Pool
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows, shuffles
from dubito.core.seeds import derive
from dubito.core.splits import Folds, Splitter
from dubito.engine.loop import train
from dubito.engine.networks import Networks
from dubito.likelihoods.categorical import Categorical
from dubito.methods.blend.gaussian_process import MOST_FEATURES, MOST_ROWS, GaussianProcess
from dubito.methods.blend.kernel import Kernel
from dubito.methods.blend.learners import LEARNERS, Learner
from dubito.methods.blend.networks import plan_for_folds
from dubito.methods.blend.recipes import Recipe
from dubito.methods.blend.summaries import Summary
from dubito.methods.heads import fit_heads
from dubito.nets.built_in import BuiltIn

PROCESS, ON_FEATURES = "gaussian-process", "forest on features"
OTHERS = (*LEARNERS, PROCESS)
# With a squared error clearly over this many times a network's, a process is not worth its time.
_WORTHWHILE, _TRIAL_ROWS = 1.15, 2000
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
    summary, plan = with_summary(rows, divisions[0], plan, splitter)
    whole = summary if summary.weight is None else Summary(rows)
    families = {"networks": _networks(summary, divisions, plan, recipe)}
    learners = {name: (name, summary) for name in others if name in LEARNERS}
    if summary is not whole and "forest" in others:
        learners[ON_FEATURES] = "forest", whole
    for name, (kind, seen) in learners.items():
        with stage(plan.runtime.callbacks, f"fitting {name}"):
            learner = Learner(kind, seen.rows, plan, recipe)
            families[name] = _learned(learner, seen, divisions[0])
    if PROCESS in others and not isinstance(plan.likelihood, Categorical):
        with stage(plan.runtime.callbacks, f"fitting {PROCESS}"):
            families |= _process(families["networks"], divisions[0], plan)
    if summary is not whole:
        with stage(plan.runtime.callbacks, "fitting heads"):
            heads, on_all_rows = fit_heads(rows, divisions[:1], plan)
            families["heads"] = Family(heads, whole, on_all_rows)
    return families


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


def _learned(learner: Learner, seen: Summary, folds: Folds) -> Family:
    alone = learner.name != "linear"
    if alone and folds.are_one:  # Those may be the user's own validation rows, which stay unseen.
        first, _ = learner.on_folds(replace(folds, held=folds.held[:1], kept=folds.kept[:1]))
        return Family(first, seen, lambda: first)
    fitted, rounds = learner.on_folds(folds)
    return Family(fitted, seen, partial(learner.on_all_rows, rounds), alone)


def _process(networks: Family, folds: Folds, plan: Plan) -> dict[str, Family]:
    """Nothing, if the table is too large or the process does badly on the first fold."""
    rows, seed = networks.sees.rows, derive(plan.seeds[0], PROCESS)
    if len(rows) > 3 * MOST_ROWS or rows.x.shape[1] > MOST_FEATURES:
        return {}

    def fit(positions: Tensor, *kernels: Kernel) -> GaussianProcess:
        return GaussianProcess.of(rows.take(positions[:MOST_ROWS]), plan.likelihood, seed, kernels)

    first, held = fit(folds.kept[0]), rows.take(folds.held[0][:_TRIAL_ROWS])
    ours, theirs = (model.scored(held, plan) for model in (first, networks.on_folds))
    theirs = theirs._replace(distribution=theirs.distribution.member(0))
    excess = (ours.errors() - _WORTHWHILE * theirs.errors()) * ours.weights
    if excess.mean() > 2 * excess.std() / len(excess) ** 0.5:
        return {}
    if folds.are_one:
        return {PROCESS: Family(first, networks.sees, first.in_cells, alone=True)}
    # A kernel that has seen a fold's rows flatters it, unless rows far outnumber its lengths.
    shared = [first.kernel] if len(rows) > _ROWS_A_LENGTH * first.kernel.lengths.numel() else []
    each = (first, *(fit(kept, *shared) for kept in folds.kept[1:]))
    kernels = shared or [process.kernel for process in each]

    def on_all_rows() -> Fitted:
        return fit(shuffles([seed], len(rows))[0], *kernels).in_cells()

    return {PROCESS: Family(Pool(each), networks.sees, on_all_rows, alone=True)}
