"""The prediction for each pixel or word of some rows, as users get it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
import torch

from dubito.arrays import each_row_of
from dubito.errors import DubitoError
from dubito.uncertainty.likelihoods.dense import Dense, is_ignored
from dubito.uncertainty.maps import FOR_SCORES, Map, check_sizes, sampled
from dubito.uncertainty.prediction import Prediction, prediction_of
from dubito.uncertainty.scored import Scored


def _of_each_position(name: str) -> Any:
    return property(lambda self: self._each(attrgetter(name)))


def _of_each_member(name: str) -> Any:
    """The members' axis comes first, as in any prediction."""
    return property(lambda self: self._by_member(attrgetter(name)))


@dataclass(frozen=True, eq=False, repr=False)
class DensePrediction(Prediction):
    """A prediction for each pixel or word. It has the attributes of one for classes or numbers.

    Where those have an axis for the rows, it has (rows, height, width) or (rows, tokens). For
    sentences, and for images of unlike sizes, each is a list with an array for each row.
    """

    _mixture: Sequence[Callable[[], Map]]
    """For each row, what gives its map. Large ones are worked out again when they are needed."""
    _likelihood: Dense
    _as_lists: bool

    point = _of_each_position("point")
    aleatoric = _of_each_position("aleatoric")
    epistemic = _of_each_position("epistemic")
    total = _of_each_position("total")
    probs = _of_each_position("probs")
    confidence = _of_each_position("confidence")
    mean = _of_each_position("mean")
    std = _of_each_position("std")
    weights = _of_each_member("weights")
    member_log_probs = _of_each_member("member_log_probs")
    member_means = _of_each_member("member_means")
    member_variances = _of_each_member("member_variances")

    @property
    def classes(self) -> np.ndarray:
        return self._likelihood.labels

    @property
    def members(self) -> int:
        return self._mixture[0]().on_grid.members if len(self) else 0

    def log_prob(self, y: Any) -> Any:
        """NaN where a target is ignored."""
        return self._at_targets(y, lambda part, y: part.log_prob(y))

    def member_log_prob(self, y: Any) -> Any:
        each = [self.member(index).log_prob(y) for index in range(self.members)]
        return (
            np.stack(each)
            if isinstance(each[0], np.ndarray)
            else [*map(np.stack, zip(*each, strict=True))]
        )

    def cdf(self, y: Any) -> Any:
        if np.isscalar(y):
            return self._each(lambda part: part.cdf(y))
        return self._at_targets(y, lambda part, y: part.cdf(y))

    def quantile(self, q: float) -> Any:
        return self._each(lambda part: part.quantile(q))

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        ends = self._each(lambda part: np.stack(part.interval(level), 1))
        lower, upper = (joined([own[..., end] for own in ends], self._as_lists) for end in (0, 1))
        return lower, upper

    def sample(self, n: int = 1, random_state: Any = None) -> Any:
        """Each position is drawn on its own, so a draw is no likely image."""
        rng = np.random.default_rng(random_state)
        return self._by_member(lambda part: part.sample(n, rng))

    def member(self, index: int) -> Self:
        def alone(get: Callable[[], Map]) -> Callable[[], Map]:
            return lambda: replace(own := get(), on_grid=own.on_grid.member(index))

        return replace(self, _mixture=[*map(alone, self._mixture)])

    def __getitem__(self, rows: Any) -> Self:
        places = np.atleast_1d(np.arange(len(self))[rows])
        return replace(self, _mixture=[self._mixture[place] for place in places])

    def _repr_html_(self) -> str:
        return f"<p>{len(self):,} rows with an answer for each position, {self.members} members</p>"

    def _each(self, get: Callable[[Any], np.ndarray]) -> Any:
        each = (own.arrays(lambda part: {"": get(prediction_of(part))}) for own in maps_of(self))
        return joined([own[""] for own in each], self._as_lists)

    def _by_member(self, get: Callable[[Any], np.ndarray]) -> Any:
        each, axes = self._each(lambda part: get(part).swapaxes(0, 1)), len(self._likelihood.size)
        if isinstance(each, np.ndarray):
            return np.moveaxis(each, axes + 1, 0)
        return [np.moveaxis(own, axes, 0) for own in each]

    def _at_targets(self, y: Any, get: Callable[[Any, np.ndarray], np.ndarray]) -> Any:
        found = []
        for row, (own, targets) in enumerate(zip(maps_of(self), _targets(self, y), strict=True)):
            check_sizes(row, own.size, targets.shape)
            flat, values = targets.ravel(), np.full(targets.size, np.nan)
            for places, part in own.parts():
                counted = ~is_ignored(flat[places.numpy()], self._likelihood.ignore)
                at = places.numpy()[counted]
                values[at] = get(prediction_of(part[torch.from_numpy(counted)]), flat[at])
            found.append(values.reshape(own.size))
        return joined(found, self._as_lists)


def maps_of(p: DensePrediction) -> Iterator[Map]:
    """As a method, this would be public for ever. So would the next two."""
    return (get() for get in p._mixture)  # noqa: SLF001


def likelihood_of(p: DensePrediction) -> Dense:
    return p._likelihood  # noqa: SLF001


def sample_of(p: DensePrediction, y: Any, weight: np.ndarray | None = None) -> Scored:
    """Its positions as rows: all of them, or a weighted sample if they are many."""
    likelihood = likelihood_of(p)
    pairs = zip(maps_of(p), map(likelihood.encode, _targets(p, y)), strict=True)
    return sampled(pairs, likelihood, len(p), weight, most=FOR_SCORES)


def joined(each: list[np.ndarray], as_list: bool) -> Any:
    """The rows' arrays as one, unless they differ in size."""
    return each if as_list or len({own.shape for own in each}) != 1 else np.stack(each)


def _targets(p: DensePrediction, y: Any) -> Sequence[np.ndarray]:
    if len(targets := each_row_of(y)) != len(p):
        raise DubitoError(
            f"The prediction has {len(p)} rows but y has {len(targets)}. Give targets for each row."
        )
    return targets
