"""One order over methods, from many scores."""

import pandas as pd

from dubito.errors import DubitoError, listed

RANKED_SCORES = ["ece", "nll", "brier"]


def mean_rank(results: pd.DataFrame) -> pd.Series:
    """Each method's mean rank, best (1) first, from a table such as a study's `results.csv`.

    Methods are ranked on their seed-averaged ECE, NLL and Brier score at each shift level.

    Parameters
    ----------
    results : DataFrame
        It needs the columns `method`, `shift`, `level`, `ece`, `nll` and `brier`.
    """
    keys = ["shift", "level", "method"]
    if missing := [name for name in keys + RANKED_SCORES if name not in results]:
        raise DubitoError(f"The table lacks the column {listed(missing)}. Pass a study's results.")
    tests = results[results["shift"] != "validation"]
    means = tests.groupby(keys, dropna=False)[RANKED_SCORES].mean().dropna()
    ranks = means.groupby(level=keys[:2], dropna=False).rank()
    return ranks.mean(axis=1).groupby(level="method").mean().sort_values().rename("mean_rank")
