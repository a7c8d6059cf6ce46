"""The page on a model over time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dubito.report import plot
from dubito.report.page import Panel, Section, dated, template
from dubito.report.text import show_score
from dubito.use.monitor.findings import BLIND_SPOT, Drifted, Monitoring, kind_of

_MOST_CHARTS, _MOST_COLUMNS, _MOST_ALARMS, _TICKS = 12, 15, 12, 5
_TITLES = {
    "accuracy": "Share of right answers",
    "rmse": "Typical error",
    "precision": "Share of its “{}” answers that are right",
    "recall": "Share of true “{}” cases that it finds",
}
_ESTIMATE, _ALARM = plot.style(1), plot.style(0)


def render(found: Monitoring) -> str:
    """With every image inside it."""
    latest, score = found.periods[-1], found.main_scores[0]
    estimate, lower, upper, _ = (show_score(kind_of(score), v) for v in latest.scores.loc[score])
    usual = show_score(kind_of(score), found.held_out[score])
    title = _title(score, found)
    when = f"In {latest.name}, the" if len(found.periods) > 1 else "The"
    summary = (
        f"{when} {title[0].lower()}{title[1:]} is estimated at {estimate}, and probably lies "
        f"between {lower} and {upper}. When the model was checked, it was {usual}."
    )
    if not latest.trusted:
        summary += " These rows are too unlike its training rows for that estimate to be trusted."
    return template("use/monitor/page.html").render(
        found=found,
        finding=(found.headline(), summary),
        blind_spot=BLIND_SPOT,
        alarmed=found.alarmed[::-1][:_MOST_ALARMS],
        section=Section("Over time", "", [list(_charts(found))]),
        tables=[found.table(name) for name in found.main_scores[:_MOST_CHARTS]],
        drifted=_strongest(found)[:_MOST_COLUMNS],
        **dated(found.source),
    )


def _title(score: str, found: Monitoring) -> str:
    target, _, kind = score.rpartition("_")
    title = _TITLES[kind].format(found.facts.get("Second class", "yes"))
    return f"{title} for {target}" if target else title


def _strongest(found: Monitoring) -> list[tuple[Drifted, str, int]]:
    """Each column where its effect was greatest, that period, and in how many it drifted."""
    seen: dict[str, list[tuple[Drifted, str]]] = {}
    for period in found.periods:
        for each in period.drifted:
            seen.setdefault(each.column, []).append((each, period.name))
    tops = [(*max(own, key=lambda pair: pair[0].effect or 0), len(own)) for own in seen.values()]
    return sorted(tops, key=lambda top: (top[0].calendar, -(top[0].effect or 0)))


def _charts(found: Monitoring) -> Iterator[Panel]:
    several = len(found.main_scores) > 1
    for score in (found.main_scores if several else found.held_out.index)[:_MOST_CHARTS]:
        values = pd.DataFrame([period.scores.loc[score] for period in found.periods])
        if values["estimate"].notna().any():
            yield Panel(_title(score, found), _chart(found, score, values))
    if (shares := pd.Series([period.unfamiliar for period in found.periods])).notna().all():
        with plot.panel(found.unit.capitalize(), "", plot.HALF) as axes:
            axes.bar(range(len(shares)), shares, color="#999999")
            axes.set_ylim(0, max(1.05 * shares.max(), 0.2))
            yield Panel("Rows unlike the training rows", _finished(axes, found, True))


def _chart(found: Monitoring, score: str, values: pd.DataFrame) -> str:
    x = np.arange(len(values))
    with plot.panel(found.unit.capitalize(), "", plot.HALF) as axes:
        axes.axhline(found.held_out[score], **plot.IDEAL)
        axes.vlines(
            x,
            values["lower"],
            values["upper"],
            _ESTIMATE["color"],
            alpha=0.25,
            lw=min(120 / len(x), 12),
        )
        axes.plot(x, values["estimate"], **_ESTIMATE)
        axes.plot(x, values["actual"], "o", color="black")
        return _finished(axes, found, kind_of(score) != "rmse")


def _finished(axes: Any, found: Monitoring, percent: bool) -> str:
    for place, period in enumerate(found.periods):
        if period.alarms:
            axes.axvspan(place - 0.5, place + 0.5, color=_ALARM["color"], alpha=0.12, lw=0)
    # Counted from the end, since the latest period matters most.
    shown = range(len(found.periods))[:: -1 - (len(found.periods) - 1) // _TICKS]
    labels = [found.periods[place].name[:14] for place in shown]
    axes.set_xticks(shown, labels, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.6, len(found.periods) - 0.4)
    axes.grid(False, axis="x")
    plot.plain_numbers(axes.yaxis, percent)
    return plot.url(axes)
