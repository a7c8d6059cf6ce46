"""Shapley values, exactly for a few players, and from permutations for more.

A player that is absent takes its value from a background row (Štrumbelj and Kononenko 2014). Each
permutation is paired with its reverse (Mitchell et al. 2022), which is exact wherever no more than
two players interact. Either way, the values add up.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

MOST_FOR_EXACT = 7

Value = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From who is present, (n, players), and the places of n backgrounds, to (n, outputs)."""


class Attribution(NamedTuple):
    values: np.ndarray
    """(players, outputs)."""
    baseline: np.ndarray
    """(outputs,), with no player present."""


def shapley(value: Value, players: int, backgrounds: int, pairs: int, step: int) -> Attribution:
    """With `pairs` of permutations for each background. `value` gets `step` rows at a time."""
    if players <= MOST_FOR_EXACT:
        return _exact(value, players, backgrounds, step)
    return sampled(value, players, backgrounds, pairs, step)


def sampled(value: Value, players: int, backgrounds: int, pairs: int, step: int) -> Attribution:
    """From permutations, however few the players. They are the same ones each time."""
    ranks = np.random.default_rng(0).random((backgrounds * pairs, players)).argsort(1)
    ranks = np.concatenate([ranks, players - 1 - ranks])
    # A case is a permutation and how many of it are present. A background's ends are run once.
    sizes, turns = np.meshgrid(np.arange(players + 1), np.arange(len(ranks)))
    turns = np.where(sizes % players == 0, turns % backgrounds, turns)
    cases, places = np.unique(turns * (players + 1) + sizes, return_inverse=True)

    def run(cases: np.ndarray) -> np.ndarray:
        turn, size = np.divmod(cases, players + 1)
        return value(ranks[turn] < size[:, None], turn % backgrounds)

    paths = _in_steps(run, cases, step)[places.reshape(sizes.shape)]
    gains = np.take_along_axis(np.diff(paths, axis=1), ranks[:, :, None], 1)
    return Attribution(gains.mean(0), paths[:, 0].mean(0))


def _exact(value: Value, players: int, backgrounds: int, step: int) -> Attribution:
    present = (np.arange(2**players)[:, None] >> np.arange(players)) % 2 == 1

    def run(cases: np.ndarray) -> np.ndarray:
        return value(present[cases // backgrounds], cases % backgrounds)

    each = _in_steps(run, np.arange(len(present) * backgrounds), step)
    worth = each.reshape(len(present), backgrounds, -1).mean(1)
    others = present.sum(1, keepdims=True) - present
    weights = np.where(present, 1, -1) / (players * scipy.special.comb(players - 1, others))
    return Attribution(weights.T @ worth, worth[0])


def _in_steps(run: Callable[[np.ndarray], np.ndarray], cases: np.ndarray, step: int) -> np.ndarray:
    return np.concatenate([run(cases[at : at + step]) for at in range(0, len(cases), step)])
