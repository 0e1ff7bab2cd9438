"""A run's folder: its files, its lock, and writes that are whole or absent."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from entire.core.errors import InputError, StorageError
from entire.core.files import create_empty, make_folder, storage_errors

LEDGER = "ledger.sqlite"
WITNESS = "ledger.count"
MODEL = "model.safetensors"
TRAINED = "trained.safetensors"
FROZEN = "frozen.safetensors"
PERSONAL = "personal.safetensors"
CLIENTS = "client-scores.csv"
PREPROCESSING = "preprocessing.json"
METRICS = "metrics.csv"
STATEMENT = "statement.csv"
REPORT = "report.html"
RESULTS = "results.csv"
SECRET = "private/secret"
SIGNING_KEY = "private/signing-key"
PUBLIC_KEY = "operator.pub"
CERTIFICATE, TLS_KEY = "server.crt", "private/server.key"
PARTNERS = "partners"
HOME_INVITATION = "invitation.json"  # It marks a partner's home.
RUN_FILES = (MODEL, TRAINED, PERSONAL, CLIENTS, METRICS, STATEMENT, REPORT)
LOCK, PAYING_LOCK, SERVING_LOCK = ".lock", ".paying", ".serving"
PARTIAL = ".*.partial"
REPORT_FILES = (REPORT, "figures/*.svg", f"figures/{PARTIAL}")
ALL_OF_A_RUN = (
    *(LEDGER, f"{LEDGER}-*", WITNESS, LOCK, PAYING_LOCK, SERVING_LOCK, PARTIAL),
    *(*RUN_FILES, *REPORT_FILES, FROZEN, PREPROCESSING),
    *(PUBLIC_KEY, SECRET, SIGNING_KEY, f"private/{PARTIAL}"),
    *(CERTIFICATE, TLS_KEY, f"{PARTNERS}/*.json", f"{PARTNERS}/{PARTIAL}"),
)

_held: dict[Path, int] = {}  # The locks that this process holds, each with its thread.


class BusyError(InputError):
    """Another process holds a run's folder."""


def has_run(folder: Path) -> bool:
    return (folder / LEDGER).exists()


def is_home(folder: Path) -> bool:
    return (folder / HOME_INVITATION).exists() and not has_run(folder)


def require_run(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name the run's folder.")
    if not has_run(folder):
        raise InputError(f"{folder} holds no run: it has no {LEDGER}. Check the name, or start one with `entire run`.")


def refuse_if_used(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the run.")
    if has_run(folder):
        raise InputError(
            f"{folder} already holds a run, and a run is never overwritten. Name another folder, "
            f"or go on with `entire resume {folder}` (from Python, resume=True)."
        )
    for name in (f"{LEDGER}-wal", f"{LEDGER}-journal"):
        if (folder / name).exists():  # SQLite would replay it into the new ledger.
            raise InputError(f"{folder} holds {name}, a part of an earlier run's ledger. Name another folder.")
    for name in RUN_FILES:
        if (folder / name).exists():
            raise InputError(f"{folder} already holds a {name}, which a run would overwrite. Name another folder.")


@contextmanager
def locked(folder: Path, wait_seconds: float = 0, *, name: str = LOCK) -> Iterator[None]:
    """Hold the folder against other processes.

    SQLite's lock ends with its process and, unlike `flock`, is not passed on to forked workers.
    """
    with storage_errors(folder):
        make_folder(folder)
        create_empty(folder / name)
        if (folder / name).stat().st_size:  # Only its lock matters, and SQLite would refuse junk.
            os.truncate(folder / name, 0)
        lock = sqlite3.connect(folder / name, timeout=wait_seconds, isolation_level=None)
    with closing(lock):
        with storage_errors(folder):
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                raise BusyError(
                    f"Another process is working in {folder}. Wait for it to end, or name another folder."
                ) from None
        _held[place := folder.resolve() / name] = threading.get_ident()
        try:
            yield
        finally:
            del _held[place]


def held_by_this_thread(folder: Path) -> bool:
    return _held.get(folder.resolve() / LOCK) == threading.get_ident()


def check_destination(path: Path, *, force: bool) -> None:
    """Refuse a file that a command should not or could not write."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if _is_a_runs_own(path.resolve()):
        raise InputError(f"{path} is part of a run's books, which nothing overwrites. Name another file.")
    if path.exists() and not force:
        raise InputError(f"{path} exists already. Name another file, or add --force to overwrite it.")
    nearest = next(place for place in path.resolve().parents if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise StorageError(f"Cannot write to {path}: {nearest} is no folder that may be written to. Name another file.")


def require_csv_name(path: Path) -> None:
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".pq", ".npz"):
        raise InputError(f"{path} names another format, but the file is written as CSV. Name it {path.stem}.csv.")


def _is_a_runs_own(path: Path) -> bool:
    in_a_run = has_run(path.parent) and (
        path.name.startswith(LEDGER) or path.name in (WITNESS, PUBLIC_KEY, CERTIFICATE)
    )
    return in_a_run or (any(map(path.match, (SECRET, SIGNING_KEY, TLS_KEY))) and has_run(path.parent.parent))


def require_writable(folder: Path, outcome: str) -> None:
    if not os.access(folder, os.W_OK) or not os.access(folder / LEDGER, os.W_OK):
        raise StorageError(f"{folder} is read-only, so {outcome}. Fix the permissions.")
