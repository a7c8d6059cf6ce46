"""What each method costs, and what that buys."""

from collections.abc import Iterator

import pandas as pd

from dubito.evaluation.comparison import tables
from dubito.evaluation.comparison.cell import CLEAN
from dubito.evaluation.comparison.view import View
from dubito.report import plot
from dubito.report.page import Panel, Section

# Each cost's short name, its axis, and the unit that both are in.
COSTS = {
    "train_seconds": ("Train, s", "Training time (s)", 1),
    "predict_seconds": ("Predict, ms", "Time to predict 1,000 rows (ms)", 1e-3),
    "passes": ("Passes", "Forward passes for a row", 1),
    "bytes": ("Size, MB", "Stored size (MB)", 1e6),
}


def mean_costs(view: View) -> pd.DataFrame:
    """Each method's costs over its seeds, for those costs that every method has on record."""
    if not view.setting.costs:
        return pd.DataFrame()
    frame = pd.DataFrame(view.setting.costs).groupby("method").mean().reindex(view.methods)
    known = frame.dropna(axis=1)
    return pd.DataFrame({name: known[name] / COSTS[name][2] for name in COSTS if name in known})


def against_cost(view: View) -> Iterator[Section]:
    costs, frame = mean_costs(view), view.frame
    if costs.empty or len(view.methods) < 2:
        return
    parts = {"Clean NLL": frame[frame["shift"] == CLEAN], "Shifted NLL": tables.shifted(frame)}
    rows = [
        [
            Panel(
                f"{title} and {COSTS[name][1].split(' (')[0].lower()}",
                plot.frontier(
                    cost, part.groupby("method")["nll"].mean()[view.methods], COSTS[name][1], title
                ),
            )
            for name, cost in costs.items()
        ]
        for title, part in parts.items()
        if len(part)
    ]
    guide = (
        "Lower and further left is better. The grey line joins the methods that no cheaper one "
        "beats. Times are those of the machine that ran each method, with whatever else it ran."
    )
    yield Section("Quality against cost", guide, rows)
