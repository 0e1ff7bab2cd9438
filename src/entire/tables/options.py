"""What a user can say about a table that is ambiguous, how she may name its columns, and how large it may be."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from entire.core.errors import InputError

MAX_FILE_BYTES = 2 * 10**9
MAX_ROWS = 5_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 60_000_000


def header_key(name: str) -> str:
    """Headers match whatever their letter case, spaces and underscores."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


@dataclass(frozen=True)
class TableOptions:
    """What a user has said about how to read a table.

    `prefix` is what these keys start with in a configuration, or None if they are flags.
    """

    decimal: str | None = None
    delimiter: str | None = None
    encoding: str = "utf-8-sig"
    header_row: int | None = None
    sheet: str | None = None
    prefix: str | None = None

    def spelt(self, option: str) -> str:
        return self.prefix + option if self.prefix else f"--{option.replace('_', '-')}"


def check_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the name.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB. Use a part of it.")


def check_size(path: Path, rows: int, columns: int) -> None:
    """The header is not one of the `rows`."""
    for size, limit, unit in (
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_ROWS, "rows"),
        (rows * columns, MAX_CELLS, "cells (rows × columns)"),
    ):
        if size > limit:
            raise InputError(f"{path} has more than the limit of {limit:,} {unit}. Use a part of it.")


def most_rows(columns: int) -> int:
    return 0 if columns > MAX_COLUMNS else min(MAX_ROWS, MAX_CELLS // columns)
