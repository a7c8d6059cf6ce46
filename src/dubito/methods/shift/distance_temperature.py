"""A temperature that grows as an input gets less familiar, fitted on stand-in shifts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import as_doubles, doubles
from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.core.tensor_batch import InputBatch
from dubito.data.transforms.stand_ins import CLUSTERS, StandIn, look_up
from dubito.methods.minimising import minimise
from dubito.methods.shift.novelty import BANK_ROWS, Novelty
from dubito.methods.shift.proxy_shifts import affordable_rows, in_memory, shifted, without_a_cluster
from dubito.methods.shift.unlabelled import density_ratio_weights
from dubito.storage.records import Record
from dubito.uncertainty.distribution import Distribution, RowLosses
from dubito.uncertainty.scored import Scored

_KNOTS = (1.0, 2.0, 4.0, -2.0)
MAX_LOG_TEMPERATURE = 7.0
_PRIOR = 2.0


@dataclass(frozen=True, eq=False)
class DistanceTemperature(Record, kind="growth", holds_rows=False):
    """log T = `level` + Σ slope · max(0, how far a signal lies beyond a knot), with slopes ≥ 0."""

    novelty: Novelty
    knots: tuple[float, ...]
    """A knot below 0 counts downwards: features can also be too weak, as in fog."""
    slopes: Tensor
    level: float

    def __call__(self, x: InputBatch) -> Tensor:
        """(rows,) or (1,): each row's temperature. No other row and no gradient comes into it."""
        if not self.slopes.any():
            # The distances would change nothing, and a graph need not hold the banks.
            return doubles([self.level]).clamp(max=MAX_LOG_TEMPERATURE).exp()
        hinges = _hinges(self.novelty(x.detach()), self.knots)
        return _log_temperatures(hinges, self.level, self.slopes).exp()


class ScoredRows(NamedTuple):
    """How a model did on some rows, and how unfamiliar they were."""

    signals: Tensor
    scored: Scored


class ProxyShiftResults(NamedTuple):
    novelty: Novelty
    clean: ScoredRows
    stand_ins: list[ScoredRows]
    deployed: Tensor | None
    """The signals of the unlabelled rows."""


def score_on_proxy_shifts(
    fitted: Fitted, base: Method, entries: Sequence[str | StandIn], plan: Plan, data: Data
) -> ProxyShiftResults:
    """Try a model that `base` trained on the validation rows, as they are and under stand-ins."""
    device, most = plan.runtime.device, affordable_rows(fitted, plan, data)

    def novelty_of(model: Fitted, known: Data) -> tuple[Novelty, TensorRows]:
        rows = in_memory(known.validation_for("Fitting on stand-ins"), most)
        return Novelty.of(model, in_memory(known.train, BANK_ROWS), rows.x[:1000], device), rows

    def tried(model: Fitted, novelty: Novelty, rows: TensorRows) -> ScoredRows:
        return ScoredRows(novelty(rows.x.to(device)), model.scored(rows, plan))

    novelty, rows = novelty_of(fitted, data)
    stand_ins = [look_up(entry, rows.spec) for entry in entries if entry != CLUSTERS]
    found = (
        [tried(fitted, novelty, shifted(rows, stand_ins, most, plan.seeds[0]))] if stand_ins else []
    )
    if CLUSTERS in entries:
        second, rest, cluster = without_a_cluster(plan, data)
        model = base.fit(second, rest)
        found.append(tried(model, novelty_of(model, rest)[0], in_memory(cluster, most)))
    deployed = None if data.unlabelled is None else novelty(data.unlabelled.to(device))
    return ProxyShiftResults(novelty, tried(fitted, novelty, rows), found, deployed)


@torch.inference_mode(False)
@torch.enable_grad()
def fit_distance_temperature(
    results: ProxyShiftResults,
    caution: float,
    level: float | None = None,
    losses: Callable[[Distribution, Tensor], RowLosses] = lambda d, y: d.row_temperature_loss(y),
) -> DistanceTemperature:
    """Minimise the clean rows' loss plus `caution` times the stand-ins'.

    With a `level` given, ordinary rows keep it: only the knots from 2 outwards are used.
    """
    knots = _KNOTS if level is None else tuple(knot for knot in _KNOTS if abs(knot) >= 2)
    parts = [results.clean, *results.stand_ins]
    shares = [1.0] + [caution / len(results.stand_ins) for _ in results.stand_ins]
    sizes = [len(part.signals) for part in parts]
    counts = [as_doubles(part.scored.weights) for part in parts]
    weights = torch.cat(
        [(s * c / c.sum()).float() for c, s in zip(counts, shares, strict=True)]
    ).double()
    signals = torch.cat([part.signals for part in parts])
    if results.deployed is not None:
        weights = weights + density_ratio_weights([signals], results.deployed)
    hinges = _hinges(signals, knots)
    row_losses = [losses(part.scored.distribution, part.scored.targets) for part in parts]

    def objective(free: Tensor) -> Tensor:
        logs = _log_temperatures(hinges, free[0], free[1:]).split(sizes)
        total = weights @ torch.cat([f(t) for f, t in zip(row_losses, logs, strict=True)])
        # A normal prior, which matters only where the validation rows are few.
        return total + _PRIOR * free.square().sum() / sizes[0]

    bounds = [(-3, 5) if level is None else (level, level), *[(0, None)] * hinges.shape[1]]
    start = np.array([level or 0, *[0.0] * hinges.shape[1]])
    found = minimise(objective, start, bounds, maxiter=100)
    return DistanceTemperature(results.novelty, knots, torch.tensor(found[1:]), float(found[0]))


def _hinges(signals: Tensor, knots: Sequence[float]) -> Tensor:
    return torch.cat([(signals - k if k >= 0 else k - signals).clamp(min=0) for k in knots], 1)


def _log_temperatures(hinges: Tensor, level: float | Tensor, slopes: Tensor) -> Tensor:
    return (level + (hinges * slopes).sum(1)).clamp(max=MAX_LOG_TEMPERATURE)
