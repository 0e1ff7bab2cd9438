"""The ledger's SQLite file: how it is opened, and what its failures mean."""

import os
import sqlite3
import time
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib import resources
from pathlib import Path

from entire.core.errors import StorageError
from entire.core.files import keep_private
from entire.ledger.folder import ALL_OF_A_RUN, held_by_this_thread

FORMAT_VERSION = 3
FULL_SYNC = "PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON"  # Else macOS leaves data in the drive's cache.
_APPLICATION_ID = int.from_bytes(b"ENTI")
_CACHE_KIB = 32 * 1024  # A round touches stored updates all over the file.
WAIT_SECONDS = 600  # For another process's commit.
_LOG_HEADER_BYTES, _SETTLING_SECONDS = 32, 0.1
_WITHOUT_INDEX = "mode=ro&vfs=unix-none"
_NEEDS_WRITING = ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PROTOCOL")
_NOT_THE_FILES_FAULT = ("FULL", "IOERR", "READONLY", "CANTOPEN", "BUSY", "LOCKED", "PERM", "NOLFS", "PROTOCOL")


class DamageError(StorageError):
    """A ledger does not hold: it was changed, cut short or corrupted."""

    def __init__(self, problem: str, path: Path | None = None) -> None:
        super().__init__(problem)
        self.problem, self.path = problem, path

    def __str__(self) -> str:
        return f"{self.path or 'The ledger'} is damaged: {self.problem}. Restore the run's folder from a backup."


@contextmanager
def connected(path: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    """A reader sees one consistent moment, even while the run goes on, and changes no file."""
    if write:
        keep_private(path.parent, ALL_OF_A_RUN)  # An earlier release or a restore may have left it open.
    with _explained(path), closing(_connect(path, "mode=rw") if write else _begin_reading(path)) as connection:
        _check_format(connection, path)
        if write:
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
                f"PRAGMA cache_size = -{_CACHE_KIB}"
            )
            _leave_checkpoints_to_the_run(connection, path.parent)
        yield connection


def _leave_checkpoints_to_the_run(connection: sqlite3.Connection, folder: Path) -> None:
    """Before 3.51.3, SQLite can lose a commit that resets the log just as another connection starts a checkpoint.

    A log is reset only when all of it is checkpointed. If one thread alone checkpoints, and only after a commit of its
    own, that commit is still to be copied when it starts, so there can be no reset. The checkpoint of the last
    connection to close is safe too: it has the file to itself.
    """
    if not held_by_this_thread(folder):
        connection.execute("PRAGMA wal_autocheckpoint = 0")


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    address = f"{path.resolve().as_uri()}?{mode}"
    connection = sqlite3.connect(address, uri=True, timeout=WAIT_SECONDS, isolation_level=None)
    connection.text_factory = lambda text: text.decode(errors="replace")  # A checksum then shows the damage.
    connection.executescript(FULL_SYNC)  # A reader, too, may be the last to close.
    return connection


def _begin_reading(path: Path, mode: str | None = None) -> sqlite3.Connection:
    careful = mode or _reading_mode(path)
    connection = _connect(path, careful)
    try:
        if careful == _WITHOUT_INDEX:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # SQLite then indexes the log in memory.
        connection.executescript("PRAGMA query_only = ON; BEGIN; SELECT count(*) FROM sqlite_master")
    except BaseException as error:
        connection.close()
        if mode or not getattr(error, "sqlite_errorname", "").startswith(_NEEDS_WRITING):
            raise
        return _begin_reading(path, "mode=rw")  # A live run opened or closed its log meanwhile.
    return connection


def _reading_mode(path: Path) -> str:
    """A connection that may write folds a crashed run's log into the file. One that may not leaves a new log behind."""
    log, index = Path(f"{path}-wal"), Path(f"{path}-shm")
    # A live run opens its log before the index, and closes it after. A reader without locks would delete that log.
    if _size(log) and not index.exists():
        time.sleep(_SETTLING_SECONDS)
    if log.exists() and index.exists():
        # A kill can leave a log with a header and no page, which SQLite cannot read without writing its index.
        return "mode=ro" if _size(log) == _LOG_HEADER_BYTES else "mode=ro&readonly_shm=1"
    if not _size(log):
        return "mode=rw" if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK) else "immutable=1"
    return _WITHOUT_INDEX if os.name == "posix" else "mode=ro"


def _size(file: Path) -> int:
    with suppress(FileNotFoundError):
        return file.stat().st_size
    return 0


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        error.path = path
        raise
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # SQLite's message may quote a broken schema.
        if not _raised_here(error):
            raise
        if getattr(error, "sqlite_errorname", "SQLITE_").split("_")[1] in _NOT_THE_FILES_FAULT:
            raise StorageError(
                f"Cannot use {path}: {error}. The disk may be full or read-only. Every committed round is safe: "
                f"free some space or fix the permissions, then go on with `entire resume {path.parent}`."
            ) from error
        raise DamageError(str(error), path) from error


def _raised_here(error: Exception) -> bool:
    """A user's data set may have a database of its own."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__package__")).startswith(__package__)


def begin_writing(connection: sqlite3.Connection, seconds: float = WAIT_SECONDS) -> None:
    """Wait for another writer in short spells, since Ctrl-C cannot break into SQLite's own waiting."""
    if connection.in_transaction:
        return
    end = time.monotonic() + seconds
    connection.execute("PRAGMA busy_timeout = 50")
    while not connection.in_transaction:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            if time.monotonic() > end:
                raise StorageError(
                    f"Another process has held the ledger for {seconds:,.0f} seconds, which is longer than a round may "
                    "take. Nothing was written. End that process if it hangs, and try again."
                ) from error
    connection.execute(f"PRAGMA busy_timeout = {1000 * WAIT_SECONDS}")


def format_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise DamageError("it is not one of entire's ledgers")
    version = format_version(connection)
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade entire."
        )
    if version < 1:
        raise DamageError("it has no format version")


def create_tables(connection: sqlite3.Connection) -> None:
    """Statement by statement, since a script would commit the transaction that this is part of."""
    schema = resources.files(__package__).joinpath("schema.sql").read_text()
    for statement in schema.split(";"):
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    connection.execute("INSERT INTO head VALUES (0, '', 0)")


def check_pages(connection: sqlite3.Connection, table: str = "") -> None:
    """SQLite's own check of the file's structure, or of one table and its indexes."""
    (finding,) = connection.execute(f"PRAGMA integrity_check({table or 1})").fetchone()
    if finding != "ok":
        raise DamageError(" ".join(finding.removeprefix("*** in database main ***").split())[:200])
