"""What handing the least sure rows to a person does to the error and the cost."""

import numpy as np

from dubito.api.deciding import Rule
from dubito.evaluation.figures import figures_for
from dubito.likelihoods.scored import Scored
from dubito.report.assessment import Deferral

# With fewer rows left than this share, their error is mostly noise.
_SHARES = np.arange(0, 91, 2) / 100


def deferral(scored: Scored, unfamiliar: np.ndarray, rule: Rule | None) -> Deferral:
    """Unfamiliar rows go first, and then those with the greatest expected cost or error."""
    counting = scored.weights > 0
    scored, unfamiliar = scored.take(counting), unfamiliar[counting]
    doubts, errors, weights = scored.expected_errors(), scored.errors(), scored.weights
    if rule:
        doubts, costs, errors = rule.tried(scored)
    order = np.lexsort((doubts, unfamiliar))
    kept = weights[order].cumsum() / weights.sum()
    ends = np.unique(kept.searchsorted(1 - _SHARES).clip(max=len(kept) - 1))[::-1]
    shares = (1 - kept[ends]).clip(0)

    def among_kept(values: np.ndarray) -> np.ndarray:
        return (weights * values)[order].cumsum()[ends] / weights.sum() / kept[ends]

    found = Deferral(shares, figures_for(scored.prediction).typical_error(among_kept(errors)))
    if not rule:
        return found
    curve = among_kept(costs)
    if rule.defer is None:
        return found._replace(
            costs=curve, chosen={"cost": float(np.average(costs, weights=weights))}
        )
    deferred = rule(scored.distribution, unfamiliar)["deferred"]
    paid = {"cost": np.where(deferred, rule.defer, costs), "deferred": deferred}
    chosen = {name: float(np.average(each, weights=weights)) for name, each in paid.items()}
    return found._replace(costs=curve * (1 - shares) + rule.defer * shares, chosen=chosen)
