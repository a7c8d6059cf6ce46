"""Putting the page together."""

import datetime
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import jinja2

import dubito
from dubito.report import cost, diversity, families, plot, sections, summary
from dubito.report.cell import Cell, Setting
from dubito.report.view import View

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
    return template("page.html").render(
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


def dated(source: str | None) -> dict[str, Any]:
    """What a page says of where it comes from."""
    today = datetime.date.today()
    return {"source": source, "date": f"{today.day} {today:%B %Y}", "version": dubito.__version__}


def template(name: str) -> jinja2.Template:
    """A page's template. It escapes all that it is given."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader("dubito.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template(name)


def _examples(view: View) -> list[dict[str, Any]]:
    """The first test rows under each condition, with the answers of each method's first seed."""
    shown = []
    for condition in [view.clean, *view.featured, *view.unknown]:
        details = [cells[0].detail for cells in view.at(condition)]
        answers = [detail["answers"] for detail in details]
        shown.append({"title": condition.title, "inputs": details[0]["inputs"], "answers": answers})
    return shown
