"""The part of a report on handing rows to a person."""

import numpy as np

from dubito.report import plot
from dubito.report.page import Panel, Section
from dubito.report.text import show_score
from dubito.use.decide.deferral import Deferral


def deferral_section(found: Deferral, error_name: str, of_classes: bool) -> Section:
    shares, errors, costs, chosen = found
    tenth, marked = np.abs(shares - 0.1).argmin() or 1, (chosen or {}).get("deferred")
    before, after = (
        show_score("accuracy" if of_classes else "rmse", errors[i]) for i in (0, tenth)
    )
    guide = (
        f"If a person took the {shares[tenth]:.0%} of rows that the model is least sure of, the "
        f"{error_name} on the rest would go from {before} to {after}. "
    )
    rest = Panel(
        f"{error_name.capitalize()} on the rest", _by_share(shares, errors, of_classes, marked)
    )
    if costs is None:
        left = (errors if of_classes else errors**2) * (1 - shares)
        title = (
            f"Share of all {'mistakes' if of_classes else 'squared error'} that the person takes"
        )
        second = Panel(title, _by_share(shares, 1 - left / (left[0] or 1), True, None))
    else:
        title = "Cost of each row that the model decides" if marked is None else "Cost of a row"
        second = Panel(title, _by_share(shares, costs, False, marked))
        guide += f"That counts the cheap mistakes made to avoid dear ones. {found.cost_sentence()}"
        guide += "" if marked is None else " The dotted line marks that share."
    return Section(
        "Handing rows to a person",
        guide,
        [[rest, second] if errors[0] or costs is not None else [rest]],
    )


def _by_share(shares: np.ndarray, values: np.ndarray, percent: bool, marked: float | None) -> str:
    with plot.panel("Rows handed to a person", "", plot.HALF) as axes:
        plot.draw(axes, [plot.Line(1, shares, values)], markers=False)
        if marked is not None:
            axes.axvline(marked, **plot.IDEAL)
        axes.set_ylim(min(1.08 * values.min(), 0), max(1.08 * values.max(), 0) or 1)
        plot.plain_numbers(axes.xaxis, True)
        plot.plain_numbers(axes.yaxis, percent)
        return plot.url(axes)
