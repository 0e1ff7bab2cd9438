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
_LONGEST_NAME, _MOST_NAMES, _NAME_POINTS = 22, 30, 8
_FIXED_LOOKS = {"guide": ("#777777", ":", ""), "crosses": ("#000000", "none", "x")}


@dataclass(frozen=True)
class Series:
    """One line or set of points. `band` is an interval around y, and `peak` marks one point.

    Points may have `names`, and whiskers from the low to the high ends in `x_range` or `y_range`.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "marked", "points", "crosses", "guide"] = "line"
    band: tuple[ArrayLike, ArrayLike] | None = None
    peak: tuple[float, float] | None = None
    names: Sequence[str] = ()
    x_range: tuple[ArrayLike, ArrayLike] | None = None
    y_range: tuple[ArrayLike, ArrayLike] | None = None


@dataclass(frozen=True)
class Chart:
    """A figure, as data. `name` is its file's stem. With `y_names`, y counts those from the top."""

    name: str
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    y_names: Sequence[str] = ()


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
        y_names = list(map(_short, chart.y_names))
        left = max(0.13, 0.04 + 0.0135 * max(map(len, y_names), default=0))
        axes = figure.add_axes((left, (0.58 + legend_height) / height, 0.97 - left, 2.55 / height))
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
            for draw, at, ends in ((axes.hlines, series.y, series.x_range), (axes.vlines, series.x, series.y_range)):
                if ends is not None:
                    draw(at, *ends, color=colour, alpha=0.5, linewidth=1.5)
            if series.peak is not None:
                axes.plot(*series.peak, color=colour, marker="*", markersize=10)
        axes.set(xlabel=chart.x_label, ylabel="" if y_names else chart.y_label)
        axes.set(xscale="log" if chart.log_x else "linear", yscale="log" if chart.log_y else "linear")
        for axis in [axis for axis, log in ((axes.xaxis, chart.log_x), (axes.yaxis, chart.log_y)) if log]:
            low, high = axis.get_view_interval()
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axis.set_minor_formatter(NullFormatter())
        for axis, name in ((axes.xaxis, "x"), (axes.yaxis, "y")):
            if all(np.asarray(getattr(series, name)).dtype.kind == "i" for series in chart.series):
                axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        if y_names:
            axes.set_yticks(range(len(y_names)), y_names, fontsize=9)
            axes.set_ylim(len(y_names) - 0.5, -0.5)
        _name_points(axes, chart.series)
        axes.set_title(visible(chart.title), loc="left", fontsize=11, fontweight="bold")
        axes.grid(color="#e5e5e5")
        axes.spines[["top", "right"]].set_visible(False)
        if handles:
            figure.legend(handles, labels, loc="lower center", ncols=across, frameon=False, fontsize=9, borderaxespad=0)
        file = io.BytesIO()
        figure.savefig(file, format=file_format, dpi=160, metadata={"Date": None} if file_format == "svg" else None)
    return file.getvalue()


def _short(name: str) -> str:
    name = visible(name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _name_points(axes: Any, all_series: Sequence[Series]) -> None:
    """Each name lies on the side of its point that has more room, at the nearest height that is free."""
    taken: list[tuple[float, float, float]] = []
    for series in (one for one in all_series if 0 < len(one.names) <= _MOST_NAMES):
        axes.autoscale_view()
        scale, points = 72 / axes.figure.dpi, np.column_stack([series.x, series.y])
        places, middle = scale * axes.transData.transform(points), scale * axes.bbox.intervalx.mean()
        taken += [(x - 2, x + 2, y) for x, y in places]
        for name, point, (x, y) in zip(map(_short, series.names), points, places, strict=True):
            side, width = (1 if x < middle else -1), 0.6 * _NAME_POINTS * len(name)
            start, end = sorted((x + 5 * side, x + (5 + width) * side))
            in_the_way = np.array([height for low, high, height in taken if low < end and start < high])
            lifts = sorted(range(-8 * _NAME_POINTS, 8 * _NAME_POINTS, 2), key=lambda lift: abs(lift - 4))
            lifts = [lift for lift in lifts if axes.bbox.y0 < (y + lift - 4) / scale < axes.bbox.y1]
            lift = next((lift for lift in lifts if (abs(in_the_way - y - lift) >= _NAME_POINTS).all()), 4)
            taken.append((start, end, y + lift))
            line = {"arrowstyle": "-", "color": "#999999", "linewidth": 0.5, "shrinkA": 0, "relpos": (side < 0, 0.5)}
            axes.annotate(
                name,
                point,
                (5 * side, lift),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                va="center",
                fontsize=_NAME_POINTS,
                arrowprops=line if abs(lift) > _NAME_POINTS else None,
            )
