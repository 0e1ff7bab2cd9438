"""Which entire is running. It goes by the code, since a version number need not change with it."""

import secrets
import time
from pathlib import Path

import entire
from entire.core.errors import PRODUCT_FOLDER
from entire.core.plugins import digest_of


def _files() -> list[Path]:
    return [path for path in PRODUCT_FOLDER.rglob("[!.]*") if path.suffix in (".py", ".sql") and path.is_file()]


def _digest_on_disk() -> str:
    return digest_of({path.relative_to(PRODUCT_FOLDER).as_posix(): path.read_bytes() for path in _files()})


def _digest_in_memory() -> str:
    """If a file has changed since entire was imported, nobody knows what runs, and no other digest will match."""
    changed = any(entire._IMPORTED_AT < path.stat().st_ctime <= time.time() for path in _files())
    return secrets.token_hex() if changed else _digest_on_disk()


RUNNING_DIGEST = _digest_in_memory()


def runs_code(digest: str) -> bool:
    """Whether what this process has loaded, and what it may still load, is the code with this digest."""
    return digest == RUNNING_DIGEST == _digest_on_disk()
