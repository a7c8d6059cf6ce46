"""The figures on calibration and shift that every report has."""

from collections.abc import Iterator

import numpy as np

from dubito.report import plot
from dubito.report.cell import CLEAN, Cell
from dubito.report.plot import Line
from dubito.report.view import NAMES, Panel, Section, View

_FEWEST_ROWS = 10


def calibration(view: View) -> Iterator[Section]:
    conditions = [view.clean, *view.featured]
    if view.classifies:
        title, axes, curve = "Reliability", ("Confidence", "Accuracy"), _reliability
        guide = (
            "On the dotted diagonal, confidence equals accuracy; below it the model is "
            f"overconfident. Seeds are pooled, and bins of under {_FEWEST_ROWS} rows are left out."
        )
    else:
        title, axes, curve = "Calibration", ("Predicted quantile", "Targets below it"), _quantiles
        guide = (
            "On the dotted diagonal, each predicted quantile has the right share of the targets "
            "below it. A curve that is flatter in the middle means intervals that are too narrow."
        )
    panels = [
        Panel(c.title, plot.curves([*map(curve, *_numbered(view.at(c)))], *axes, diagonal=True))
        for c in conditions
    ]
    yield Section(title, guide, [panels])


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
    if view.classifies:
        scores = ["accuracy", "confidence", "nll", "ece", "disagreement"]
        guide = (
            "As accuracy falls, an honest model's confidence falls with it, which keeps NLL and "
            "ECE low. Disagreement between members is what lets an ensemble notice."
        )
    else:
        scores = ["rmse", "nll", "coverage", "width"]
        guide = "As the error grows, honest intervals widen, so their coverage stays near 90%."
    for shift in view.shifts:
        label = f"Shift ({view.setting.units[shift]})"
        panels = []
        for score in scores:
            ylim = (0, 1.02) if score in ("accuracy", "confidence", "coverage") else None
            image = plot.curves(levels(view, shift, score), label, NAMES[score], ylim=ylim)
            panels.append(Panel(NAMES[score], image))
        yield Section(f"Under {shift}", f"{guide} A band is the range over seeds.", [panels])


def levels(view: View, shift: str, score: str) -> list[Line]:
    """Each method's score at each level of a shift, with clean data as level 0."""
    rows = view.frame[view.frame["shift"].isin([CLEAN, shift])]
    table = rows.pivot_table(score, ["method", "seed"], "level")
    return [Line(i, table.columns, table.loc[method]) for i, method in enumerate(view.methods)]


def uncertainty(view: View) -> Iterator[Section]:
    name = "Entropy (nats)" if view.classifies else "Predicted standard deviation"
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
    name = "Error rate" if view.classifies else "Mean squared error"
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
