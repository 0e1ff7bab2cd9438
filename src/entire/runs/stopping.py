"""End a live or an interrupted run at a whole round."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from entire.accounts.books import Books
from entire.accounts.histories import settings_of
from entire.accounts.holds import Holds
from entire.accounts.keeper import checked_books, keeping_books, read_books
from entire.accounts.result import Result, result_of
from entire.errors import InputError
from entire.federation.selection import PREFIX, best_round
from entire.home import given_path
from entire.runs.outputs import has_model_file, write_outputs
from entire.store.entries import PeriodClosed, StopAsked
from entire.store.folder import MODEL, BusyError, held_by_this_thread, locked, require_writable
from entire.store.migration import migrate_if_old
from entire.store.state import MODEL_FILE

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
    migrate_if_old(folder)
    if books.period.closed:
        tell(f"The run in {folder} has ended already.")
    else:
        books = _ask_to_stop(folder)
    number = books.period.number
    with _locked_within(folder, number, tell) as is_locked:
        if not is_locked:
            return result_of(read_books(folder, through=number))
        if not (books := read_books(folder)).period.closed and books.opened.origin == "command":
            _close_with_job(folder, tell)
        _close_from_ledger(folder, tell)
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
    from entire.runs.doors.configured import ConfiguredDoor  # These load PyTorch.
    from entire.runs.lifecycle import Course

    try:
        Course(ConfiguredDoor(), folder, report=False).resume(read_books(folder))
    except InputError as error:
        tell(f"The run ends without a last evaluation, which needs its job: {error}")


def _close_from_ledger(folder: Path, tell: Callable[[str], None]) -> None:
    with keeping_books(folder) as keeper, keeper.transaction() as books:
        if (period := books.period).closed:
            return
        from entire.runs.model_plan import model_from_state  # It loads PyTorch.

        state = keeper.ledger.state
        if (model := model_from_state(books.opened, state)) is None:
            state.drop(f"{MODEL_FILE}/")
        else:
            state.write_file(MODEL_FILE, model)
        Holds(keeper, settings_of(period).screening).at_close(None)
        whole = books.rounds_completed == period.last_round
        reason, best = period.stop_reason or ("completed" if whole else "stopped"), best_round(state)
        keeper.post(PeriodClosed(stop_reason=reason, metrics=_known_metrics(books, best), best_round=best))
    if books.opened.origin == "flower":
        tell("The nodes have not been told. Start the app again to send their last receipts; it trains no further.")


def _known_metrics(books: Books, best: int | None) -> dict[str, float]:
    """Of the saved model, if its round happened to be evaluated."""
    period = books.period
    if not period.rounds:
        return period.opened.start_metrics
    ended = period.rounds[-1 if best is None else best - period.rounds_before - 1]
    sound = best is not None or ended.stop_reason != "diverged"
    return {name: value for name, value in ended.metrics.items() if sound and not name.startswith(PREFIX)}
