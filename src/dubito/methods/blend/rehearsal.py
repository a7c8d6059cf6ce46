"""A blend in small for each trial: the families that it kept, in the mix that it found."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.nn import functional as F

from dubito.core.callbacks import stage
from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.core.seeds import generator
from dubito.core.splits import Splitter
from dubito.core.trial import Trial, as_folds
from dubito.engine.loop import train
from dubito.methods.blend.families import ON_FEATURES, PROCESS, with_summary
from dubito.methods.blend.gaussian_process import GaussianProcess, targets_for
from dubito.methods.blend.kernel import Kernel
from dubito.methods.blend.learners import LEARNERS, Learner
from dubito.methods.blend.networks import plan_for_folds
from dubito.methods.blend.recipes import Recipe
from dubito.methods.blend.summaries import Summarised, Summary
from dubito.methods.heads import heads_for
from dubito.nets.built_in import BuiltIn
from dubito.process import one_blas_thread
from dubito.storage.records import walk

# Fewer than in the blend itself. A model's error on new subjects and periods hardly changes.
_STEPS, _PROCESS_ROWS = 600, 1200


def families_for(
    trials: Sequence[Trial], names: Sequence[str], blended: Fitted, plan: Plan, recipe: Recipe
) -> list[tuple[Fitted, ...]]:
    """For each trial, a model of each of the families that have these `names` in `blended`."""
    plan = plan.only(torch.zeros(1, dtype=torch.int64))
    summaries = _summaries(trials, plan)
    seen = [trial._replace(rows=own.rows) for trial, own in zip(trials, summaries, strict=True)]
    small = plan
    if isinstance(net := plan.architecture, BuiltIn):
        small = replace(plan, architecture=replace(net, shape=seen[0].rows.spec.shape))
    found: list[list[Fitted]] = []
    for name in names:
        if name == "heads":
            found.append([heads_for(trial, plan) for trial in trials])
        elif name == ON_FEATURES:
            found.append(_learned("forest", trials, plan, recipe))
        else:
            models = _family(name, seen, blended, small, recipe)
            found.append([own.around(model) for own, model in zip(summaries, models, strict=True)])
    return list(zip(*found, strict=True))


def _family(
    name: str, trials: Sequence[Trial], blended: Fitted, plan: Plan, recipe: Recipe
) -> list[Fitted]:
    if name in LEARNERS:
        return _learned(name, trials, plan, recipe)
    if name == PROCESS:
        # A summary's scores differ from trial to trial, so the blend's kernel may not suit them.
        summarised = any(walk(blended, Summarised))
        kernel, found = next(walk(blended, GaussianProcess)).kernel, list[Fitted]()
        with one_blas_thread():
            for trial in trials:
                rows = trial.rows.take(torch.arange(len(trial.rows))[:_PROCESS_ROWS])
                if summarised:
                    targets = targets_for(rows, plan.likelihood)
                    kernel = Kernel.found_for(targets, generator(plan.seeds[0], PROCESS))
                found.append(GaussianProcess.of(rows, plan.likelihood, kernel))
        return found
    rows, folds = as_folds(trials)
    largest = max((trial.rows for trial in trials), key=len)
    networks = train(plan_for_folds(plan, largest, [folds], recipe, _STEPS), Data(rows))
    return [networks.member(number) for number in range(len(trials))]


def _learned(name: str, trials: Sequence[Trial], plan: Plan, recipe: Recipe) -> list[Fitted]:
    rows, folds = as_folds(trials)
    with stage(plan.runtime.callbacks, f"rehearsing {name}"):
        return [model for model, _ in Learner(name, rows, plan, recipe).on_folds(folds)]


def _summaries(trials: Sequence[Trial], plan: Plan) -> list[Summary]:
    """Each trial's own, with scores of 0 added so that all are of one width."""
    splitter, each = Splitter(plan.likelihood.strata), []
    for trial in trials:
        rows = replace(trial.rows, info=replace(trial.rows.info, time=None))
        each.append(with_summary(rows, splitter.folds(rows, 3, 0), plan, splitter)[0])
    width = max(own.rows.x.shape[1] for own in each)
    return [_padded(own, width) for own in each]


def _padded(summary: Summary, width: int) -> Summary:
    if summary.weight is None or summary.bias is None:
        return summary
    rows, more = summary.rows, (0, width - summary.rows.x.shape[1])
    rows = TensorRows(F.pad(rows.x, more), rows.y, replace(rows.spec, shape=(width,)), rows.info)
    return Summary(rows, F.pad(summary.weight, more), F.pad(summary.bias, more))
