"""The families of a blend, and fitting each to the folds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from dubito.core.callbacks import stage
from dubito.core.fitted import Fitted
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.core.splits import Folds, Splitter
from dubito.core.trial import Trial
from dubito.methods.blend.fold_learners import FoldLearner, boosted_trees, forest, linear
from dubito.methods.blend.gaussian_process import ProcessLearner
from dubito.methods.blend.learner import Family, Learner, Task
from dubito.methods.blend.networks import NetworkLearner
from dubito.methods.blend.recipes import Recipe
from dubito.methods.blend.selection import Screen
from dubito.methods.blend.summaries import Summary
from dubito.methods.heads import fit_heads, heads_for
from dubito.nets.built_in import BuiltIn

NETWORKS, BOOSTING, PROCESS = "networks", "gradient-boosting", "gaussian-process"
OTHERS = ("forest", BOOSTING, "linear", PROCESS)
"""The families that a user may name."""


class _Heads(Learner):
    sees_features = True

    def fit(self, task: Task, screen: Screen | None) -> Family:
        heads, on_all_rows = fit_heads(task.whole.rows, [task.folds], task.plan)
        return Family(heads, task.whole, on_all_rows)

    def rehearse(
        self, trials: Sequence[Trial], plan: Plan, recipe: Recipe, blended: Fitted
    ) -> list[Fitted]:
        return [heads_for(trial, plan) for trial in trials]


# The likeliest to help come first, since each must add to those before it.
LEARNERS: dict[str, Learner] = {
    NETWORKS: NetworkLearner(),
    PROCESS: ProcessLearner(),
    BOOSTING: FoldLearner("boosting", boosted_trees),
    "forest": FoldLearner("forest", forest),
    "linear": FoldLearner("linear", linear, is_cheap=True),
    "forest on features": FoldLearner("forest", forest, sees_features=True),
    "heads": _Heads(),
}


def fit_families(
    others: Sequence[str],
    rows: TensorRows,
    divisions: list[Folds],
    plan: Plan,
    splitter: Splitter,
    recipe: Recipe,
) -> dict[str, Family]:
    """The networks, and then those of the `others` that add to them."""
    summary, plan = with_summary(rows, divisions[0], plan, splitter)
    whole = summary if summary.weight is None else Summary(rows)
    task = Task(plan, recipe, summary, whole, divisions)
    wanted = [NETWORKS, *others]
    if task.has_features:
        wanted += ["forest on features", "heads"] if "forest" in others else ["heads"]
    networks = cast(Family, LEARNERS[NETWORKS].fit(task, None))
    screen = Screen.of(networks.on_folds, summary.rows, task.folds, plan)
    families: dict[str, Family | None] = {NETWORKS: networks}
    for name, learner in LEARNERS.items():
        if name in wanted[1:]:
            with stage(plan.runtime.callbacks, f"fitting {name}"):
                families[name] = learner.fit(task, screen)
    return {name: family for name in wanted if (family := families[name])}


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
