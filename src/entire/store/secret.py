"""The key behind a run's draws that nobody may foresee."""

import secrets
from pathlib import Path

from entire.errors import StorageError
from entire.randomness import Randomness
from entire.store.folder import SECRET, write_whole

_BYTES = 32


def create_secret(folder: Path) -> str:
    """Returns its mark, by which the ledger knows it again."""
    write_whole(folder / SECRET, secrets.token_hex(_BYTES))
    return _mark(read_secret(folder, None))


def keep_or_renew_secret(folder: Path, mark: str | None) -> str:
    """Between periods a lost secret can be replaced, since no draw is ever made twice. Returns its mark."""
    try:
        return _mark(read_secret(folder, mark))
    except StorageError:
        return create_secret(folder)


def read_secret(folder: Path, mark: str | None) -> Randomness:
    try:
        secret = Randomness(bytes.fromhex((folder / SECRET).read_text()))
    except (OSError, ValueError):
        secret = Randomness(b"")
    if len(secret.key) != _BYTES or mark not in (None, _mark(secret)):
        raise StorageError(
            f"{folder / SECRET} is missing or damaged, and the run needs it to go on. Restore it from a backup."
        )
    return secret


def _mark(secret: Randomness) -> str:
    return f"{secret.seed('mark'):x}"
