"""Figures that have an interval, in a table's cell and in a chart."""

from collections.abc import Callable, Sequence

import numpy as np

from entire.core.arrays import Array
from entire.core.text import number
from entire.ledger.entries import Estimate
from entire.reporting.charts import Chart, Series


def with_interval(estimate: Estimate | None, show: Callable[[float | None], str] = number) -> str:
    if estimate is None:
        return "–"
    return show(estimate.value) + ("" if estimate.low is None else f" ({show(estimate.low)} to {show(estimate.high)})")


def brief(value: float | None) -> str:
    """An interval deserves no more than three digits."""
    return number(value if value is None else float(f"{value:.3g}"))


def sign_of(estimate: Estimate) -> int:
    """It is 0 unless the interval leaves 0 out."""
    return ((estimate.low or 0) > 0) - ((estimate.high or 0) < 0)


def ends_of(estimates: Sequence[Estimate]) -> tuple[Array, Array]:
    low, high = np.array([(one.value,) * 2 if one.low is None else (one.low, one.high) for one in estimates]).T
    return low, high


def ranked_chart(name: str, title: str, x_label: str, y_label: str, rows: Sequence[tuple[str, Estimate]]) -> Chart:
    """A line for each of the named estimates."""
    names, estimates = zip(*rows, strict=True)
    values, places = [one.value for one in estimates], np.arange(len(rows))
    points = Series("with its 95% interval", values, places, "points", x_range=ends_of(estimates))
    return Chart(
        name, title, x_label, y_label, [points, Series("", [0.0, 0.0], [-1, len(rows)], "guide")], y_names=names
    )
