"""The figures on calibration and shift that every report has."""

from collections.abc import Iterator

import numpy as np

from dubito.evaluation.comparison.cell import CLEAN, Cell
from dubito.evaluation.comparison.view import NAMES, View
from dubito.report import plot
from dubito.report.page import Panel, Section
from dubito.report.plot import Line

_FEWEST_ROWS = 10


def calibration(view: View) -> Iterator[Section]:
    conditions = [view.clean, *view.featured]
    words = view.wording
    axes = words.calibration_axes
    curve = {"reliability": _reliability, "quantiles": _quantiles}[words.calibration_detail]
    panels = [
        Panel(c.title, plot.curves([*map(curve, *_numbered(view.at(c)))], *axes, diagonal=True))
        for c in conditions
    ]
    guide = words.calibration_guide.format(fewest=_FEWEST_ROWS)
    yield Section(words.calibration_title, guide, [panels])


def _numbered(cells: list[list[Cell]]) -> tuple[range, list[list[Cell]]]:
    return range(len(cells)), cells


def _reliability(method: int, cells: list[Cell]) -> Line:
    rows, confidence, right = np.sum([cell.detail["reliability"] for cell in cells], 0)
    full = rows >= min(_FEWEST_ROWS, rows.max())
    return Line(method, confidence[full] / rows[full], right[full] / rows[full])


def _quantiles(method: int, cells: list[Cell]) -> Line:
    shares = np.array([cell.detail["quantiles"] for cell in cells])
    return Line(method, np.linspace(0, 1, shares.shape[1]), shares)


def against_shift(view: View) -> Iterator[Section]:
    scores, guide = view.wording.shift_scores, view.wording.shift_guide
    for shift in view.shifts:
        label = f"Shift ({view.setting.units[shift]})"
        panels = []
        for score in scores:
            ylim = (0, 1.02) if score in ("accuracy", "confidence", "coverage") else None
            image = plot.curves(levels(view, shift, score), label, NAMES[score], ylim=ylim)
            panels.append(Panel(NAMES[score], image))
        yield Section(f"Under {shift}", f"{guide} A band is the range over seeds.", [panels])


def across_domains(view: View) -> Iterator[Section]:
    if not view.domains:
        return
    places, panels = [CLEAN, *view.domains], []
    for score in view.wording.shift_scores:
        table = view.frame.pivot_table(score, ["method", "seed"], "shift")[places]
        lines = [Line(i, range(len(places)), table.loc[m]) for i, m in enumerate(view.methods)]
        image = plot.curves(lines, "Domain", NAMES[score], ticks=["home", *view.domains])
        panels.append(Panel(NAMES[score], image))
    guide = "Models were trained at home alone. A band is the range over seeds."
    yield Section("On other domains", guide, [panels])


def levels(view: View, shift: str, score: str) -> list[Line]:
    """Each method's score at each level of a shift, with clean data as level 0."""
    rows = view.frame[view.frame["shift"].isin([CLEAN, shift])]
    table = rows.pivot_table(score, ["method", "seed"], "level")
    return [Line(i, table.columns, table.loc[method]) for i, method in enumerate(view.methods)]


def uncertainty(view: View) -> Iterator[Section]:
    name = view.wording.uncertainty_axis
    conditions = [view.clean, *(view.unknown or view.featured)]
    drawn = [[*map(_histogram, *_numbered(view.at(condition)))] for condition in conditions]
    top = 1.08 * max(np.max(line.y) for lines in drawn for line in lines)
    panels = [
        Panel(c.title, plot.curves(lines, name, "Share of rows", markers=False, ylim=(0, top)))
        for c, lines in zip(conditions, drawn, strict=True)
    ]
    guide = "Further right is less sure. Familiar inputs should sit to the left"
    if view.unknown:
        guide += ", and unknown ones, for which no answer is right, to the right"
    title = "Uncertainty on known and unknown inputs" if view.unknown else "Uncertainty"
    yield Section(title, f"{guide}.", [panels])


def _histogram(method: int, cells: list[Cell]) -> Line:
    edges = cells[0].detail["edges"]
    shares = np.mean([cell.detail["histogram"] for cell in cells], 0)
    return Line(method, np.repeat(edges, 2), [0, *np.repeat(shares, 2), 0])


def risk(view: View) -> Iterator[Section]:
    name = view.wording.risk_axis
    panels = []
    for condition in [view.clean, *view.featured]:
        risks = [np.array([cell.detail["risk"] for cell in cells]) for cells in view.at(condition)]
        shares = np.arange(1, risks[0].shape[1] + 1) / risks[0].shape[1]
        lines = [Line(method, shares, each) for method, each in enumerate(risks)]
        image = plot.curves(lines, "Share of rows answered", name, markers=False, xlim=(0, 1))
        panels.append(Panel(condition.title, image))
    guide = (
        "Answer only the surest rows and pass the rest to a person: the curve is the error among "
        "those answered. Lower is better, and a rising curve means that doubt points at mistakes."
    )
    yield Section("Risk against coverage", guide, [panels])
