"""Draw a chart as SVG, in colours that colour-blind readers can tell apart."""

import io
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from entire.core.text import visible

# Okabe and Ito's palette, less its yellow. Dashes and markers repeat the distinction for print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v")
_FIXED_LOOKS = {"guide": ("#777777", ":", ""), "crosses": ("#000000", "none", "x")}


@dataclass(frozen=True)
class Series:
    """One line or set of points. `band` is an interval around y, and `peak` marks one point."""

    label: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "marked", "points", "crosses", "guide"] = "line"
    band: tuple[ArrayLike, ArrayLike] | None = None
    peak: tuple[float, float] | None = None


@dataclass(frozen=True)
class Chart:
    """A figure, as data. `name` is its file's stem."""

    name: str
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False


def render(chart: Chart, file_format: str = "svg") -> bytes:
    import matplotlib  # Slow to import, and most commands draw nothing.
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

    style: Any = {"text.parse_math": False, "svg.hashsalt": "entire", "svg.fonttype": "none", "font.size": 10}
    with matplotlib.rc_context(style):
        labels = [visible(series.label) for series in chart.series if series.label]
        across = max(1, min(5, 56 // (max(map(len, labels), default=0) + 7)))
        legend_height = 0.22 * -(-len(labels) // across)
        height = 3.5 + legend_height
        figure = Figure(figsize=(5.6, height))
        # Fixed margins: a layout engine would draw everything twice.
        axes = figure.add_axes((0.13, (0.58 + legend_height) / height, 0.84, 2.55 / height))
        looks = zip(itertools.cycle(_COLOURS), itertools.cycle(_DASHES), itertools.cycle(_MARKERS))
        handles = []
        for series in chart.series:
            colour, dash, marker = _FIXED_LOOKS.get(series.style) or next(looks)
            (line,) = axes.plot(
                series.x,
                series.y,
                color=colour,
                linestyle="none" if series.style == "points" else dash,
                marker="" if series.style == "line" else marker,
                markersize=8 if series.style == "crosses" else 4,
                linewidth=1.5,
            )
            handles += [line] if series.label else []
            if series.band is not None:
                axes.fill_between(series.x, *series.band, color=colour, alpha=0.15, linewidth=0)
            if series.peak is not None:
                axes.plot(*series.peak, color=colour, marker="*", markersize=10)
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        axes.set(xscale="log" if chart.log_x else "linear", yscale="log" if chart.log_y else "linear")
        for axis in [axis for axis, log in ((axes.xaxis, chart.log_x), (axes.yaxis, chart.log_y)) if log]:
            low, high = axis.get_view_interval()
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axis.set_minor_formatter(NullFormatter())
        for axis, name in ((axes.xaxis, "x"), (axes.yaxis, "y")):
            if all(np.asarray(getattr(series, name)).dtype.kind == "i" for series in chart.series):
                axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes.set_title(visible(chart.title), loc="left", fontsize=11, fontweight="bold")
        axes.grid(color="#e5e5e5")
        axes.spines[["top", "right"]].set_visible(False)
        if handles:
            figure.legend(handles, labels, loc="lower center", ncols=across, frameon=False, fontsize=9, borderaxespad=0)
        file = io.BytesIO()
        figure.savefig(file, format=file_format, dpi=160, metadata={"Date": None} if file_format == "svg" else None)
    return file.getvalue()
