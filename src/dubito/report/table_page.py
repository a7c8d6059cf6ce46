"""The report on one model and one table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import dubito
from dubito.report import plot
from dubito.report.assessment import Assessment
from dubito.report.page import template
from dubito.report.view import Panel, Section

_MOST_GROUPS, _MOST_COLUMNS, _MOST_DRAWN = 100, 30, 12
_BLUE = 1


def render(each: Sequence[Assessment]) -> str:
    """The page for a model's targets, with every image inside it."""
    found, drift = each[0], each[0].drift
    targets = [
        {
            "found": own,
            "finding": _finding(own),
            "scores": list(zip(*own.against_baseline(), strict=True)),
            "groups": own.by_group(_MOST_GROUPS) if own.groups else None,
            "examples": own.examples(),
            "sections": list(_sections(own)) if place < _MOST_DRAWN else [],
        }
        for place, own in enumerate(each)
    ]
    return template("table.html").render(
        found=found,
        finding=_overall(each) if found.target else _finding(found),
        warnings=dict.fromkeys(warning for own in each for warning in own.warnings),
        targets=targets,
        drifted=[] if drift is None else list(drift[drift["drifted"]][:_MOST_COLUMNS].itertuples()),
        version=dubito.__version__,
    )


def _overall(each: Sequence[Assessment]) -> tuple[str, str]:
    found, coverages = each[0], [own.scores["coverage"] for own in each]
    main = (
        f"Over {len(each)} targets, the {100 * found.level:g}% {found.wording.regions} hold the "
        f"truth in {min(coverages):.1%} to {max(coverages):.1%} of {found.rows:,} rows."
    )
    drawn = f" Figures are drawn for the first {_MOST_DRAWN}." if len(each) > _MOST_DRAWN else ""
    return main, f"The level holds for each target on its own, and not for all at once.{drawn}"


def _finding(found: Assessment) -> tuple[str, str]:
    _, model, baseline = found.against_baseline()
    shown, words = dict(zip(found.scores, model[1:], strict=True)), found.wording
    main = (
        f"The {100 * found.level:g}% {words.regions} hold the true {words.truth} in "
        f"{shown['coverage']} of {found.rows:,} rows."
    )
    return main, words.against_baseline.format(model=model[1], baseline=baseline[1])


def _sections(found: Assessment) -> Iterator[Section]:
    def panel(title: str, curve: str, xlabel: str, ylabel: str, **look: Any) -> Panel:
        x, y = found.curves[curve]
        return Panel(title, _curve(x, y, xlabel, ylabel, **look))

    words = found.wording
    size, error, doubt = words.size_axis, words.error_axis, words.expected_error_axis
    panels = [panel(words.curve_title, "calibration", *words.calibration_axes, ideal=True)]
    if len(found.curves["coverage"][0]):
        panels.append(panel("Coverage", "coverage", "Level asked for", "Rows covered", ideal=True))
        panels.append(panel("What it costs", "size", "Level asked for", size))
    yield Section(
        "Calibration and coverage",
        f"On the dotted diagonal, {words.diagonal}. Coverage should be on or above its diagonal; "
        "that is guaranteed only for rows that resemble the calibration rows.",
        [panels],
    )
    yield Section(
        "Error against uncertainty",
        "Rows are grouped by the model's doubt. On the dotted diagonal, each group's error is what "
        "the model expected. A rising second curve means that passing the least sure rows to a "
        "person lowers the error on the rest.",
        [
            [
                panel("Expected and actual error", "error", doubt, error, ideal=True),
                panel("Surest rows first", "risk", "Share of rows answered", error, markers=False),
            ]
        ],
    )


def _curve(
    x: Any, y: Any, xlabel: str, ylabel: str, ideal: bool = False, markers: bool = True
) -> str:
    with plot.panel(xlabel, ylabel) as axes:
        if ideal:
            ends = [min(np.min(x), np.min(y)), max(np.max(x), np.max(y))]
            axes.plot(ends, ends, color="#777777", linestyle=":", linewidth=1)
        plot.draw(axes, [plot.Line(_BLUE, x, y)], markers)
        if not ideal:
            axes.set_ylim(0, 1.08 * np.max(y) or 1)
        axes.locator_params(nbins=5)
        return plot.url(axes)
