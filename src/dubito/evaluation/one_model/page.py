"""The report on one model and one table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dubito.errors import ColumnWarning
from dubito.evaluation.one_model.findings import Assessment
from dubito.process import ignoring_warnings
from dubito.report import plot
from dubito.report.page import Panel, Section, dated, template
from dubito.report.text import show_score
from dubito.use.decide.page import deferral_section

_MOST_GROUPS, _MOST_COLUMNS, _MOST_DRAWN = 100, 30, 12
_MOST_PARTS, _MOST_CONFUSED, _MOST_NAMED = 30, 12, 10
_BLUE = 1


def render(each: Sequence[Assessment], source: str | None = None) -> str:
    """The page for a model's targets, with every image inside it. `source` names the data."""
    found, drift = each[0], each[0].drift
    with ignoring_warnings(ColumnWarning):  # The page's notes have them.
        targets = [_target(own, place < _MOST_DRAWN) for place, own in enumerate(each)]
    return template("evaluation/one_model/page.html").render(
        found=found,
        finding=_overall(each) if found.target else _finding(found),
        warnings=dict.fromkeys(warning for own in each for warning in own.warnings),
        targets=targets,
        drifted=[] if drift is None else list(drift[drift["drifted"]][:_MOST_COLUMNS].itertuples()),
        **dated(source),
    )


def _target(found: Assessment, drawn: bool) -> dict[str, Any]:
    importance = found.importance() if drawn else None
    return {
        "found": found,
        "finding": _finding(found),
        "scores": list(zip(*found.against_baseline(), strict=True)),
        "parts": found.by_part(_MOST_PARTS),
        "confusions": found.confusions(_MOST_CONFUSED),
        "groups": found.by_group(_MOST_GROUPS) if found.groups else None,
        "examples": found.examples(),
        "worst": found.worst() if drawn else [],
        "importance": [] if importance is None else list(importance[:_MOST_NAMED].itertuples()),
        "plain": list(_plain_sections(found)) if drawn else [],
        "technical": list(technical_sections(found)) if drawn else [],
    }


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
    words, coverage = found.wording, show_score("coverage", found.scores["coverage"])
    return (
        words.against_baseline.format(model=model[1], baseline=baseline[1]),
        words.promise.format(
            level=f"{100 * found.level:g}%", coverage=coverage, rows=f"{found.rows:,}"
        ),
    )


def _plain_sections(found: Assessment) -> Iterator[Section]:
    assert found.breakdown
    assert found.deferral
    classes = found.breakdown.confusion is not None
    if not classes:
        predicted, actual = (np.asarray(each, float) for each in found.curves["actual"])
        yield Section(
            "Predicted against actual",
            "The dots are up to 600 rows at random, and the ten furthest off. Perfect predictions "
            "would lie on the dotted lines.",
            [
                [
                    Panel("", _scatter(predicted, actual, "Actual", slope=1)),
                    Panel(
                        "",
                        _scatter(predicted, actual - predicted, "Actual less predicted", slope=0),
                    ),
                ]
            ],
        )
    if len(found.deferral.shares) > 1:
        yield deferral_section(found.deferral, found.wording.plain_error, classes)


def technical_sections(found: Assessment) -> Iterator[Section]:
    def panel(title: str, curve: str, xlabel: str, ylabel: str, **look: Any) -> Panel:
        x, y = found.curves[curve]
        return Panel(title, _curve(x, y, xlabel, ylabel, **look))

    words = found.wording
    size, error, doubt = words.size_axis, words.error_axis, words.expected_error_axis
    panels = [panel(words.curve_title, "calibration", *words.calibration_axes, ideal=True)]
    if len(found.curves["coverage"][0]):
        panels.append(panel("Coverage", "coverage", "Level asked for", "Rows covered", ideal=True))
        panels.append(panel("What it costs", "size", "Level asked for", size))
    panels.append(panel("Error against uncertainty", "error", doubt, error, ideal=True))
    yield Section(
        "Calibration and coverage",
        f"On the first dotted diagonal, {words.diagonal}. Coverage should be on or above its "
        "diagonal; that is guaranteed only for rows that resemble the calibration rows. In the "
        "last figure, rows are grouped by the model's doubt.",
        [panels],
    )


def _scatter(predicted: np.ndarray, y: np.ndarray, ylabel: str, slope: float) -> str:
    with plot.panel("Predicted", ylabel, plot.HALF) as axes:
        ends = np.array([predicted.min(), predicted.max()])
        axes.plot(ends, slope * ends, **plot.IDEAL)
        axes.scatter(predicted, y, 9, plot.style(_BLUE)["color"], alpha=0.4, lw=0)
        plot.plain_numbers(axes.xaxis)
        plot.plain_numbers(axes.yaxis)
        return plot.url(axes)


def _curve(x: Any, y: Any, xlabel: str, ylabel: str, ideal: bool = False) -> str:
    with plot.panel(xlabel, ylabel, plot.HALF) as axes:
        if ideal:
            ends = [min(np.min(x), np.min(y)), max(np.max(x), np.max(y))]
            axes.plot(ends, ends, **plot.IDEAL)
        plot.draw(axes, [plot.Line(_BLUE, x, y)])
        if not ideal:
            axes.set_ylim(0, 1.08 * np.max(y) or 1)
        plot.plain_numbers(axes.xaxis)
        plot.plain_numbers(axes.yaxis)
        return plot.url(axes)
