"""A progress bar on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from entire.core.processes import Outlet

_SECONDS_BETWEEN = {True: 0.1, False: 5.0}  # On a terminal, and in a log.


@contextmanager
def progress_bar(title: str, total: int, done: int = 0, *, shown: bool) -> Iterator[Callable[..., None]]:
    """Yields `advance(note="")`. It draws without a thread, since training forks."""
    console = Console(file=Outlet(sys.stderr).text())  # On a closed pipe, Rich would end the process.
    columns = (TextColumn(title), MofNCompleteColumn(), BarColumn(20), TimeRemainingColumn())
    note_column = TextColumn("{task.description}", markup=False)
    live, drawn = shown and console.is_terminal, time.monotonic()
    bar = Progress(*columns, note_column, console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    with bar if live else nullcontext():
        task = bar.add_task("", total=total, completed=done)

        def advance(note: str = "") -> None:
            nonlocal done, drawn
            done += 1
            if shown and (time.monotonic() - drawn >= _SECONDS_BETWEEN[live] or (done == total and note)):
                drawn = time.monotonic()
                bar.update(task, completed=done, description=note, refresh=live)
                if not live:
                    console.print(f"{title} {done}/{total} {note}", markup=False, highlight=False, soft_wrap=True)

        yield advance
