"""A blend in small for each trial: the families that it kept, in the mix that it found."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.nn import functional as F

from dubito.core.fitted import Fitted
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.core.splits import Splitter
from dubito.core.trial import Trial
from dubito.methods.blend.families import LEARNERS, with_summary
from dubito.methods.blend.recipes import Recipe
from dubito.methods.blend.summaries import Summary
from dubito.nets.built_in import BuiltIn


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
    for learner in (LEARNERS[name] for name in names):
        if learner.sees_features:
            found.append(learner.rehearse(trials, plan, recipe, blended))
        else:
            models = learner.rehearse(seen, small, recipe, blended)
            found.append([own.around(model) for own, model in zip(summaries, models, strict=True)])
    return list(zip(*found, strict=True))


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
