"""The journal: entries that are added and never changed, each chained to the one before by a hash."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from entire.core.arrays import Array
from entire.core.errors import StorageError
from entire.core.files import create_empty, owners_alone, put_in_place, storage_errors
from entire.ledger.database import (
    FULL_SYNC,
    WAIT_SECONDS,
    DamageError,
    begin_writing,
    check_pages,
    create_tables,
    format_version,
)
from entire.ledger.entries import KINDS, Entry, Posted
from entire.ledger.folder import LEDGER, WITNESS
from entire.ledger.state import StoredState


class Ledger:
    """An open ledger. It knows how far it has read, so that it can follow what other processes add.

    If it has `witnessed` entries at least, each commit raises the count that is kept beside it.
    """

    def __init__(self, connection: sqlite3.Connection, folder: Path, witnessed: int | None = None) -> None:
        self._connection, self._folder, self._witnessed = connection, folder, witnessed
        self.length, self.hash, self.format = 0, "", format_version(connection)
        self.wait_seconds: float = WAIT_SECONDS  # For another writer.

    @cached_property
    def state(self) -> StoredState:
        """Only the process that holds the folder's lock may change it."""
        return StoredState(self._connection, self._head()["state"])

    def unread(self) -> Iterator[Posted]:
        """The entries that this object has not seen yet, each checked against the chain before it is given out."""
        query = "SELECT number, time, kind, hash, body FROM entries"
        rows = self._connection.execute(*((f"{query} WHERE number > ?", (self.length,)) if self.length else (query,)))
        for number, time, kind, stored_hash, body in rows:
            if number != self.length + 1:
                raise DamageError(f"entry {self.length + 1} is missing")
            if stored_hash != _link(self.hash, number, time, kind, body):
                raise DamageError(f"entry {number} does not match its hash")
            self.length, self.hash = number, stored_hash
            yield self._parsed(number, time, kind, body, stored_hash)
        head = self._head()
        if isinstance(head["number"], int) and head["number"] > self.length:
            raise DamageError(f"entry {self.length + 1} is missing, and so is any after it")
        if (head["number"], head["hash"]) != (self.length, self.hash):
            raise DamageError(f"its head does not match entry {self.length}, which is the last")
        if (self._witnessed or 0) > self.length:
            raise DamageError(
                f"entries {self.length + 1} to {self._witnessed} are lost with all or part of {LEDGER}-wal. To go on "
                f"without them and the pay in them, delete {WITNESS}"
            )

    @property
    def has_unread(self) -> bool:
        return bool(self._head()["number"] != self.length)

    def append(self, entry: Entry, time: datetime | None = None) -> Posted:
        """Call it inside `transaction`, once all entries are read."""
        stamp = (time or now()).isoformat(timespec="milliseconds")
        body = json.dumps(entry.model_dump(mode="json", exclude_defaults=True), separators=(",", ":"))
        self.length += 1
        self.hash = _link(self.hash, self.length, stamp, entry.kind, body)
        row = (self.length, stamp, entry.kind, self.hash, body)
        self._connection.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", row)
        return Posted(self.length, datetime.fromisoformat(stamp), entry, self.hash)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The block's entries and all changes to `state` since the last commit become durable together, or never."""
        begin_writing(self._connection, self.wait_seconds)
        with self._connection:
            yield
            total = self.state.flush() if "state" in vars(self) else None
            query = "UPDATE head SET number = ?, hash = ?, state = coalesce(?, state)"
            self._connection.execute(query, (self.length, self.hash, total))
        if self._witnessed is not None:
            witness(self._folder, self.length)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """The block reads one moment, and waits for no writer."""
        self._connection.execute("BEGIN")
        with self._connection:
            yield

    def check_storage(self) -> None:
        """Check what reading the entries does not: every stored array, and the file's structure."""
        self.state.check()
        check_pages(self._connection)

    def fold_log(self) -> None:
        """Make the ledger one file, which can be copied alone and read from a read-only disk."""
        self._connection.execute("PRAGMA busy_timeout = 5000")
        with suppress(sqlite3.OperationalError):  # A reader may hold the log; nothing is lost by keeping it.
            self._connection.execute("PRAGMA journal_mode = DELETE")

    def _head(self) -> sqlite3.Row:
        cursor = self._connection.cursor()
        cursor.row_factory = sqlite3.Row
        rows: list[sqlite3.Row] = cursor.execute("SELECT number, hash, state FROM head").fetchall()
        if len(rows) != 1:
            raise DamageError("its head, which says where the entries end, is missing or doubled")
        return rows[0]

    def _parsed(self, number: int, time: str, kind: str, body: str, link: str) -> Posted:
        try:
            return Posted(number, datetime.fromisoformat(time), KINDS[kind].model_validate(_loaded(body)), link)
        except (KeyError, ValueError, TypeError, ZeroDivisionError) as error:
            faults = error.errors() if isinstance(error, ValidationError) else []
            if kind not in KINDS or (faults and all(fault["type"] == "extra_forbidden" for fault in faults)):
                raise StorageError(
                    f"Entry {number} of {self._folder / LEDGER} was written by a newer release. Upgrade entire."
                ) from None
            raise DamageError(f"entry {number} is not a well-formed {kind!r}") from error


def _loaded(body: str) -> Any:
    try:
        return from_json(body, cache_strings="keys")
    except ValueError:  # The quick reader refuses lone surrogates, as a path that is not UTF-8 has.
        return json.loads(body)


def now() -> datetime:
    return datetime.now(UTC)


def _link(before: str, number: int, time: str, kind: str, body: str) -> str:
    return hashlib.sha256(f"{before}\n{number}\n{time}\n{kind}\n{body}".encode()).hexdigest()


def create_ledger(folder: Path, entries: Iterable[Entry], state: Mapping[str, Array]) -> None:
    """The ledger appears under its name complete, or not at all."""
    partial = folder / f".{LEDGER}.partial"
    with storage_errors(folder, "No run was started. Free some space and start again."):
        partial.unlink(missing_ok=True)
        create_empty(partial)
        with closing(sqlite3.connect(partial, isolation_level=None)) as connection:
            connection.executescript(f"PRAGMA page_size = 32768; PRAGMA journal_mode = MEMORY; {FULL_SYNC}")
            ledger = Ledger(connection, folder)
            with ledger.transaction():
                create_tables(connection)
                for name, array in state.items():
                    ledger.state[name] = array
                for entry in entries:
                    ledger.append(entry)
        dismiss_witness(folder)
        put_in_place(partial, folder / LEDGER)


def entries_witnessed(folder: Path) -> int:
    """How many entries the ledger had, as kept beside it while it has a log. It may lag, and is 0 if unreadable.

    SQLite drops a damaged or missing log in silence, and what remains is a sound ledger that lacks the last rounds.
    """
    try:
        first, second = (folder / WITNESS).read_bytes().split()
        return int(first) if first == second else 0
    except (OSError, ValueError):
        return 0


def witness(folder: Path, entries: int) -> None:
    """Written in place, twice over, so that a torn or damaged count is no count."""
    with storage_errors(folder / WITNESS):
        file = owners_alone(folder / WITNESS, os.O_WRONLY | os.O_CREAT)
        try:
            os.write(file, b"%020d\n" % entries * 2)
        finally:
            os.close(file)


def dismiss_witness(folder: Path) -> None:
    if not (folder / f"{LEDGER}-wal").exists():
        (folder / WITNESS).unlink(missing_ok=True)
