"""What a period's drifted columns do to the predictions, and what the calendar alone does."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.data.sources import InMemory
from dubito.data.tables.frame import Frame, UnseenValues
from dubito.uncertainty.distribution import Distribution
from dubito.use.drift.background import Background, owners
from dubito.use.drift.watch import DriftMonitor
from dubito.use.explain.explainer import Explainer
from dubito.use.explain.parts import Columns
from dubito.use.explain.shapley import sampled
from dubito.use.explain.unfamiliar import nearest_without
from dubito.use.explain.words import amount
from dubito.use.monitor.estimate import expected_of
from dubito.use.monitor.forecast import Expected
from dubito.use.predict.calibrated import Calibrated

_ROUNDS, _MOST_FLAGGED = 4, 200


@dataclass(frozen=True, eq=False)
class Effects:
    """For a model of a table."""

    model: Calibrated
    background: Background
    time: str | None
    """The column that gave the periods."""

    @cached_property
    def calendar(self) -> set[str]:
        assert self.model.reference
        known = self.background.calendar(self.model.inputs, self.model.reference.profiles)
        return {name for name in self._owners[0] if name in known or name == self.time}

    def of(self, rows: InMemory, columns: list[str]) -> dict[str, tuple[float, str]]:
        """How far each moves the mean prediction: in the target's standard deviations, in words.

        The columns are the players, and are absent where they have the training rows' values.
        """
        known = filter(self.model.predictor.responds_to, columns)
        if not (columns := [name for name in known if name in self._owners[0]]):
            return {}
        parts = self._paired(rows, columns)
        value = partial(self._explainer.outputs, parts)
        shifts = sampled(value, len(columns), len(parts.rows), 1, parts.step).values
        found = dict.fromkeys(columns, (-1.0, ""))
        each = zip(self._explainer.each_target(shifts), self._spreads(rows), strict=True)
        for (target, classes, own), spread in each:
            for name, shift in zip(columns, own[:, :-1], strict=True):
                place = 1 if len(classes) == 2 else np.abs(shift).argmax()
                about = [repr(str(classes[place]))] if len(classes) else []
                about += [repr(target)] if target else []
                words = " for ".join([amount(shift[place], bool(len(classes))), *about])
                found[name] = max(found[name], (float(np.linalg.norm(shift) / spread), words))
        return found

    def out_of_season(self, rows: InMemory) -> list[Expected]:
        """For each target, some of the rows as they would be at any time of the training period."""
        return expected_of(self._without(rows, sorted(self.calendar)))

    def unfamiliar_at_any_time(self, flagged: InMemory, monitor: DriftMonitor) -> float:
        """The share of these rows that no other date would make familiar."""
        inputs, some = self.model.inputs, _spread_over(flagged, min(flagged.rows, _MOST_FLAGGED))
        names, places = self._owners
        absent = np.array([[name in self.calendar for name in names]])
        each = (Columns(names, places, x[None], self.background.rows) for x in inputs.encode(some))
        still = np.array([nearest_without(monitor, parts, absent)[0] > 1 for parts in each])
        if isinstance(inputs, Frame):
            unseen = UnseenValues(inputs)
            still |= unseen.add_by_column(inputs.read(some))[~absent[0]].any(0)
            still |= unseen.add_constants(some)
        return float(still.mean())

    def _paired(self, rows: InMemory, columns: list[str]) -> Columns:
        """Rows from all over, each with one background row, in which only `columns` may change."""
        background = self.background.rows.repeat(_ROUNDS, 1)
        names, places = self._owners
        players = pd.Index(columns)
        own = torch.from_numpy(players.get_indexer(pd.Index(names)) % (len(players) + 1))
        some = _spread_over(rows, len(background))
        x = self.model.inputs.encode(some)
        return Columns([*players], own[places], x, background, self._explainer.given(some))

    def _without(self, rows: InMemory, columns: list[str]) -> Distribution:
        """For some of the rows, with the training rows' values in these columns."""
        parts = self._paired(rows, columns)
        places = np.arange(len(parts.rows))
        absent = np.zeros((len(places), len(columns)), bool)
        return self._explainer.distribution(parts.query(absent, places))

    def _spreads(self, rows: InMemory) -> list[float]:
        """Each target's standard deviation in training, as the model sees it."""
        found, predicted = [], self._without(rows, self._owners[0])
        for own in predicted.marginals or [predicted]:
            means = own.expectations()
            noise = own.total_uncertainty()[:, None] if means.shape[1] == 1 else means * (1 - means)
            found.append(
                max(float((means.var(0, correction=0) + noise.mean(0)).sum()), 1e-300) ** 0.5
            )
        return found

    @cached_property
    def _owners(self) -> tuple[list[str], Tensor]:
        return owners(self.model.inputs, self.background.rows.shape[1])

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.model)


def _spread_over(rows: InMemory, count: int) -> Any:
    """So many at random, each as often as any other."""
    return rows.take(np.resize(np.random.default_rng(0).permutation(rows.rows), count)).x
