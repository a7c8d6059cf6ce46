"""Small figures as SVG. Legends are HTML, so a user's text never goes through matplotlib."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's palette, without its faint yellow. Markers and dashes tell methods apart too.
_COLOURS = ["#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000"]
_MARKERS = "osD^vPX*"
_DASHES = ["-", (0, (4, 1.5)), (0, (1, 1.2))]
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
    **limits: Any,
) -> str:
    """A panel of curves, as a data URL."""
    with panel(xlabel, ylabel) as axes:
        if diagonal:
            axes.plot([0, 1], [0, 1], color="#777777", linestyle=":", linewidth=1)
            limits = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02), **limits}
        elif all(np.all(np.mod(line.x, 1) == 0) for line in lines):
            axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 3, 5, 10]))
        draw(axes, lines, markers)
        axes.set(**limits)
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
