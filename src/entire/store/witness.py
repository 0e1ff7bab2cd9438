"""How many entries a ledger had, kept beside it for as long as it has a log.

SQLite drops a damaged or missing log in silence, and what remains is a sound ledger that lacks the last rounds.
"""

import os
from pathlib import Path

from entire.store.disk import owners_alone
from entire.store.folder import LEDGER, WITNESS, storage_errors


def entries_witnessed(folder: Path) -> int:
    """It may lag behind the ledger, and is 0 if the file is absent or unreadable."""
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
