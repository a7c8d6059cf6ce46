"""The figures on members: how they differ, how they trained, and how a gate shares out rows."""

from collections.abc import Iterator

import numpy as np

from dubito.evaluation.comparison.view import View
from dubito.report import plot
from dubito.report.page import Panel, Section
from dubito.report.plot import Line

_ACCURACIES = {"member_accuracy": "Member", "accuracy": "Combined", "oracle_accuracy": "Oracle"}
_CURVES = {
    "loss": "Training loss",
    "validation_loss": "Validation NLL",
    "disagreement": "Disagreement",
}


def members(view: View) -> Iterator[Section]:
    if not set(_ACCURACIES) <= set(view.frame):
        return
    panels = []
    for condition in [view.clean, *view.featured]:
        means = view.means(condition)[list(_ACCURACIES)]
        lines = [Line(i, range(3), means.loc[name]) for i, name in enumerate(view.methods)]
        image = plot.curves(lines, " ", "Accuracy", ticks=list(_ACCURACIES.values()))
        panels.append(Panel(condition.title, image))
    guide = (
        "From the average member to the combined prediction is what combining gains. The oracle "
        "gives each row to the member that suits it best, so it shows what a perfect gate could."
    )
    yield Section("Members, combined and oracle", guide, [panels])


def training(view: View) -> Iterator[Section]:
    panels = []
    for curve, name in _CURVES.items():
        lines = []
        for place, method in enumerate(view.methods):
            runs = [run[curve] for run in view.setting.curves.get(method, []) if curve in run]
            if runs:
                epochs = min(map(len, runs))
                lines.append(Line(place, np.arange(1, epochs + 1), [run[:epochs] for run in runs]))
        if lines:
            values = np.concatenate([np.ravel(line.y) for line in lines])
            wide = curve != "disagreement" and values.min() > 0 and values.max() > 10 * values.min()
            short = max(len(line.x) for line in lines) < 12
            image = plot.curves(lines, "Epoch", name, short, yscale="log" if wide else "linear")
            panels.append(Panel(name, image))
    guide = (
        "Members' mean loss, without any penalty, and their disagreement on validation rows. "
        "An annealed penalty shows as high disagreement that fades."
    )
    if panels:
        yield Section("Training", guide, [panels])


def load(view: View) -> Iterator[Section]:
    panels = [
        Panel(cells[0].method, plot.heatmap(load["shares"], load["classes"], "Class", "Expert"))
        for cells in view.at(view.clean)
        if (load := cells[0].detail.get("load"))
    ]
    guide = (
        "The gate's mean weight on each expert for each class of clean test data, for the first "
        "seed. One dark cell in a column means that one expert has taken that class."
    )
    if panels:
        yield Section("Experts' load by class", guide, [panels], legend=False)
