"""The figures over many like things: the types of corruption, and the points of a sweep."""

from collections.abc import Iterator
from numbers import Real

import numpy as np
import pandas as pd

from dubito.core.expression import to_string
from dubito.evaluation.comparison import tables
from dubito.evaluation.comparison.cell import CLEAN, VALIDATION, Sweep
from dubito.evaluation.comparison.view import NAMES, View
from dubito.report import plot
from dubito.report.page import Panel, Section
from dubito.report.plot import Line


def corruptions(view: View) -> Iterator[Section]:
    rows = view.frame[view.frame["shift"].isin([CLEAN, *view.corruptions])]
    panels = []
    for score in view.wording.corruption_scores:
        means = rows.groupby(["method", "level", "shift"])[score].mean()
        levels = sorted(rows["level"].unique())
        groups = [[means[method, level].to_numpy() for level in levels] for method in view.methods]
        ticks = [f"{level:g}" if level else "clean" for level in levels]
        if view.corruptions:
            panels.append(Panel(NAMES[score], plot.boxes(groups, ticks, "Severity", NAMES[score])))
    guide = (
        f"Each box spans the middle half of the {len(view.corruptions)} types of corruption, with "
        "the median marked; its whiskers reach the mildest and the worst. Seeds are averaged."
    )
    if panels:
        yield Section("Under corruption", guide, [panels], wide=len(view.methods) > 2)


def sweeps(view: View) -> Iterator[Section]:
    frame = view.everything
    parts = {
        "Validation rows": frame[(frame["shift"] == VALIDATION) & (frame["level"] == 0)],
        "Stand-in shifts": frame[(frame["shift"] == VALIDATION) & (frame["level"] == 1)],
        "Clean test data": frame[frame["shift"] == CLEAN],
        "Shifted test data": tables.shifted(frame),
    }
    others = view.wording.sweep_scores
    for sweep in view.setting.sweeps:
        guide = "Each point is the mean over seeds, and over any other swept setting. "
        if sweep.chosen:
            also = " and stand-in shifts together" if sweep.on_stand_ins else ""
            guide += (
                f"The rest of this report shows {sweep.chosen}, which has the best "
                f"{NAMES[sweep.select or 'nll']} on validation rows{also}; test data had no say."
            )
        else:
            guide += "Choosing a value from the test curves would flatter the method."
        rows = [
            [
                _curve(view, sweep, setting, title, part, score)
                for title, part in parts.items()
                if part["method"].isin(sweep.points).any()
            ]
            for setting in next(iter(sweep.points.values()))
            for score in dict.fromkeys([sweep.select or "nll", "nll", *others])
        ]
        yield Section(f"Sweep of {sweep.family}", guide, rows, legend=False)


def _curve(
    view: View, sweep: Sweep, setting: str, title: str, part: pd.DataFrame, score: str
) -> Panel:
    values = {to_string(point[setting]): point[setting] for point in sweep.points.values()}
    numeric = all(isinstance(value, Real) for value in values.values())
    ticks = sorted(values, key=values.__getitem__) if numeric else list(values)
    swept = part["method"].map({label: to_string(p[setting]) for label, p in sweep.points.items()})
    table = part.assign(swept=swept).pivot_table(score, "seed", "swept")[ticks]
    place = view.methods.index(sweep.chosen or next(iter(sweep.points)))
    line = Line(place, np.arange(len(ticks)), table)
    return Panel(
        f"{title}: {NAMES[score]}", plot.curves([line], setting, NAMES[score], ticks=ticks)
    )
