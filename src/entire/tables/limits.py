"""How large a table may be. A table at these limits is read in a few GB."""

from pathlib import Path

from entire.errors import InputError

MAX_FILE_BYTES = 2 * 10**9
MAX_ROWS = 5_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 60_000_000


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
