"""Putting the page together."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import dubito
from dubito.evaluation.comparison import cost, diversity, families, sections, summary
from dubito.evaluation.comparison.cell import Cell, Setting
from dubito.evaluation.comparison.view import View
from dubito.report import plot
from dubito.report.page import template

_SECTIONS = (
    cost.against_cost,
    sections.calibration,
    sections.against_shift,
    sections.across_domains,
    families.corruptions,
    sections.uncertainty,
    sections.risk,
    families.sweeps,
    diversity.members,
    diversity.training,
    diversity.load,
)


def render(cells: Sequence[Cell], setting: Setting) -> str:
    """The report, with every image inside it."""
    view = View(cells, setting)
    columns = summary.columns(view)
    return template("evaluation/comparison/page.html").render(
        setting=setting,
        finding=summary.finding(view),
        methods=[(name, plot.swatch(place)) for place, name in enumerate(view.methods)],
        columns=columns,
        groups=[(group, len(list(each))) for group, each in groupby(c.group for c in columns)],
        sections=[section for make in _SECTIONS for section in make(view)],
        examples=_examples(view),
        wording=view.wording,
        version=dubito.__version__,
    )


def _examples(view: View) -> list[dict[str, Any]]:
    """The first test rows under each condition, with the answers of each method's first seed."""
    shown = []
    for condition in [view.clean, *view.featured, *view.unknown]:
        details = [cells[0].detail for cells in view.at(condition)]
        answers = [detail["answers"] for detail in details]
        shown.append({"title": condition.title, "inputs": details[0]["inputs"], "answers": answers})
    return [each for each in shown if each["inputs"]]  # Masks have none.
