"""Cells as tables."""

from collections.abc import Sequence

import pandas as pd

from dubito.evaluation.comparison.cell import CLEAN, UNKNOWN, VALIDATION, Cell

KEYS = ["method", "seed", "shift", "level"]


def tidy(cells: Sequence[Cell]) -> pd.DataFrame:
    """One row for each method, seed, shift and level, and one column for each score."""
    return pd.DataFrame([{key: getattr(cell, key) for key in KEYS} | cell.scores for cell in cells])


def over_seeds(frame: pd.DataFrame) -> pd.DataFrame:
    """Each score's mean and standard deviation over the seeds."""
    groups = frame.drop(columns="seed").groupby(["method", "shift", "level"], sort=False)
    summary = groups.agg(["mean", "std"])
    summary.columns = [f"{score}_{statistic}" for score, statistic in summary.columns]
    summary.insert(0, "seeds", groups.size())
    return summary.reset_index()


def shifted(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows for shifted test data."""
    return frame[~frame["shift"].isin([CLEAN, UNKNOWN, VALIDATION])]
