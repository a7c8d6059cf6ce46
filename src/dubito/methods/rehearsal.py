"""What a fitted method would have predicted, had it known only a part of its rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import scipy
import torch

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.core.splits import stacked
from dubito.core.trial import Trial, as_folds
from dubito.engine.loop import train
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.categorical import Categorical


@torch.no_grad()
def rehearsed(
    method: Method, fitted: Fitted, plan: Plan, trials: Sequence[Trial]
) -> list[Distribution]:
    """For each trial's tested rows. Unless the method knows better, one network stands in for it,
    and all of those train as one stack.
    """
    with torch.enable_grad():
        if (own := method.rehearse(fitted, plan, trials)) is not None:
            return own
        rows, folds = as_folds(trials)
        alike = plan.only(torch.zeros(len(trials), dtype=torch.int64))
        alike = replace(alike, samples=stacked(folds.kept), folds=stacked(folds.held))
        networks = train(alike, Data(rows))
    found = []
    for number, trial in enumerate(trials):
        network = networks.member(number)
        predicted = network.scored(trial.tested, plan).distribution
        if plan.likelihood.task == Categorical.task:
            # The errors are the stand-in's, and it is made as sure as the model is.
            some = trial.rows.take(trial.stopping)
            pair = (each.scored(some, plan).distribution for each in (network, fitted))
            found.append(predicted.tempered(_matching_temperature(*pair)))
        else:
            # The errors are the stand-in's, and the doubt is the model's own.
            claimed = fitted.scored(trial.tested, plan).distribution
            pairs = zip(*(p.marginals or [p] for p in (claimed, predicted)), strict=True)
            each = [own.matched_to(theirs.answers()) for own, theirs in pairs]
            found.append(claimed.with_marginals(each))
    return found


def _matching_temperature(stand_in: Distribution, own: Distribution) -> float:
    """The one at which the stand-in's mean entropy is nearest to the model's own."""

    def gap(log_temperature: float) -> float:
        entropies = stand_in.tempered(math.exp(log_temperature)).total_uncertainty()
        return abs(float(entropies.mean() - own.total_uncertainty().mean()))

    return math.exp(scipy.optimize.minimize_scalar(gap, bounds=(-2, 2), options={"xatol": 0.01}).x)
