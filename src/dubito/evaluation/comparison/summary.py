"""The top of the report: the finding in a sentence, and a table."""

from typing import NamedTuple

import pandas as pd

from dubito.evaluation.comparison import tables
from dubito.evaluation.comparison.cell import CLEAN, UNKNOWN
from dubito.evaluation.comparison.cost import COSTS, mean_costs
from dubito.evaluation.comparison.view import NAMES, Condition, View
from dubito.metrics import mean_rank
from dubito.uncertainty.metrics.ranking import RANKED_SCORES

_HIGHER_IS_BETTER = ("accuracy", "auroc", "miou")
_MOST_NAMED = 4


class Entry(NamedTuple):
    value: str
    spread: str
    best: bool


class Column(NamedTuple):
    group: str
    name: str
    entries: list[Entry]


def finding(view: View) -> tuple[str, str]:
    """The main result in a sentence, and one more that makes it concrete."""
    shifted = tables.shifted(view.frame)
    where = "Under shift" if len(shifted) else "On the test data"
    rows = shifted if len(shifted) else view.frame[view.frame["shift"] == CLEAN]
    nll = rows.groupby("method", sort=False)["nll"].mean()
    close = (view.featured or [view.clean])[0]
    if view.setting.targets > 1:
        each = "; ".join(_honesty(view, close, name) for name in view.methods[:_MOST_NAMED])
        main = f"Each of the {view.setting.targets} targets is scored on its own."
        return main, f"{f'With {close.title},' if view.featured else where} {each}."
    if len(nll) == 1:
        (method,) = view.methods
        main = f"On clean test data {_honesty(view, view.clean, method)}."
        if not view.featured:
            return main, f"Its negative log likelihood is {nll.iloc[0]:.3g}."
        return main, f"Under {close.title}, {_honesty(view, close, method)}."
    best = nll.idxmin()
    # The first method of a study is its baseline.
    other = view.methods[0] if best != view.methods[0] else nll.drop(best).idxmin()
    main = (
        f"{where}, {best} gives the best probabilities: its negative log likelihood is "
        f"{nll[best]:.3g}, against {nll[other]:.3g} for {other}."
    )
    if f"{nll[best]:.3g}" == f"{nll[other]:.3g}":
        main = (
            f"{where}, {best} and {other} tie, with a negative log likelihood of {nll[best]:.3g}."
        )
    place = f"With {close.title}," if view.featured else "There"
    return main, f"{place} {_honesty(view, close, other)}; {_honesty(view, close, best)}."


def _honesty(view: View, condition: Condition, method: str) -> str:
    return view.wording.honesty.format(method=method, **view.means(condition).loc[method])


def columns(view: View) -> list[Column]:
    """The main scores of each method: mean and standard deviation over the seeds."""
    frame = view.frame
    scores = ("miou",) * ("miou" in frame) + view.wording.summary_scores
    groups = [
        ("Clean", frame[frame["shift"] == CLEAN], scores),
        ("Shifted, mean of all levels", tables.shifted(frame), scores),
        ("Unknown", frame[frame["shift"] == UNKNOWN], ("auroc",)),
    ]
    found = [
        Column(group, NAMES[score], _entries(view, rows, score))
        for group, rows, names in groups
        for score in names
        if len(rows)
    ]
    if set(RANKED_SCORES) <= set(frame) and len(view.methods) > 2 and view.setting.targets == 1:
        ranks = mean_rank(frame)[view.methods]
        entries = [Entry(f"{rank:.2f}", "", rank == ranks.min()) for rank in ranks]
        found.append(Column("Overall", "Mean rank", entries))
    for name, costs in mean_costs(view).items():
        entries = [
            Entry(f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}", "", False) for cost in costs
        ]
        found.append(Column("Cost", COSTS[name][0], entries))
    return found


def _entries(view: View, rows: pd.DataFrame, score: str) -> list[Entry]:
    seeds = rows.groupby(["method", "seed"])[score].mean().groupby("method")
    means, spreads = seeds.mean()[view.methods], seeds.std()[view.methods]
    cost = (means - 0.9).abs() if score == "coverage" else means
    cost = -cost if score in _HIGHER_IS_BETTER else cost
    form = ".1%" if score in ("accuracy", "coverage") else ".3f"
    form = ".4g" if score in ("rmse", "crps") else form
    rivals = len(means) > 1 and view.setting.targets == 1
    best = format(means[cost.idxmin()], form) if rivals else None
    return [
        Entry(
            f"{mean:{form}}",
            "" if pd.isna(spread) else f"± {spread:{form}}",
            f"{mean:{form}}" == best,
        )
        for mean, spread in zip(means, spreads, strict=True)
    ]
