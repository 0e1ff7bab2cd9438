"""A process that loads Matplotlib while PyTorch loads, so that a run's charts take little time at its end."""

import json
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from multiprocessing.connection import Connection

from entire.core.processes import available_cores, can_fork, exit_with_parent, interrupts_held, loading_modules
from entire.reporting.charts import Chart, Series, render

_waiting: list[Connection] = []


@contextmanager
def painter_ready() -> Iterator[None]:
    """Enter it before any thread starts, since it forks."""
    if not can_fork() or available_cores() < 2 or "matplotlib" in sys.modules:
        yield
        return
    ours, theirs = multiprocessing.Pipe()
    painter = multiprocessing.get_context("fork").Process(target=_paint, args=(theirs,), daemon=True)
    try:
        with suppress(OSError), theirs, interrupts_held():
            painter.start()
        _waiting.append(ours)
        yield
    finally:
        _waiting.clear()
        if painter.is_alive():
            painter.kill()
            painter.join()


def paint_ahead(charts: Sequence[Chart]) -> None:
    """Have it draw, during the rounds, some charts that `painted` is likely to be asked for."""
    with suppress(IndexError, OSError):
        _waiting[-1].send((charts, False))


def painted(charts: Sequence[Chart]) -> dict[str, bytes]:
    """The SVG files by name, if a painter was waiting and has not failed."""
    with suppress(IndexError, OSError, EOFError), _waiting.pop() as painter:
        painter.send((charts, True))
        return dict(painter.recv())
    return {}


def _paint(connection: Connection) -> None:
    """A failure is silent here, since the caller then draws, and meets it itself."""
    exit_with_parent()
    with suppress(Exception):
        os.nice(10)
        with loading_modules():
            render(Chart("trial", "Trial", "x", "y", [Series("line", [0, 1], [0, 1])]))
        drawn, is_awaited = dict[str, bytes](), False
        while not is_awaited:
            charts, is_awaited = connection.recv()
            drawn |= {_content(chart): render(chart) for chart in charts if _content(chart) not in drawn}
        connection.send({chart.name: drawn[_content(chart)] for chart in charts})
    os._exit(0)


def _content(chart: Chart) -> str:
    return json.dumps(asdict(chart), default=lambda numbers: numbers.tolist())
