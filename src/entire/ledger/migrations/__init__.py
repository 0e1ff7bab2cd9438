"""All that is known of earlier formats. No other code asks which format a run was stored in.

A ledger is migrated when it is first opened for writing, in one transaction, so a kill leaves the old or the new.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from entire.config.training import TrainingSection
from entire.ledger import entries
from entire.ledger.books import Books
from entire.ledger.database import FORMAT_VERSION, connected, create_tables, format_version
from entire.ledger.folder import LEDGER, BusyError, held_by_this_thread, locked
from entire.ledger.journal import Ledger
from entire.ledger.migrations import format1, shrinkage
from entire.ledger.migrations.shrinkage import drop_optimiser_state as drop_optimiser_state
from entire.ledger.migrations.shrinkage import is_repeatable as is_repeatable
from entire.ledger.migrations.shrinkage import optimiser_warnings as optimiser_warnings
from entire.ledger.migrations.shrinkage import refuse_unrepeatable as refuse_unrepeatable
from entire.ledger.migrations.shrinkage import sample_heading as sample_heading
from entire.ledger.migrations.shrinkage import stored_settings as stored_settings

_OTHER_COMMAND_SECONDS = 2  # It may be migrating the same ledger.
_CANNOT_GO_ON = (
    "An earlier release began this period, and this one draws its invitations otherwise. So the period ends here, with "
    "its money and its model intact. Add a period to go on."
)


def migrate(folder: Path) -> None:
    if _format(folder) == FORMAT_VERSION:
        return
    try:
        with nullcontext() if held_by_this_thread(folder) else locked(folder, _OTHER_COMMAND_SECONDS):
            _migrate(folder)
    except BusyError:
        if _format(folder) < FORMAT_VERSION:
            raise BusyError(
                f"Another process is working in {folder}, whose ledger is of an earlier release, and could not read "
                "what this release adds. Wait for that process to end, or interrupt it and resume with this release."
            ) from None


@contextmanager
def readable(stored: sqlite3.Connection, folder: Path) -> Iterator[sqlite3.Connection]:
    """With today's tables. Format 1 is migrated into a temporary copy, since the folder may be a read-only backup."""
    if format_version(stored) > 1:
        yield stored
        return
    with closing(sqlite3.connect("", isolation_level=None)) as copy:
        with (ledger := Ledger(copy, folder)).transaction():
            create_tables(copy)
            format1.convert(stored, ledger, folder, format1.last_written(folder))
        yield copy


def _format(folder: Path) -> int:
    with connected(folder / LEDGER, write=False) as connection:
        return format_version(connection)


def _migrate(folder: Path) -> None:
    """Format 2 keeps its entries, and so the hashes in partners' receipts."""
    written = format1.last_written(folder)
    with connected(folder / LEDGER, write=False) as stored, readable(stored, folder) as connection:
        books, version = Books().read(Ledger(connection, folder).unread()), format_version(stored)
    if version == FORMAT_VERSION:
        return
    with connected(folder / LEDGER, write=True) as connection, (ledger := Ledger(connection, folder)).transaction():
        if version == 1:
            create_tables(connection)
            format1.convert(connection, ledger, folder, written, in_place=True)
        else:
            ledger.length, ledger.hash = books.length, books.head
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        privacy = books.period.opened.settings.get("privacy")
        has_secret_draws = books.is_real or (privacy and not privacy["insecure_repeatable"])
        if has_secret_draws and not (books.period.closed or books.period.stop_asked):
            ledger.append(entries.Resumed(versions={}, warnings=[_CANNOT_GO_ON]))
            ledger.append(entries.StopAsked())


def may_read_files_otherwise(books: Books) -> bool:
    """Whether an earlier release read the latest period's files, by rules that are no longer today's."""
    return books.period.opened.format < FORMAT_VERSION and bool(books.period.opened.settings["data"]["file"])


def is_same_data(period: entries.PeriodOpened, digest: str | None) -> bool:
    """Earlier formats have only the first part of a digest."""
    return period.data_digest == (digest and digest.partition("+")[0] if period.format < FORMAT_VERSION else digest)


def requested_settings(books: Books) -> dict[str, Any]:
    """What the operator asked for in the latest period. Format 1 kept the resolved settings alone, so those stand."""
    if (requested := books.period.opened.requested) is not None:
        return shrinkage.without_it(requested)
    settings = {name: values for name, values in stored_settings(books.period).items() if name != "screening"}
    kept = TrainingSection.model_fields.keys() - {"workers"}
    return settings | {"training": {key: value for key, value in settings["training"].items() if key in kept}}


def identity(books: Books) -> Sequence[object] | None:
    """What names a run in place of its first hash. Each copy of a format 1 ledger is migrated to other hashes."""
    if books.opened.migrated_from != 1:
        return None
    return books.opened.project.absolute, next(ended for period in books.periods for ended in period.rounds).seconds


def hash_warnings(ledger: Ledger) -> list[str]:
    return ["This ledger has format 1, without hashes, so an edit could hide."] if ledger.format == 1 else []


def date_warnings(books: Books) -> list[str]:
    if books.opened.migrated_from != 1:
        return []
    return [
        "This run began in format 1, which kept no times. All that it did in that format is dated "
        f"{books.periods[0].began:%Y-%m-%d}, when its ledger was last written."
    ]


def split_warnings(books: Books) -> list[str]:
    """For a further period."""
    if books.opened.migrated_from != 1 or not books.periods[0].opened.settings["data"]["file"]:
        return []
    return [
        "The run began in format 1, which split its data otherwise. Test rows that the first period trained on "
        "flatter the model."
    ]
