"""How a blend trains its networks, wherever the user has not said."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.plan import Plan, likelihood_loss
from dubito.core.rows import Rows
from dubito.core.schedules import one_cycle
from dubito.core.splits import Folds, stacked
from dubito.core.trial import Trial, as_folds
from dubito.engine.loop import train
from dubito.methods.blend.learner import Family, Learner, Task
from dubito.methods.blend.recipes import Recipe
from dubito.methods.blend.selection import Screen
from dubito.nets.built_in import BuiltIn

_LARGE_TABLE, _FEWEST_BATCHES = 50_000, 20
# Fewer than in the blend itself. A model's error on new subjects and periods hardly changes.
_TRIAL_STEPS = 600


class NetworkLearner(Learner):
    """A network for each fold of every division, all in one stack."""

    def fit(self, task: Task, screen: Screen | None) -> Family:
        seen, recipe = task.summary, task.recipe
        plan = plan_for_folds(task.plan, seen.rows, task.divisions, recipe, recipe.fewest_steps)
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

    def rehearse(
        self, trials: Sequence[Trial], plan: Plan, recipe: Recipe, blended: Fitted
    ) -> list[Fitted]:
        rows, folds = as_folds(trials)
        largest = max((trial.rows for trial in trials), key=len)
        networks = train(plan_for_folds(plan, largest, [folds], recipe, _TRIAL_STEPS), Data(rows))
        return [networks.member(number) for number in range(len(trials))]


def plan_for_folds(
    plan: Plan, rows: Rows, divisions: Sequence[Folds], recipe: Recipe, fewest_steps: int
) -> Plan:
    """A member for each fold of each division, with a network that suits these rows."""
    kept = stacked([each for division in divisions for each in division.kept])
    held = stacked([each for division in divisions for each in division.held])
    plan = replace(plan.spawn(len(kept) // len(plan.seeds)), samples=kept, folds=held)
    if plan.loss is likelihood_loss and not plan.own_loss:
        plan = replace(plan, loss=recipe.loss())
    if not isinstance(plan.architecture, BuiltIn):
        # The rest was chosen for small MLPs, and could wreck another network.
        return plan
    if "net" in plan.unset:
        hidden = [64, 64] if len(rows) < _LARGE_TABLE else [128, 128]
        network = replace(plan.architecture, net=f"mlp(hidden={hidden})")
        plan = replace(plan, architecture=recipe.network(network, rows, plan))
    plan = plan.suggesting(optimizer="adamw", schedule=one_cycle)
    if plan.optimizer.name == "adamw":
        plan = plan.suggesting(lr=0.02, weight_decay=0.1)
    return _timed(plan, kept.shape[1], fewest_steps, recipe.effort)


def _timed(plan: Plan, rows: int, fewest_steps: int, effort: float) -> Plan:
    # Batches of one size, because a last one of a few rows would jolt the weights every epoch.
    batches = math.ceil(rows / min(max(0.75 * math.sqrt(rows), 32) / math.sqrt(effort), 512))
    plan = plan.suggesting(batch_size=math.ceil(rows / batches))
    if effort < 1 and "epochs" in plan.unset and plan.samples is not None:
        # Scoring a fold costs several steps, so a small table's epoch goes over its rows again.
        passes = math.ceil(_FEWEST_BATCHES / len(plan.batch_sizes(rows)))
        plan = replace(plan, samples=plan.samples.repeat(1, passes))
    steps = effort * max(10 * math.sqrt(rows), fewest_steps)
    plan = plan.suggesting(epochs=min(math.ceil(steps / len(plan.batch_sizes(rows))), 500))
    return plan.suggesting(patience=max(round(0.3 * plan.epochs), 5))
