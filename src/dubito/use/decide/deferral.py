"""What handing the least sure rows to a person does to the error and the cost."""

from typing import NamedTuple

import numpy as np

from dubito.report.text import show_score
from dubito.uncertainty.likelihoods.regression_mixture import RegressionMixture
from dubito.uncertainty.scored import Scored
from dubito.use.decide.rules import Rule

# With fewer rows left than this share, their error is mostly noise.
_SHARES = np.arange(0, 91, 2) / 100


class Deferral(NamedTuple):
    """As more rows are deferred: the error on the rest, and with costs, the cost of a row."""

    shares: np.ndarray
    errors: np.ndarray
    costs: np.ndarray | None = None
    chosen: dict[str, float] | None = None
    """The "cost" under the user's rule, and the share "deferred" if deferral has a price."""

    def cost_sentence(self) -> str:
        if not (chosen := self.chosen):
            return ""
        share = f", with {chosen['deferred']:.1%} of them deferred" if "deferred" in chosen else ""
        cost = show_score("cost", chosen["cost"])
        return f"At the given costs, the model's decisions cost {cost} a row{share}."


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

    is_number = isinstance(scored.distribution, RegressionMixture)
    found = Deferral(shares, np.sqrt(among_kept(errors)) if is_number else among_kept(errors))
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
