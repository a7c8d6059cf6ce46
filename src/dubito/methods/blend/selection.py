"""Which of a blend's families earn the cost of fitting and running them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.fitted import Fitted
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.core.splits import Folds
from dubito.methods.blend.horizon import as_seen
from dubito.methods.blend.mix import LEAST_SHARE, Mix
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.scored import Scored

_NEGLIGIBLE = 0.02
# Of the squared error. For a number that is worth half as many nats.
_LEAST_GAIN = 0.006
# With fewer rows every family is cheap, and a gain so small cannot be measured.
_FEWEST_ROWS, _MOST_SCREENED = 2000, 4000
_SHARES = torch.linspace(0, 1, 11, dtype=torch.float64)


@dataclass(eq=False)
class Screen:
    """Tries each family on the first fold of a large table, before the others are fitted."""

    plan: Plan
    folds: Folds
    positions: Tensor
    truth: Tensor
    """(rows, classes) of flags, or (rows, 1) targets."""
    weights: Tensor
    best: Tensor
    """What the families that have passed expect of those, mixed."""

    @classmethod
    def of(cls, networks: Fitted, rows: TensorRows, folds: Folds, plan: Plan) -> Screen:
        positions = folds.held[0][:_MOST_SCREENED]
        held = rows.take(positions)
        predicted = networks(as_seen(held.x, rows, folds, positions).to(plan.runtime.device))
        predicted = predicted if folds.are_one else predicted.member(0)
        y, best = held.scored_by(predicted, plan.likelihood).targets, predicted.expectations()
        weights = held.weights
        if best.shape[1] > 1:
            return cls(plan, folds, positions, F.one_hot(y, best.shape[1]), weights, best)
        # By each row's own spread, or a few wide rows would decide.
        variances = predicted.total_uncertainty()
        weights = weights / (variances + variances.quantile(0.25))
        return cls(plan, folds, positions, y[:, None], weights, best)

    def passes(self, model: Fitted, rows: TensorRows) -> bool:
        """Whether the first fold's model lowers the squared error of those before it."""
        # In time, the first fold is the least like the future.
        if len(rows) <= _FEWEST_ROWS or rows.info.time is not None:
            return True
        x = as_seen(rows.x[self.positions], rows, self.folds, self.positions)
        mixed = self.best.lerp(model(x).expectations(), _SHARES[:, None, None])
        errors = (mixed - self.truth).square().sum(2) @ self.weights
        if passes := bool(errors.min() < (1 - _LEAST_GAIN) * errors[0]):
            self.best = mixed[errors.argmin()]
        return passes


def needs_every_network(mix: Mix, tested: Scored) -> bool:
    """Whether the networks' share is far enough above its floor to pay for every division's."""
    return len(tested.y) <= _FEWEST_ROWS or mix.shares[0] > 1.5 * LEAST_SHARE


def worthwhile(
    parts: dict[str, Distribution], fit: Callable[[list[Distribution]], Mix]
) -> tuple[tuple[str, ...], Mix]:
    """The families to keep, and their mix. `parts` are their out-of-fold predictions."""
    mix = fit([*parts.values()])
    names = [name for name, share in zip(parts, mix.shares, strict=True) if share > _NEGLIGIBLE]
    return tuple(names), mix if len(names) == len(parts) else fit([parts[name] for name in names])
