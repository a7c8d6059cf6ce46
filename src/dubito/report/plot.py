"""Small figures as SVG. Legends are HTML, so that they wrap on a narrow screen."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

# Okabe and Ito's palette, without its faint yellow. Markers and dashes tell methods apart too.
_COLOURS = ["#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000"]
_MARKERS = "osD^vPX*"
_DASHES = ["-", (0, (4, 1.5)), (0, (1, 1.2))]
HALF = (5.0, 3.1)
"""The size in inches of a figure that takes half of the page's width. The usual takes a third."""
IDEAL: Any = {"color": "#777777", "linestyle": ":", "linewidth": 1}
_LOOK: Any = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "lines.linewidth": 1.7,
    "lines.markersize": 3.8,
    "text.parse_math": False,
    "svg.hashsalt": "dubito",
}


class Line(NamedTuple):
    """One method's curve. `y` is (seeds, points): its mean is drawn, with its range as a band."""

    method: int
    x: Any
    y: Any


def style(method: int) -> dict[str, Any]:
    """How the method at that place in the study is drawn, in every figure."""
    return {
        "color": _COLOURS[method % len(_COLOURS)],
        "marker": _MARKERS[method % len(_MARKERS)],
        "linestyle": _DASHES[method // len(_COLOURS) % len(_DASHES)],
    }


def draw(axes: Axes, lines: Sequence[Line], markers: bool = True) -> None:
    """Add curves to the axes."""
    for method, x, y in lines:
        runs, look = np.atleast_2d(y), style(method)
        look["marker"] = look["marker"] if markers else ""
        axes.plot(x, runs.mean(0), **look)
        if len(runs) > 1:
            axes.fill_between(x, runs.min(0), runs.max(0), color=look["color"], alpha=0.15, lw=0)


def curves(
    lines: Sequence[Line],
    xlabel: str,
    ylabel: str,
    markers: bool = True,
    diagonal: bool = False,
    ticks: Sequence[str] = (),
    **limits: Any,
) -> str:
    """A panel of curves, as a data URL."""
    with panel(xlabel, ylabel) as axes:
        if diagonal:
            axes.plot([0, 1], [0, 1], **IDEAL)
            limits = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02), **limits}
        elif ticks:
            axes.set_xticks(
                range(len(ticks)), ticks, rotation=30 if len("".join(ticks)) > 30 else 0
            )
            axes.margins(x=0.12)
        elif all(np.all(np.mod(line.x, 1) == 0) for line in lines):
            axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 3, 5, 10]))
        draw(axes, lines, markers)
        axes.set(**limits)
        if axes.get_yscale() == "log":
            _log_scale(axes, "y")
        return url(axes)


def frontier(costs: Any, losses: Any, xlabel: str, ylabel: str) -> str:
    """Each method's loss against its cost, with a line through those that no cheaper one beats."""
    costs, losses = np.asarray(costs), np.asarray(losses)
    with panel(xlabel, ylabel) as axes:
        order = np.argsort(costs)
        best = np.minimum.accumulate(losses[order])
        axes.step(costs[order], best, where="post", color="#bbbbbb", linewidth=1)
        for method, point in enumerate(zip(costs, losses, strict=True)):
            axes.plot(*point, **{**style(method), "linestyle": "", "markersize": 6})
        if costs.max() > 10 * costs.min() > 0:
            _log_scale(axes, "x")
        if losses.max() > 10 * losses.min() > 0:
            _log_scale(axes, "y")
        return url(axes)


def _log_scale(axes: Axes, name: str) -> None:
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def plain_numbers(axis: Axis, percent: bool = False) -> None:
    """Ticks as percentages, or short enough to stand side by side, as 2.5M is."""
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter((lambda share, _: f"{100 * share:.4g}%") if percent else _short)


def _short(value: float, position: float) -> str:
    for size, letter in (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if abs(value) >= max(size, 1e4):
            return f"{value / size:.7g}{letter}"
    return f"{value:,.10g}"


def boxes(groups: Sequence[Sequence[Any]], ticks: Sequence[str], xlabel: str, ylabel: str) -> str:
    """Box plots; `groups` has each method's values at each tick."""
    with panel(xlabel, ylabel, (7 if len(groups) > 2 else 3.4, 2.6)) as axes:
        width = 0.8 / len(groups)
        for method, values in enumerate(groups):
            look = style(method)
            line = {"color": look["color"], "linewidth": 1}
            places = np.arange(len(ticks)) - 0.4 + width * (method + 0.5)
            axes.boxplot(
                values,
                positions=places,
                widths=0.75 * width,
                whis=(0, 100),
                showcaps=False,
                patch_artist=True,
                boxprops={"facecolor": (look["color"], 0.3), "edgecolor": look["color"]},
                whiskerprops=line,
                medianprops=line,
            )
            axes.plot(places, [*map(np.median, values)], **{**look, "linestyle": ""})
        axes.set_xticks(range(len(ticks)), ticks)
        axes.grid(False, axis="x")
        return url(axes)


def heatmap(shares: Any, columns: Sequence[str], xlabel: str, ylabel: str) -> str:
    """A table of shares from 0 to 1, darker for more."""
    with panel(xlabel, ylabel) as axes:
        mesh = axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
        axes.figure.colorbar(mesh)
        for axis, labels in ((axes.xaxis, columns), (axes.yaxis, [*map(str, range(len(shares)))])):
            shown = range(0, len(labels), -(-len(labels) // 12))
            axis.set_ticks(
                [place + 0.5 for place in shown], [labels[place][:10] for place in shown]
            )
        axes.tick_params("x", rotation=60 if max(map(len, columns)) > 2 else 0)
        axes.invert_yaxis()
        axes.grid(False)
        return url(axes)


def swatch(method: int) -> str:
    """A method's line and marker, for a legend."""
    with panel("", "", (0.42, 0.16)) as axes:
        axes.set_axis_off()
        axes.plot([0, 1, 2], [0, 0, 0], markevery=[1], markersize=5.5, **style(method))
        return url(axes)


@contextmanager
def panel(xlabel: str, ylabel: str, size: tuple[float, float] = (3.4, 2.6)) -> Iterator[Axes]:
    """Axes in the report's look, whatever the user's matplotlib settings are."""
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(_LOOK)
        figure = Figure(figsize=size, layout="constrained" if xlabel else None)
        yield figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def url(axes: Axes) -> str:
    """The axes' figure as a data URL."""
    figure, svg = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(svg, format="svg", metadata=blank, transparent=True)
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
