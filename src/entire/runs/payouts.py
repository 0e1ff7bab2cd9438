"""Pay out what is due: one entry in the ledger, and then exactly one file for finance."""

import os
from contextlib import suppress
from pathlib import Path

from entire.core.errors import InputError, StorageError
from entire.core.files import given_path, write_whole
from entire.ledger import entries
from entire.ledger.bookkeeper import Bookkeeper, keeping_books, read_books
from entire.ledger.entries import Entry, PayoutRedirected, PayoutWritten
from entire.ledger.folder import (
    PAYING_LOCK,
    RUN_FILES,
    STATEMENT,
    check_destination,
    has_run,
    locked,
    require_csv_name,
    require_run,
    require_writable,
)
from entire.ledger.payouts import Payout, record_payout, recorded_payout
from entire.reporting.payouts import is_list_of, payout_csv
from entire.runs.outputs import refresh_outputs

_OTHER_PAYER_SECONDS = 600


def pay(
    folder: str | os.PathLike[str], out: str | os.PathLike[str], *, payout: int | None = None, force: bool = False
) -> Payout | None:
    """Record a payout of all that is due in the run in `folder`, and write it to `out` as CSV. Held pay is not in it.

    It pays whole coins of the currency, and the rest stays due. If no coin is due, it writes nothing and returns None.
    If an earlier call was cut off before its file was written, this one writes that payout and records no other.
    `payout` is the number of a past one, to write it again. `force` overwrites a file that holds something else.
    """
    return pay_out(given_path(folder), given_path(out), payout=payout, force=force)


def pay_out(
    folder: Path, out: Path, *, payout: int | None = None, force: bool = False, shown: entries.Payout | None = None
) -> Payout | None:
    """With `shown`, it pays exactly that planned payout, once. What fell due since then stays due."""
    require_run(folder)
    require_csv_name(out)
    if payout is not None:
        books = read_books(folder)
        past = recorded_payout(books, payout)
        if not (books.awaited_file and payout == len(books.payouts)):
            _check(out, past, force=force)
            write_whole(out, payout_csv(past))
            return past
    require_writable(folder, "nothing was paid")
    with locked(folder, _OTHER_PAYER_SECONDS, name=PAYING_LOCK), keeping_books(folder) as keeper:

        def before_paying() -> None:
            _check(out, None, force=force)
            (folder / STATEMENT).unlink(missing_ok=True)  # Better none than one that is out of date.

        made = _unwritten(keeper, out, force=force, wanted=payout is not None)
        if made := made or record_payout(keeper, out.resolve(), before_paying, shown):
            _write(keeper, made, out)
    if made or (keeper.books.payouts and not (folder / STATEMENT).exists()):
        refresh_outputs(folder, keeper.books, "The payout is in the ledger and in its file", same_earnings=True)
    return made


def _unwritten(keeper: Bookkeeper, out: Path, *, force: bool, wanted: bool) -> Payout | None:
    """The payout that a crash left open, if it is still to go to `out`. Two files of it could be paid twice."""
    if (awaited := keeper.books.awaited_file) is None:
        return None
    last = recorded_payout(keeper.books, len(keeper.books.payouts))
    if Path(awaited) != out.resolve() and _holds(Path(awaited), last) and not wanted:
        _post(keeper, PayoutWritten(payout=last.number))
        return None
    _check(out, last, force=force)
    if Path(awaited) != out.resolve():
        _post(keeper, PayoutRedirected(payout=last.number, file=str(out.resolve())))
    return last


def _write(keeper: Bookkeeper, payout: Payout, out: Path) -> None:
    try:
        write_whole(out, payout_csv(payout))
    except StorageError as error:
        raise StorageError(
            f"{error} Payout {payout.number} is recorded, and the next `entire pay` writes its file."
        ) from error
    _post(keeper, PayoutWritten(payout=payout.number))


def _post(keeper: Bookkeeper, entry: Entry) -> None:
    with keeper.transaction():
        keeper.post(entry)


def _check(out: Path, payout: Payout | None, *, force: bool) -> None:
    if out.name in RUN_FILES and has_run(out.parent):
        raise InputError(f"The run writes {out} itself, which would replace the payout's list. Name another file.")
    check_destination(out, force=force or (payout is not None and _holds(out, payout)))


def _holds(path: Path, payout: Payout) -> bool:
    with suppress(OSError):
        return path.is_file() and is_list_of(payout, path.read_bytes())
    return False
