"""The ledger: terms, invitations, pay and training state, changed one whole round at a time."""

import itertools
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from entire.arrays import Array
from entire.contracts.money import Terms
from entire.errors import InputError, StorageError
from entire.store.folder import LEDGER, has_run, put_in_place, storage_errors
from entire.store.state import StoredState

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"ENTI")
_CACHE_KIB = 32 * 1024  # A round touches stored updates all over the file.


@dataclass
class RoundRecord:
    """What happened in a round. `outcomes` maps an invitee's position to (outcome, reason, pay)."""

    number: int
    attempt: int
    outcomes: dict[int, tuple[str, str | None, int]] = field(default_factory=dict)
    refusals: list[tuple[str, str]] = field(default_factory=list)
    metrics: Mapping[str, float] = field(default_factory=dict)
    seconds: float = 0
    stop_reason: str | None = None

    @property
    def accepted(self) -> list[int]:
        return [position for position, (outcome, _, _) in self.outcomes.items() if outcome == "accepted"]

    @property
    def pay(self) -> int:
        return sum(pay for _, _, pay in self.outcomes.values())


class Ledger:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.state = StoredState(connection)

    def fact(self, name: str) -> Any:
        row = self.connection.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return None if row is None else json.loads(row[0])

    def set_fact(self, name: str, value: Any) -> None:
        self.connection.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def terms(self) -> list[Terms]:
        query = "SELECT client, participation, reward, examples, price FROM terms ORDER BY position"
        return [
            Terms(client, participation, reward, examples, Fraction(price))
            for client, participation, reward, examples, price in self.connection.execute(query)
        ]

    def rounds_completed(self) -> int:
        return int(self.connection.execute("SELECT count(*) FROM rounds").fetchone()[0])

    def attendance(self) -> Iterator[tuple[Array, Array]]:
        """The positions invited and accepted in each committed round that had invitees."""
        rows = self.connection.execute(
            "SELECT round, position, outcome = 'accepted' FROM invitations "
            "WHERE outcome NOT IN ('open', 'void') ORDER BY round"
        )
        for _, group in itertools.groupby(rows, key=lambda row: row[0]):
            _, positions, accepted = np.array(list(group)).T
            yield positions, positions[accepted == 1]

    def _open_round(self, number: int, invited: Sequence[int]) -> int:
        with self.connection:
            query = "SELECT coalesce(max(attempt), 0) + 1 FROM invitations WHERE round = ?"
            attempt = int(self.connection.execute(query, (number,)).fetchone()[0])
            self.connection.execute("UPDATE invitations SET outcome = 'void' WHERE round = ?", (number,))
            self.connection.executemany(
                "INSERT INTO invitations (round, attempt, position) VALUES (?, ?, ?)",
                [(number, attempt, position) for position in invited],
            )
        return attempt

    @contextmanager
    def round(self, number: int, invited: Sequence[int]) -> Iterator[RoundRecord]:
        """Record the invitations, voiding any earlier attempt, and commit the round when the block ends.

        The record and every change to `state` inside the block become durable together, or not at all.
        """
        record = RoundRecord(number, self._open_round(number, invited))
        with self.connection:
            yield record
            totals = (
                len(invited),
                len(record.accepted),
                record.pay,
                record.seconds,
                json.dumps(record.metrics),
            )
            self.connection.execute(
                "INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?, ?)", (number, record.attempt, *totals)
            )
            self.connection.executemany(
                "UPDATE invitations SET outcome = ?, reason = ?, pay = ? "
                "WHERE round = ? AND attempt = ? AND position = ?",
                [(*outcome, number, record.attempt, position) for position, outcome in record.outcomes.items()],
            )
            self.connection.executemany(
                "INSERT INTO refusals VALUES (?, ?, ?)", [(number, *refusal) for refusal in record.refusals]
            )
            if record.stop_reason:
                self.set_fact("stop_reason", record.stop_reason)

    def finish(self, stop_reason: str, metrics: Mapping[str, float]) -> None:
        """Close the books, and give back the space of everything but the model."""
        with self.connection:
            self.set_fact("stop_reason", stop_reason)
            self.set_fact("metrics", metrics)
            self.connection.execute("DELETE FROM state WHERE name NOT LIKE 'model/%'")
        self.connection.execute("VACUUM")
        with suppress(sqlite3.OperationalError):  # A reader may hold the log; nothing is lost by keeping it.
            self.connection.execute("PRAGMA journal_mode = DELETE")


def create_ledger(folder: Path, facts: Mapping[str, Any], terms: Sequence[Terms], state: Mapping[str, Array]) -> None:
    """The ledger appears under its name complete, or not at all."""
    partial = folder / f".{LEDGER}.partial"
    with storage_errors(folder, "No run was started. Free some space and start again."):
        partial.unlink(missing_ok=True)
        with closing(sqlite3.connect(partial)) as connection, connection:
            connection.executescript(
                "PRAGMA page_size = 32768; PRAGMA journal_mode = MEMORY; BEGIN;"
                f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
                + resources.files(__package__).joinpath("schema.sql").read_text()
            )
            ledger = Ledger(connection)
            for name, value in facts.items():
                ledger.set_fact(name, value)
            for name, array in state.items():
                ledger.state[name] = array
            connection.executemany(
                "INSERT INTO terms VALUES (?, ?, ?, ?, ?, ?)",
                (
                    (
                        position,
                        signed.client,
                        signed.participation,
                        signed.reward,
                        signed.examples,
                        str(signed.price),
                    )
                    for position, signed in enumerate(terms)
                ),
            )
        put_in_place(partial, folder / LEDGER)


@contextmanager
def open_ledger(folder: Path, *, write: bool = False) -> Iterator[Ledger]:
    """A reader sees one consistent moment, even while the run goes on. A writer must hold the lock."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name the run's folder.")
    if not has_run(folder):
        raise InputError(f"{folder} holds no run: it has no {LEDGER}. Check the name, or start one with `entire run`.")
    path = folder / LEDGER
    try:
        with closing(sqlite3.connect(path)) as connection:
            _check_format(connection, path)
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
                f"PRAGMA cache_size = -{_CACHE_KIB}"
                if write
                else "PRAGMA query_only = ON; BEGIN"
            )
            yield Ledger(connection)
    except sqlite3.OperationalError as error:
        raise StorageError(
            f"Cannot use {path}: {error}. The disk may be full or read-only. Every committed round is safe: "
            f"free some space, then go on with `entire resume {folder}`."
        ) from error
    except sqlite3.DatabaseError as error:
        raise StorageError(f"{path} is damaged: {error}. Restore the run's folder from a backup.") from error


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise StorageError(f"{path} is not one of entire's ledgers. Check the folder's name, or restore a backup.")
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade entire."
        )
