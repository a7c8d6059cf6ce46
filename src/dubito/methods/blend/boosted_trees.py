"""Gradient boosting by LightGBM (Ke et al. 2017), copied into tensors to predict and to store."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dubito.nets.tabular import Function, LogLinked
from dubito.nets.trees import Trees, joined_trees
from dubito.storage.records import FEWEST_ROWS

Examples = tuple[np.ndarray, np.ndarray, np.ndarray | None]
"""Inputs, targets and weights."""

_ALWAYS = {
    # More threads gain little on such tables, and can clash with torch's own.
    "num_threads": 1,
    "force_col_wise": True,
    "use_missing": False,
    "feature_pre_filter": False,
    "min_data_in_bin": 1,
    "verbosity": -1,
}


def boost(
    settings: dict[str, Any], rounds: int, kept: Examples, held: Examples | None, patience: int
) -> tuple[Function, int]:
    """The trees, and how many rounds they have. They stop early on any rows that are `held`."""
    import lightgbm

    def dataset(rows: Examples, like: Any = None) -> Any:
        return lightgbm.Dataset(rows[0], rows[1], weight=rows[2], reference=like)

    settings, training = settings | _ALWAYS, dataset(kept)
    stopping: dict[str, Any] = {}
    if held is not None:
        stop = lightgbm.early_stopping(patience, verbose=False)
        stopping = {"valid_sets": [dataset(held, training)], "callbacks": [stop]}
    booster = lightgbm.train(settings, training, rounds, keep_training_booster=True, **stopping)
    blocks = booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]
    trees, each = [*map(_tree, blocks)], booster.num_model_per_iteration()
    in_rounds = [trees[start : start + each] for start in range(0, len(trees), each)]
    logits = settings["objective"] in ("binary", "multiclass")
    found: Trees = joined_trees(in_rounds, np.zeros(1), logits, FEWEST_ROWS)
    logs = settings["objective"] in ("poisson", "gamma")
    return LogLinked(found) if logs else found, len(in_rounds)


def cross_boosted(
    settings: dict[str, Any],
    rounds: int,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    folds: Sequence[tuple[np.ndarray, np.ndarray]],
    patience: int,
) -> tuple[Function, np.ndarray]:
    """Trees on the rows that have some weight, for as many rounds as suit all (kept, held) folds.

    And each row's prediction by the trees of a fold that holds it out, or else by those.
    """
    import lightgbm

    (x, y, weights), used = rows, rows[2] > 0
    place = used.cumsum() - 1
    folds = [(kept, held) for kept, held in folds if used[kept].sum() > 1]
    pairs = [(place[kept[used[kept]]], place[held[used[held]]]) for kept, held in folds]
    # A fold that holds out no weighty row still predicts its others, and is scored on its own.
    pairs = [(kept, held if len(held) else kept) for kept, held in pairs]
    boosters: Any = None
    if pairs:
        found = lightgbm.cv(
            settings | _ALWAYS,
            lightgbm.Dataset(x[used], y[used], weight=weights[used]),
            rounds,
            pairs,
            callbacks=[lightgbm.early_stopping(patience, verbose=False)],
            return_cvbooster=True,
        )
        boosters = found["cvbooster"]
    best = max(boosters.best_iteration, 1) if boosters else 1
    trees, _ = boost(settings, best, (x[used], y[used], weights[used]), None, patience)
    predicted = trees(torch.from_numpy(x))[:, 0].numpy()
    for (_, held), booster in zip(folds, boosters.boosters if boosters else (), strict=True):
        predicted[held] = booster.predict(x[held], num_iteration=best, num_threads=1)
    return trees, predicted


def _tree(text: str) -> tuple[np.ndarray, ...]:
    """From LightGBM's text, which numbers the branches from 0 and the leaves from −1 downwards."""
    lines = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)

    def numbers(name: str) -> np.ndarray:
        return np.array(lines.get(name, "").split(), float)

    leaves, inner = numbers("leaf_value"), numbers("internal_value")
    sides = np.stack([numbers("left_child"), numbers("right_child")], 1).astype(int)
    # Its least size of a leaf is only approximate. A smaller one takes its branch's value.
    branches, places = np.nonzero(sides < 0)[0], ~sides[sides < 0]
    small = numbers("leaf_count")[places] < FEWEST_ROWS
    leaves[places[small]] = inner[branches[small]]
    children = np.where(sides < 0, len(inner) + ~sides, sides)
    of_leaves = np.zeros(len(leaves), int)
    return (
        np.append(numbers("split_feature"), of_leaves),
        np.append(numbers("threshold"), of_leaves),
        np.concatenate([children, np.stack([of_leaves] * 2, 1)]),
        np.append(np.zeros_like(inner), leaves)[:, None],
    )
