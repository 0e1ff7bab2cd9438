"""From the cells of a CSV file or a sheet to the named columns under its header."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.tables.numbers import are_numbers
from entire.tables.options import TableOptions
from entire.tables.table import as_text

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Grid:
    """A file's `cells`, indexed by the row numbers that a spreadsheet would show, and which of them are `filled`.

    A title may be laid out in any way, but a table may not. So `check_layout` is told where the table is: its first
    row, and how many columns it reaches across.
    """

    cells: pd.DataFrame
    filled: Array
    check_layout: Callable[[int, int], None]


def under_header(path: Path, grid: Grid, options: TableOptions, *, columns_in_place: bool) -> pd.DataFrame:
    rows, places = np.flatnonzero(grid.filled.any(axis=1)), np.flatnonzero(grid.filled.any(axis=0))
    if not len(rows):
        raise InputError(f"{path} is empty.")
    if columns_in_place and options.header_row == 0 and (moved := places != np.arange(len(places))).any():
        raise InputError(
            f"{path} has no header, and nothing in column {moved.argmax() + 1}, so the later columns cannot be told "
            "apart. Write NA there if it is a missing value, or else remove the column."
        )
    numbers, header = grid.cells.index[rows].to_numpy(), options.header_row
    if header is None:
        header = _header_row(path, _texts(grid, rows[:SAMPLE_ROWS], places), numbers, options)
    if header and header not in numbers:
        raise InputError(f"{options.spelt('header_row')} is {header}, but {path} has nothing in that row.")
    names = _texts(grid, rows[numbers == header], places)[0] if header else np.arange(1, len(places) + 1).astype(str)
    grid.check_layout(header, int(places[names != ""][-1]) + 1)

    body, kept = rows[numbers > header], {}
    for count, (place, name) in enumerate(zip(places, names.tolist(), strict=True), 1):
        if name:
            kept[place] = name
        elif (used := grid.filled[body, place]).any():
            if count > 1:
                raise InputError(
                    f"{path}, row {grid.cells.index[body[used.argmax()]]}, has a value in column {count}, which has "
                    f"no header in row {header}. Name the column or quote the value, or set "
                    f"{options.spelt('delimiter')} or {options.spelt('header_row')}."
                )
            kept[place] = ""  # The row index that data frames write.
    unbroken = len(body) and body[-1] - body[0] == len(body) - 1  # A slice copies nothing.
    frame = grid.cells.iloc[body[0] : body[-1] + 1] if unbroken else grid.cells.iloc[body]
    return frame[list(kept)].set_axis(list(kept.values()), axis=1)


def _texts(grid: Grid, rows: Array, places: Array) -> Array:
    top = grid.cells.iloc[rows[0] : rows[-1] + 1].to_numpy(object)[np.ix_(rows - rows[0], places)]
    return as_text(pd.Series(top.ravel(), dtype=object)).to_numpy(object).reshape(top.shape)


def _header_row(path: Path, cells: Array, numbers: Array, options: TableOptions) -> int:
    """The first row that is as wide as the table, unless an empty row sets it apart from more text."""
    numeric = are_numbers(cells.ravel().tolist()).reshape(cells.shape)
    counts = (cells != "").sum(axis=1)
    wide = counts + (cells[:, 0] == "") >= statistics.median_high(counts.tolist())
    index = int(wide.argmax())
    first_record = int(numeric.any(axis=1).argmax())
    above = first_record - 1
    if above > index and wide[above] and numbers[above] > numbers[above - 1] + 1:
        index = above
    elif index == first_record > 0 and counts[above] > 1:
        index = above  # A header that is narrower than its rows, which the caller reports.
    counted = [str(place) for place in range(max(2, numeric[index].sum()))]  # As data frames name columns.
    if numeric[index].any() and cells[index][numeric[index]].tolist() != counted:
        raise InputError(
            f"{path}, row {numbers[index]}, should be the header but holds numbers. Set "
            f"{options.spelt('header_row')} to the header's row, or to 0 if there is none."
        )
    return int(numbers[index])
