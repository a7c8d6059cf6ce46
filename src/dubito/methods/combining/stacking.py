"""Stacking.

Every member is cross-validated, and their out-of-fold predictions decide the weights of a mixture:
the convex weights with the lowest negative log likelihood, or those of a greedy selection. The
members that get any weight are then trained on all of the rows.

Sources: Wolpert 1992 (https://doi.org/10.1016/S0893-6080%2805%2980023-1); Yao et al. 2018
(https://doi.org/10.1214/17-BA1091) for stacking distributions; Caruana et al. 2004
(https://doi.org/10.1145/1015330.1015432).
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.core.seeds import derive
from dubito.errors import DubitoError, check_choice, check_count
from dubito.methods.combining.members import Combination
from dubito.methods.combining.weights import convex_weights, greedy_weights, weighted_pool
from dubito.methods.subplans import restricted


@dataclass(frozen=True)
class Stacking(Combination):
    """Heterogeneous `members`, mixed in the weights that suit their out-of-fold predictions.

    Parameters
    ----------
    members : list or None
        The models to mix: methods, estimators, scikit-learn models, or strings for them. None takes
        three that suit the data.
    folds : int
        How many folds each member is cross-validated on. With 0 each trains once, and the
        validation rows decide.
    meta : str
        "convex" finds the weights with the lowest negative log likelihood. "greedy" selects members
        one at a time, with replacement.
    picks : int
        The most selections that "greedy" makes.

    Examples
    --------
    >>> print(Stacking(["ensemble", "mlp(hidden=[50])", "gradient-boosting"], meta="greedy"))
    stacking(members=[ensemble, single(net="mlp(hidden=[50])"), gradient-boosting], meta=greedy)
    """

    folds: int = 3
    meta: str = "convex"
    picks: int = 20

    name = "stacking"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("folds", self.folds, 2 if self.folds else 0)
        check_choice("meta", self.meta, ["convex", "greedy"])
        check_count("picks", self.picks)

    def ignored_options(self, plan: Plan, data: Data) -> dict[str, str]:
        return {} if self.meta == "greedy" else {"picks": "only meta=greedy makes picks"}

    def combine(self, members: list[tuple[Method, Plan]], data: Data) -> Fitted:
        models: list[Fitted | None] = [None] * len(members)
        if self.folds:
            logs, counts = self._out_of_fold(members, data)
        else:
            rows, scores = data.validation_for("With folds=0, stacking"), []
            for index, (member, plan) in enumerate(members):
                models[index] = model = member.fit(plan, data)
                scores.append(model.log_probs(rows, plan))
            logs, counts = np.stack(scores), rows.weights.numpy()
        if self.meta == "greedy":
            weights = greedy_weights(logs, self.picks, counts)
        else:
            weights = convex_weights(logs, counts)
        for index in weights.nonzero()[0].tolist():
            member, plan = members[index]
            models[index] = models[index] or member.fit(plan, data)
        names = tuple(str(member) for member, _ in members)
        notes = {"members": names, "nll": -np.average(logs, 1, counts)}
        return weighted_pool(models, weights, notes)

    def _out_of_fold(
        self, members: list[tuple[Method, Plan]], data: Data
    ) -> tuple[np.ndarray, np.ndarray]:
        """(members, rows) of log probabilities from models that never saw the row; its weight."""
        if len(data.train) < 2 * self.folds:
            raise DubitoError(
                f"stacking cannot make {self.folds} folds of {len(data.train)} rows. "
                "Give more rows, or lower folds."
            )
        _, first = members[0]
        folds = data.splitter.folds(data.train, self.folds, derive(first.seeds[0], "folds"))
        logs = np.empty((len(members), len(data.train)))
        for fold in range(len(folds)):
            inside, outside = folds.kept[fold].sort().values, folds.held[fold].sort().values
            for index, (member, plan) in enumerate(members):
                fold_plan = replace(plan, seeds=(derive(plan.seeds[0], "fold", fold),))
                model = member.fit(*restricted(fold_plan, data, inside))
                logs[index, outside.numpy()] = model.log_probs(data.train.take(outside), plan)
        tested = torch.cat(folds.held).unique()
        return logs[:, tested.numpy()], data.train.weights[tested].numpy()
