"""The page over a study's several data sets."""

from collections.abc import Sequence

import pandas as pd

import dubito
from dubito.evaluation.comparison import tables
from dubito.evaluation.comparison.cell import CLEAN
from dubito.evaluation.comparison.view import NAMES

_SCORES = ("nll", "gaussian_nll", "rmse", "coverage", "accuracy", "ece")


def table(results: pd.DataFrame, score: str, shifted: bool = False) -> pd.DataFrame:
    """A score as "mean ± standard error" over the seeds, by data set and method.

    It is that on clean rows, or else the mean over the shifts.
    """
    rows = tables.shifted(results) if shifted else results[results["shift"] == CLEAN]
    by_seed = rows.dropna(subset=score).groupby(["data", "method", "seed"], sort=False)
    clean = by_seed[score].mean().reset_index()

    def spell(values: pd.Series) -> str:
        return f"{values.mean():.3f}" + (f" ± {values.sem():.3f}" if len(values) > 1 else "")

    spelt = clean.pivot_table(score, "data", "method", spell, fill_value="–", sort=False)
    return spelt.rename_axis(index=None, columns=None)


def render(title: str, results: pd.DataFrame, cuts: Sequence[str]) -> str:
    """The page. It links to each data set's own report."""
    from dubito.report.page import template  # matplotlib takes a while to import

    scores = {NAMES[score]: table(results, score) for score in _SCORES if score in results}
    shifted = tables.shifted(results)
    for score in _SCORES:
        if score in shifted and shifted[score].notna().any():
            scores[f"{NAMES[score]} under shift"] = table(results, score, shifted=True)
    finding = (
        "Scores on test data, as mean ± standard error over the seeds or splits.",
        "Each data set links to its own report.",
    )
    return template("evaluation/study/overview.html").render(
        title=title, finding=finding, scores=scores, cuts=cuts, version=dubito.__version__
    )
