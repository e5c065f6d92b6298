"""Describe a chart as plain data, and draw it with matplotlib as an SVG element."""

import io
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

Values = Sequence[float | None]

LIBRARIES = ("matplotlib.figure", "matplotlib.backends.backend_svg")  # which `draw` loads
# Margins and titles have fixed places, because automatic layout costs more than the drawing.
_INCHES = (4.6, 3.1)
_PLOT = (0.155, 0.15, 0.8, 0.73)  # left, bottom, width, height
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "lines.linewidth": 1.4,
    "axes.edgecolor": "#8a939c",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titley": 1,
    "grid.color": "#e1e5e9",
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
_TICKS = 6
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_SETTINGS_LOCK = threading.Lock()  # matplotlib's settings belong to the whole process


@dataclass(frozen=True)
class ChartAxis:
    """An axis covers the data and the values in `includes`, unless it is held to `limits`.

    It has about six ticks at round values, unless `ticks` says where they go.
    """

    title: str
    label: Callable[[float], str] = "{:.6g}".format
    scale: Literal["linear", "log", "integer"] = "linear"
    includes: Sequence[float] = ()
    ticks: Sequence[float] = ()
    limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class Series:
    """`style` is a matplotlib format string.

    The `interval` between two edges is shaded if the marks are joined by a line, and else a bar.
    """

    label: str
    x: Values
    y: Values
    colour: str
    style: str = "o-"
    interval: tuple[Values, Values] | None = None


@dataclass(frozen=True)
class Chart:
    """`name` must be unique in a page. A dotted vertical line is drawn at `divider`."""

    name: str
    title: str
    x: ChartAxis
    y: ChartAxis
    series: Sequence[Series]
    divider: float | None = None


def draw(chart: Chart) -> str:
    """Return the chart as SVG text that does not depend on the caller's matplotlib settings."""
    # Imported here, so that commands and workers that draw nothing do not pay for it.
    import matplotlib
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure

    defaults = matplotlib.rcParamsDefault
    settings: Any = {key: defaults[key] for key in defaults if key != "backend"}
    text = io.StringIO()
    with _SETTINGS_LOCK, matplotlib.rc_context(settings | _STYLE | {"svg.hashsalt": chart.name}):
        figure = Figure(figsize=_INCHES)
        axes = figure.add_axes(_PLOT)
        _frame(axes, chart)
        _plot(axes, chart)
        axes.set(**{f"{n}lim": a.limits for n, a in (("x", chart.x), ("y", chart.y)) if a.limits})
        FigureCanvasSVG(figure).print_svg(text, metadata=_NO_METADATA)
    document = text.getvalue()
    # Every figure numbers its <g> elements alike, and ids must be unique in a page.
    return re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])


def _frame(axes: "Axes", chart: Chart) -> None:
    if chart.x.scale == "log":
        axes.set_xscale("log", nonpositive="mask")
    if chart.y.scale == "log":
        axes.set_yscale("log", nonpositive="mask")
    axes.minorticks_off()
    axes.set_xmargin(0 if chart.x.scale == "integer" else 0.04)
    _label(axes.xaxis, chart.x)
    _label(axes.yaxis, chart.y)
    axes.xaxis.set_label_coords(0.5, -0.115)
    axes.yaxis.set_label_coords(-0.155, 0.5)
    axes.update_datalim([(x, 1) for x in chart.x.includes], updatey=False)
    axes.update_datalim([(1, y) for y in chart.y.includes], updatex=False)


def _label(drawn: "Axis", axis: ChartAxis) -> None:
    from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator

    if axis.ticks:
        drawn.set_major_locator(FixedLocator(axis.ticks))
    elif axis.scale == "log":
        drawn.set_major_locator(LogLocator(numticks=_TICKS))
    else:  # the outermost ticks lie beyond the limits, and pruning saves making them
        steps: Any = {"steps": [1, 2, 5], "integer": axis.scale == "integer", "min_n_ticks": 1}
        drawn.set_major_locator(MaxNLocator(_TICKS, prune="both", **steps))
    drawn.set_major_formatter(lambda value, _: axis.label(value))
    drawn.set_label_text(axis.title)


def _plot(axes: "Axes", chart: Chart) -> None:
    from matplotlib.collections import LineCollection

    for series in chart.series:
        x, y = np.array([series.x, series.y], dtype=float)
        look: dict[str, Any] = {"color": series.colour}
        if series.interval:
            lower, upper = np.array(series.interval, dtype=float)
            if "-" not in series.style:
                ends = np.stack([np.c_[x, lower], np.c_[x, upper]], axis=1)
                bars = LineCollection(list(ends), alpha=0.75, linewidth=1.1, **look)
                axes.add_collection(bars)
            else:
                axes.fill_between(x, lower, upper, alpha=0.13, linewidth=0, **look)
        size = 0 if len(x) > 60 else 3.5 if "-" in series.style or series.interval else 5.5
        axes.plot(x, y, series.style, label=series.label, markersize=size, **look)
    if chart.divider is not None:
        axes.axvline(chart.divider, color="black", linestyle=":")
    place: dict[str, Any] = {"loc": (-0.02, 1.02), "columnspacing": 1.0, "handletextpad": 0.4}
    axes.legend(ncols=len(chart.series), frameon=False, fontsize=8.5, **place)
