"""One self-contained HTML page, with its charts also saved as SVG files."""

import base64
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from entire.core.files import write_whole
from entire.core.text import Sheet, visible
from entire.ledger.folder import REPORT
from entire.reporting.charts import Chart, render
from entire.reporting.painter import painted


@dataclass(frozen=True)
class Card:
    """A headline figure at the top of a page."""

    label: str
    value: str
    detail: str = ""
    bad: bool = False


@dataclass(frozen=True)
class Part:
    """A section of a page."""

    title: str
    lines: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    sheets: Sequence[Sheet] = ()


def figure_path(folder: Path, name: str) -> Path:
    return folder / "figures" / f"{name}.svg"


def write_page(folder: Path, title: str, cards: Sequence[Card], parts: Sequence[Part], *, redraw: bool = True) -> None:
    """Without `redraw`, it keeps the figures that the folder has already."""
    charts = [chart for part in parts for chart in part.charts]
    images, ready = {}, painted(charts)
    for chart in charts:
        path = figure_path(folder, chart.name)
        if redraw or not path.is_file():
            write_whole(path, ready.get(chart.name) or render(chart))
        images[chart.name] = base64.b64encode(path.read_bytes()).decode()
    write_whole(folder / REPORT, page_text(title, cards, parts, images))


def page_text(title: str, cards: Sequence[Card], parts: Sequence[Part], images: Mapping[str, str]) -> str:
    def source(chart: Chart) -> str:
        return f"data:image/svg+xml;base64,{images[chart.name]}"

    return templates().get_template("page.html").render(title=title, cards=cards, parts=parts, source=source)


@functools.cache
def templates(*packages: str) -> jinja2.Environment:
    """The reports' templates, with those of other `packages` that build on them. All text is escaped."""
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, "entire.reporting")]),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else visible(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
