"""End a live or an interrupted run at a whole round."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from entire.core.errors import InputError
from entire.core.files import given_path
from entire.ledger import migrations
from entire.ledger.bookkeeper import checked_books, keeping_books, read_books
from entire.ledger.books import Books
from entire.ledger.entries import StopAsked
from entire.ledger.folder import MODEL, BusyError, held_by_this_thread, locked, require_writable
from entire.ledger.result import Result, result_of
from entire.runs.outputs import has_model_file, write_outputs
from entire.runs.period import close_from_ledger

_LOOK_SECONDS, _LOOKS_A_READING = 0.2, 25


def stop(folder: str | os.PathLike[str]) -> Result:
    """End the run in `folder` after its current round, settle it, and write its model and report.

    It waits for a live run to do so. The result's `left` is the money that a further period could spend.
    """
    return stop_run(given_path(folder))


def stop_run(folder: Path, tell: Callable[[str], None] = lambda _: None) -> Result:
    """`tell` is given what is worth knowing meanwhile."""
    books = checked_books(folder)
    if held_by_this_thread(folder):
        raise InputError("entire.stop would wait for the run that called it. Return True from on_round instead.")
    require_writable(folder, "the run was not stopped")
    migrations.migrate(folder)
    if books.period.closed:
        tell(f"The run in {folder} has ended already.")
    else:
        books = _ask_to_stop(folder)
    number = books.period.number
    with _locked_within(folder, number, tell) as is_locked:
        if not is_locked:
            return result_of(read_books(folder, through=number))
        if not (books := read_books(folder)).period.closed and books.is_configured:
            _close_with_job(folder, tell)
        if close_from_ledger(folder) and books.is_real:
            tell("The nodes have not been told. Start the server again for their last receipts; it trains no further.")
        if not has_model_file(folder):
            tell(f"{MODEL} needs the model's code. Resuming the run writes it, and trains no further.")
        return write_outputs(folder, report=True)


def _ask_to_stop(folder: Path) -> Books:
    with keeping_books(folder) as keeper, keeper.transaction() as books:
        if not (books.period.closed or books.period.stop_asked):
            keeper.post(StopAsked())
    return books


@contextmanager
def _locked_within(folder: Path, number: int, tell: Callable[[str], None]) -> Iterator[bool]:
    """Waits for a live run, which closes the period itself. False if its program has gone on to another period."""
    with ExitStack() as stack:
        for attempt in itertools.count():
            with suppress(BusyError):
                stack.enter_context(locked(folder, _LOOK_SECONDS))  # Ctrl-C cannot break into a longer wait.
                break
            if not attempt:
                tell("The run is live. Waiting for it to end its round and write its files.")
            elif not attempt % _LOOKS_A_READING and read_books(folder).period.number > number:
                break
        if not (is_latest := read_books(folder).period.number == number):
            tell(f"Period {number} has ended, and a further one has begun meanwhile.")
        yield is_latest


def _close_with_job(folder: Path, tell: Callable[[str], None]) -> None:
    """With its data, a configured run is evaluated and spot-checked as at any other end."""
    from entire.runs.builders.configured import ConfiguredBuilder  # It is slow to load.
    from entire.runs.lifecycle import PeriodRunner

    try:
        PeriodRunner(ConfiguredBuilder(), folder, report=False).resume(read_books(folder))
    except InputError as error:
        tell(f"The run ends without a last evaluation, which needs its job: {error}")
