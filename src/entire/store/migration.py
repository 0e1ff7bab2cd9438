"""Bring a ledger of an earlier format up to date, in one transaction, so that a kill leaves the old or the new."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from entire.arrays import Array
from entire.store.database import FORMAT_VERSION, connected, create_tables, format_version
from entire.store.entries import Opened, PeriodClosed
from entire.store.folder import LEDGER, MODEL, BusyError, locked
from entire.store.format1 import TABLES, Format1
from entire.store.ledger import Ledger
from entire.store.state import MODEL_FILE
from entire.weights import split

_OTHER_COMMAND_SECONDS = 2  # It may be migrating the same ledger.


def migrate_if_old(folder: Path) -> None:
    """For a command that adds an entry beside a live run, and so does not hold the folder's lock."""
    if _format(folder) == FORMAT_VERSION:
        return
    try:
        with locked(folder, _OTHER_COMMAND_SECONDS):
            migrate(folder)
    except BusyError:
        if _format(folder) < FORMAT_VERSION:
            raise BusyError(
                f"Another process is working in {folder}, whose ledger is of an earlier release, and could not read "
                "what this release adds. Wait for that process to end, or interrupt it and resume with this release."
            ) from None


def _format(folder: Path) -> int:
    with connected(folder / LEDGER, write=False) as connection:
        return format_version(connection)


def migrate(folder: Path, encoding: dict[str, Any] | None = None) -> None:
    """The caller holds the folder's lock. `encoding` stands in for one that the folder does not have."""
    if (version := _format(folder)) == 1:
        _rewrite_format_1(folder, encoding)
    elif version < FORMAT_VERSION:  # Its entries stay as they are, and so do the hashes in partners' receipts.
        with connected(folder / LEDGER, write=True) as connection:
            connection.executescript(f"BEGIN IMMEDIATE; PRAGMA user_version = {FORMAT_VERSION}; COMMIT")


def _rewrite_format_1(folder: Path, encoding: dict[str, Any] | None) -> None:
    with connected(folder / LEDGER, write=False) as connection:
        old = Format1(connection, folder)
        old.check_storage()
        history = list(old.unread())
    with connected(folder / LEDGER, write=True) as connection:
        ledger, model = Ledger(connection, folder), {}
        with ledger.transaction():
            create_tables(connection)
            for name, array in Format1(connection, folder).arrays():
                connection.execute("DELETE FROM state WHERE name = ?", (name,))  # Its pages are used again at once.
                ledger.state[name] = array
                if name.startswith("model/"):
                    model[name] = array
            for posted in history:
                entry = posted.entry
                if isinstance(entry, Opened):
                    opened = entry = entry.model_copy(update={"encoding": entry.encoding or encoding})
                if isinstance(entry, PeriodClosed) and (content := _model_file(folder, opened, model)):
                    ledger.state.write_file(MODEL_FILE, content)
                ledger.append(entry, posted.time)
            for table in TABLES:
                connection.execute(f"DROP TABLE {table}")


def _model_file(folder: Path, opened: Opened, state: Mapping[str, Array]) -> bytes | None:
    """A finished run's saved model. Format 1 does not say which tensors are tied, so those need the file."""
    shapes = {name: tuple(form.shape) for name, form in opened.tensors.items() if form.trained}
    parameters = state.get("model/average", state["model/parameters"])
    if sum(map(math.prod, shapes.values())) != len(parameters):
        return None
    tensors = split(parameters, shapes)
    for name, array in state.items():
        if name.startswith(("model/buffers/", "model/frozen/")):
            tensors[name.split("/", 2)[2]] = array
    if _holds(folder / MODEL, tensors):
        return (folder / MODEL).read_bytes()
    return safetensors.numpy.save(tensors) if tensors.keys() == opened.tensors.keys() else None


def _holds(path: Path, tensors: Mapping[str, Array]) -> bool:
    """Whether the file has these values, in the types of the model that wrote it."""
    try:
        saved = safetensors.numpy.load_file(path)
        return all((saved[name] == array.astype(saved[name].dtype)).all() for name, array in tensors.items())
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError):
        return False
