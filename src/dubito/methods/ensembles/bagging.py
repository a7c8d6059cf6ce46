"""Bagging.

Each member keeps one bootstrap sample of the rows for the whole run. About 37% of the rows are
left out of it, so every row can be scored by the members that never met it.

Source: Breiman 1996 (https://doi.org/10.1007/BF00058655).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted, Pool, WithDetails
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan
from dubito.errors import DubitoError, check_count
from dubito.methods.single import Single
from dubito.storage.records import UNSTORED
from dubito.uncertainty.scored import Scored


@dataclass(frozen=True)
class Bagging(Method):
    """Members trained on bootstrap samples; `details_["out_of_bag"]` has their scores.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int
        How many bootstrap samples there are; at least 2.
    """

    base: Method = Single()
    members: int = 10

    name = "bagging"
    traits = Trait.CROSS_FITS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("members", self.members, 2)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        if plan.penalty:
            raise DubitoError("A penalty needs members that share rows. Put bagging around it.")
        plan = plan.spawn(self.members)
        bags = data.splitter.bootstrap(data.train, plan.seeds)
        bags = bags if plan.samples is None else plan.samples.gather(1, bags)
        fitted = self.base.fit(replace(plan, samples=bags), data)
        unseen = torch.ones(bags.shape, dtype=torch.bool).scatter(1, bags, False)
        bagged = Bagged(fitted, {}, unseen)
        return replace(bagged, notes={"out_of_bag": _scores(bagged.out_of_bag(plan, data))})


@dataclass(frozen=True, eq=False, repr=False)
class Bagged(WithDetails, kind="bagged", holds_rows=False):
    unseen: Tensor | None = field(default=None, metadata=UNSTORED)
    """(bags, training rows)."""

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        if data.validation is not None:
            return self.base.held_out(plan, data)
        # So few rows come in one part. To predict them `again` would take every member.
        found = next(self.out_of_bag(plan, data, self.affordable_rows(plan)), None)
        return None if found is None else found._replace(rows=None, again=None)

    def out_of_bag(self, plan: Plan, data: Data, most: int | None = None) -> Iterator[Scored]:
        """Each training row that some bag left out, predicted by those bags' members."""
        assert self.unseen is not None
        sizes: Any = self.members // len(self.unseen)
        if isinstance(self.base, Pool) and len(self.base.parts) == len(self.unseen):
            sizes = [part.members for part in self.base.parts]
        rows = self.unseen.any(0).nonzero()[:, 0]
        # In time, those members have seen the row's future.
        if not len(rows) or data.train.info.time is not None:
            return
        step = math.ceil(len(rows) / most) if most else 1
        for index in rows[::step].split(2**16):
            scored = self.scored(data.train.take(index), plan)
            # The floor is for a gate that gives a row's unseen members no weight at all.
            own = index if scored.origin is None else index[scored.origin]
            unseen = torch.from_numpy(self.unseen[:, own].numpy().repeat(sizes, 0))
            weights = (scored.distribution.weights + 1e-300) * unseen
            predicted = replace(scored.distribution, weights=weights / weights.sum(0))
            yield scored._replace(distribution=predicted)


def _scores(parts: Iterator[Scored]) -> dict[str, float]:
    rows, total, nll, errors = 0, 0.0, 0.0, 0.0
    for part in parts:
        rows += len(part.y if part.origin is None else np.unique(part.origin))
        total += float(part.weights.sum())
        nll -= float(part.log_prob() @ part.weights)
        errors += float(part.errors() @ part.weights)
    if not rows:
        return {"rows": 0}
    name, score = part.distribution.main_scores[0], part.distribution.error_score(errors / total)
    return {"rows": rows, "nll": nll / total, name: score}
