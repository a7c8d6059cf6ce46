"""Hyper-deep ensembles: members that differ in their settings as well as their seeds.

    1. Train one model for each candidate, which is a choice of settings or of architecture.
    2. Select among them greedily, with replacement, by the mixture's validation loss.
    3. Train the selected candidates again from new seeds.
    4. From all of those models, add the one that most lowers that loss until there are enough.

Sources: Wenzel et al. 2020 (https://arxiv.org/abs/2006.13570); Zaidi et al. 2020
(https://arxiv.org/abs/2006.08573) for architectures. The pool is far smaller than theirs, and the
last step takes no model twice, or few validation rows could leave a lone member.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from dubito.core.data import Data
from dubito.core.fitted import Fitted, WithDetails, pooled
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.core.seeds import derive
from dubito.engine.networks import Networks
from dubito.errors import check_count
from dubito.methods.combining.members import Combination, Variant
from dubito.methods.combining.weights import greedy_weights
from dubito.methods.single import Single
from dubito.methods.subplans import per_member


@dataclass(frozen=True)
class HyperEnsemble(Combination):
    """An ensemble of `size` models, selected from a search over settings and then over seeds.

    `details_["members"]` names those that were kept.

    Parameters
    ----------
    members : list or None
        The candidates, as for `Stacking`. None is the estimator's own settings, and others with a
        random learning rate and weight decay.
    size : int
        How many models are kept.
    trials : int
        How many candidates there are if `members` lists none.
    seeds : int
        About how many new runs the selected candidates share; at least `size` − 1.

    Examples
    --------
    >>> print(HyperEnsemble(["mlp(hidden=[50])", "single(lr=0.01)"], size=3))
    hyper-ensemble(members=[single(net="mlp(hidden=[50])"), single(lr=0.01)], size=3)
    """

    size: int = 5
    trials: int = 6
    seeds: int = 6

    name = "hyper-ensemble"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("size", self.size)
        check_count("trials", self.trials)
        check_count("To have enough models to select from, seeds", self.seeds, self.size - 1)

    def resolve(self, plan: Plan, data: Data) -> Combination:
        members = self.members or (Single(), *_random_settings(plan, self.trials - 1))
        return Combination.resolve(replace(self, members=members), plan, data)

    def ignored_options(self, plan: Plan, data: Data) -> dict[str, str]:
        return {"trials": "members lists the candidates"} if self.members else {}

    def combine(self, members: list[tuple[Method, Plan]], data: Data) -> Fitted:
        rows = data.validation_for(self.name)
        counts = rows.weights.numpy()

        def scored(models: list[Fitted]) -> list[np.ndarray]:
            return [model.log_probs(rows, members[0][1]) for model in models]

        models = [member.fit(plan, data) for member, plan in members]
        names, logs = [str(member) for member, _ in members], scored(models)
        for index, weight in enumerate(greedy_weights(np.stack(logs), self.size, counts)):
            member, plan = members[index]
            if count := math.ceil(round(weight * self.seeds, 9)):
                more = _reseeded(member, plan.spawn(count), data, models[index])
                models += more
                names += [str(member)] * count
                logs += scored(more)
        kept = _forward_selection(np.stack(logs), self.size, counts)
        return WithDetails(
            pooled([models[i] for i in kept]), {"members": tuple(names[i] for i in kept)}
        )


def _random_settings(plan: Plan, count: int) -> list[Method]:
    """Log-uniform draws, spread evenly over each range."""
    rule = plan.optimizer
    # A rate that the user chose is probably near its limit, and the default is not.
    rates = rule.lr * (np.array([0.5, 10]) if "lr" in plan.unset else np.array([1 / 3, 3]))
    decay = rule.weight_decay or (1e-2 if rule.name == "adamw" else 1e-4)
    low, high = np.log([rates, [decay / 30, decay * 30]]).T
    shares = scipy.stats.qmc.LatinHypercube(2, rng=derive(plan.seeds[0], "search")).random(count)
    return [
        Variant(Single(), (("lr", float(f"{lr:.2g}")), ("weight_decay", float(f"{decay:.2g}"))))
        for lr, decay in np.exp(low + shares * (high - low))
    ]


def _reseeded(member: Method, plan: Plan, data: Data, first: Fitted) -> list[Fitted]:
    """A model for each of the plan's seeds. Lone networks train as one stack."""
    if isinstance(first, Networks) and first.members == 1:
        networks = member.fit(plan, data)
        assert isinstance(networks, Networks)
        return [networks.member(index) for index in range(networks.members)]
    return [member.fit(*alone) for alone in per_member(plan, data, "hyper-ensemble")]


def _forward_selection(log_probs: np.ndarray, size: int, counts: np.ndarray) -> list[int]:
    """From (models, rows): `size` distinct models, each the best addition to those before."""
    kept: list[int] = []
    for _ in range(size):
        rest = [index for index in range(len(log_probs)) if index not in kept]
        kept.append(
            max(rest, key=lambda i: scipy.special.logsumexp(log_probs[[*kept, i]], 0) @ counts)
        )
    return kept
