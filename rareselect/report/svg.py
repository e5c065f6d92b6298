"""Draw a chart as an SVG element.

Margins are fixed and ticks are given, because automatic layout costs more than the drawing.
"""

import io
import re
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from rareselect.report.axes import Axis, Chart, Values
from rareselect.stats.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INCHES = (4.6, 3.1)
_PLOT = (0.155, 0.15, 0.8, 0.73)  # left, bottom, width, height
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "lines.linewidth": 1.4,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_SETTINGS_LOCK = threading.Lock()  # matplotlib's settings belong to the whole process


def draw(chart: Chart) -> str:
    """The same chart gives the same text, whatever the caller's matplotlib settings are."""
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
        FigureCanvasSVG(figure).print_svg(text, metadata=_NO_METADATA)
    document = text.getvalue()
    # Nothing refers to the groups' ids, and every figure numbers them alike.
    return re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])


def _frame(axes: "Axes", chart: Chart) -> None:
    """Plain text and one line for the grid cost a fraction of matplotlib's tick objects."""
    (left, right), (bottom, top) = (_placed(axis, axis.limits) for axis in (chart.x, chart.y))
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()
    across, up = (_placed(axis, list(axis.ticks)) for axis in (chart.x, chart.y))
    grid = [point for x in across for point in ((x, bottom), (x, top), (np.nan, np.nan))]
    grid += [point for y in up for point in ((left, y), (right, y), (np.nan, np.nan))]
    axes.plot(*np.transpose(grid), color="#e1e5e9", linewidth=0.7, zorder=0)
    axes.plot([left, left, right], [top, bottom, bottom], color="#8a939c", linewidth=1.4)
    for x, label in zip(across, chart.x.ticks.values(), strict=True):
        axes.text(x, -0.07, label, ha="center", transform=axes.get_xaxis_transform())
    for y, label in zip(up, chart.y.ticks.values(), strict=True):
        axes.text(-0.015, y, label, ha="right", va="center", transform=axes.get_yaxis_transform())
    axes.text(0.5, -0.165, chart.x.title, ha="center", transform=axes.transAxes)
    turned: dict[str, Any] = {"rotation": 90, "rotation_mode": "anchor"}
    axes.text(-0.155, 0.5, chart.y.title, ha="center", transform=axes.transAxes, **turned)


def _plot(axes: "Axes", chart: Chart) -> None:
    for series in chart.series:
        x, y = _placed(chart.x, series.x), _placed(chart.y, series.y)
        if series.band:
            lower, upper = (_placed(chart.y, edge) for edge in series.band)
            axes.fill_between(x, lower, upper, color=series.colour, alpha=0.13, linewidth=0)
        size = 2 if len(x) > 60 else 3.5 if "-" in series.style else 5.5
        axes.plot(x, y, series.style, color=series.colour, label=series.label, markersize=size)
    place: dict[str, Any] = {"loc": (-0.02, 1.02), "columnspacing": 1.0, "handletextpad": 0.4}
    axes.legend(ncols=len(chart.series), frameon=False, fontsize=8.5, **place)


def _placed(axis: Axis, values: Values) -> Floats:
    """What has no place on the axis becomes a gap."""
    numbers = np.array(values, dtype=np.float64)
    return np.log10(np.where(numbers > 0, numbers, np.nan)) if axis.log else numbers
