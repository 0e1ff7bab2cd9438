"""Processes that load Matplotlib while a run trains, so that its charts take little time at the end."""

import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from entire.processes import available_cores, exit_with_parent, interrupts_held
from entire.reporting.charts import Chart, Series, render

_PAINTERS = 2
_waiting: list[Connection] = []


@contextmanager
def painters_ready() -> Iterator[None]:
    """Enter it before any thread starts, since it forks."""
    can_help = sys.platform == "linux" and available_cores() > 1 and "matplotlib" not in sys.modules
    context, painters = multiprocessing.get_context("fork" if can_help else None), []
    try:
        for _ in range(_PAINTERS if can_help and not multiprocessing.current_process().daemon else 0):
            ours, theirs = context.Pipe()
            painter = context.Process(target=_paint, args=(theirs,), daemon=True)
            with suppress(OSError), theirs, interrupts_held():
                painter.start()
                painters.append(painter)
                _waiting.append(ours)
        yield
    finally:
        _waiting.clear()
        for painter in painters:
            painter.kill()
            painter.join()


def painted(charts: Sequence[Chart]) -> dict[str, bytes]:
    """The SVG files that the waiting painters made, by name. What they lack, the caller draws."""
    painters, files = list(_waiting), dict[str, bytes]()
    _waiting.clear()
    with suppress(OSError, EOFError):
        for place, painter in enumerate(painters):
            painter.send(charts[place :: len(painters)])
        for painter in painters:
            files |= painter.recv()
    return files


def _paint(connection: Connection) -> None:
    """A failure is silent here, since the caller then meets it itself."""
    exit_with_parent()
    os.nice(10)
    with suppress(Exception):
        render(Chart("trial", "Trial", "x", "y", [Series("line", [0, 1], [0, 1])]))
        connection.send({chart.name: render(chart) for chart in connection.recv()})
    os._exit(0)
