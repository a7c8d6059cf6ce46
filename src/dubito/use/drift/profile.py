"""One column's distribution as counts in bins, and the test between two sets of counts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from dubito.core.privacy import outer_bounds, quantiles
from dubito.storage.records import Record

_BINS, _MOST_ROWS = 20, 10**6


class Change(NamedTuple):
    """The share of rows that are `what`, in training and now."""

    what: str
    before: float
    now: float
    p: float

    @property
    def gap(self) -> float:
        return abs(self.now - self.before)


@dataclass(frozen=True, eq=False)
class Profile(Record, kind="profile", holds_rows=False):
    """The bins are between `edges`, or one for each of `levels` and the rest; then one for blanks.

    Dates have neither, since new rows are always later.
    """

    name: str
    edges: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()

    @classmethod
    def of(cls, name: str, values: pd.Series) -> Profile:
        profile = cls(name)
        if values.dtype.kind == "f" and len(rising := _rising(values)):
            finite = rising[np.isfinite(rising)] if np.isfinite(rising).any() else np.zeros(1)
            edges = quantiles(finite, _BINS)
            edges = edges if (finite % 1).any() else np.floor(edges)
            edges[[0, -1]] = outer_bounds(finite)
            # Just under the least value too, or a fall from a constant would go unseen.
            edges = np.unique(np.append(np.nextafter(edges[0], -np.inf), edges))
            profile = cls(name, tuple(edges.tolist()))
        elif values.dtype.kind != "M":
            levels = values.dropna().astype(str).value_counts().index[:_BINS]
            profile = cls(name, levels=tuple(levels))
        return replace(profile, counts=tuple(profile.count(values).tolist()))

    @classmethod
    def restore(cls, stored: dict[str, Any], supplied: Mapping[str, Any]) -> Profile:
        # Fisher's test takes time in proportion to them.
        if not all(type(n) is int and 0 <= n <= _MOST_ROWS for n in stored["counts"]):
            raise ValueError("a column's counts make no sense")
        if not all(isinstance(edge, int | float) for edge in stored["edges"]):
            raise ValueError("a column's bins are not numbers")
        return cls(**stored)

    def count(self, values: pd.Series) -> np.ndarray:
        if self.edges:
            rising = _rising(values)
            return np.diff([0, *rising.searchsorted(self.edges, "right"), len(rising), len(values)])
        present = values.dropna()
        bins = np.zeros(len(present), int)
        if self.levels:
            bins = pd.Index(self.levels).get_indexer(present.astype(str)) % (len(self.levels) + 1)
        counts = np.bincount(bins, minlength=len(self.levels) + 1)
        return np.append(counts, len(values) - len(present))

    def change(self, counts: np.ndarray, alpha: float, rises_only: bool = False) -> Change:
        """The largest change with a p-value under `alpha`, or else the largest of all."""
        every = self._events(np.array(self.counts), counts, rises_only)
        events = [event for event in every if all(event[3:])]
        names, *numbers = zip(*events, strict=True)
        before, now, rows_before, rows_now = map(np.array, numbers)
        p = np.minimum(len(events) * _fisher(before, now, rows_before, rows_now), 1)
        changes = map(Change, names, before / rows_before, now / rows_now, p)
        return max(changes, key=lambda c: (c.p < alpha, round(c.gap, 9), c.now > c.before))

    def _events(
        self, before: np.ndarray, now: np.ndarray, rises_only: bool
    ) -> Iterator[tuple[str, int, int, int, int]]:
        """Kinds of row, how many there were and are, and out of how many rows in all."""
        totals, present = (before.sum(), now.sum()), (before[:-1].sum(), now[:-1].sum())
        yield "missing", before[-1], now[-1], *totals
        for place, level in enumerate([*map(repr, self.levels), "other"] if self.levels else ()):
            yield level, before[place], now[place], *totals
        for place, edge in enumerate(self.edges, 1):
            below = before[:place].sum(), now[:place].sum()
            if below[1] * present[0] >= below[0] * present[1]:
                if not rises_only:
                    yield f"{'below' if place == 1 else 'at most'} {edge:.4g}", *below, *totals
            else:
                yield f"above {edge:.4g}", present[0] - below[0], present[1] - below[1], *totals


def _rising(values: pd.Series) -> np.ndarray:
    """The numbers that are present, in order."""
    numbers = np.sort(values.to_numpy(float, na_value=np.nan))
    return numbers[: numbers.searchsorted(np.nan)]


def _fisher(
    before: np.ndarray, now: np.ndarray, rows_before: np.ndarray, rows_now: np.ndarray
) -> np.ndarray:
    """Fisher's exact test, two-sided, that both counts come from one share."""
    urn = (rows_before + rows_now, before + now, rows_before)
    return 2 * np.minimum(
        scipy.stats.hypergeom.cdf(before, *urn), scipy.stats.hypergeom.sf(before - 1, *urn)
    )
