"""An Excel sheet's cells, with hidden rows, merged cells and uncomputed formulas kept in sight."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.tables.grid import Grid
from entire.tables.options import MAX_CELLS, MAX_COLUMNS, MAX_FILE_BYTES, TableOptions, check_size
from entire.tables.table import UNCOMPUTED

_MAX_UNPACKED_BYTES = 2 * MAX_FILE_BYTES  # A cell takes about 50 bytes of XML.


class _Parser(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's parser. Its public readers either keep an object for each cell, or lose what is hidden or merged."""

    def __init__(self, sheet: Any) -> None:
        book = sheet.parent
        formats = book._date_formats, book._timedelta_formats
        super().__init__(sheet._get_source(), sheet._shared_strings, True, book.epoch, *formats)
        self.hidden_rows: list[int] = []

    def parse_cell(self, element: Any) -> tuple[int, object]:
        cell = super().parse_cell(element)
        value = cell["value"]
        if value is None and cell["data_type"] != "str" and element.find(FORMULA_TAG) is not None:
            value = UNCOMPUTED  # A formula whose result is empty text has the type `str`.
        elif isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
            value = int(value)  # Excel stores every number as a float, and shows 3.0 as 3.
        elif isinstance(value, str) and not value.strip():
            value = None
        return cell["column"] - 1, value

    def filled_rows(self) -> Iterator[tuple[int, dict[int, object]]]:
        """Each one's number, and its values by their places from 0."""
        with self.source:
            for number, cells in self.parse():
                looks = self.row_dimensions.pop(str(number), {})
                if values := {place: value for place, value in cells if value is not None}:
                    if _is_hidden(looks):
                        self.hidden_rows.append(number)
                    yield number, values


def read_sheet(path: Path, options: TableOptions) -> Grid:
    _check_unpacked_size(path)
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # About styles and what saving would lose.
        closing(openpyxl.load_workbook(path, read_only=True, keep_links=False)) as book,
    ):
        names = [sheet.title for sheet in book.worksheets if any(_Parser(sheet).filled_rows())]
        if not (options.sheet in names or (options.sheet is None and len(names) == 1)):
            raise InputError(f"The sheets with data in {path} are {names}. Name one with {options.spelt('sheet')}.")
        parser = _Parser(book[options.sheet or names[0]])
        rows: dict[int, list[object]] = {}
        width = 0
        for number, values in parser.filled_rows():
            width = max(width, max(values) + 1)
            check_size(path, len(rows), width)
            rows[number] = list(map(values.get, range(width)))
    for row in rows.values():
        row += [None] * (width - len(row))
    cells = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
    numbers, filled = cells.index.to_numpy(), cells.notna().to_numpy()
    return Grid(cells, filled, lambda first_row, _: _check_layout(path, parser, numbers, filled, first_row))


def _check_unpacked_size(path: Path) -> None:
    """The size that a sheet states is often wrong, and counting its tags is far quicker than parsing it."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {_MAX_UNPACKED_BYTES / 1e9:g} GB. Use a part.")
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                rows = values = 0
                with archive.open(name) as xml:
                    while part := xml.read(2**22):
                        rows += part.count(b"</row>")
                        values += part.count(b"</v>") + part.count(b"</is>")
                        check_size(path, rows - 1, 1)
                        if values > MAX_CELLS + MAX_COLUMNS:
                            check_size(path, rows, -(-values // max(rows, 1)))


def _check_layout(path: Path, parser: _Parser, numbers: Array, filled: Array, first_row: int) -> None:
    """Whether a hidden value counts, and which rows a merged one belongs to, only the sheet's author knows."""
    if hidden := [number for number in parser.hidden_rows if number >= first_row]:
        more = f", as are {len(hidden) - 1:,} more" if hidden[1:] else ""
        raise InputError(
            f"{path}, row {hidden[0]}, is hidden or filtered out{more}. Show the rows that count, and delete the rest."
        )
    used = np.asarray(filled[numbers >= first_row].any(axis=0))
    for looks in parser.column_dimensions.values():
        start, end = int(looks["min"]), int(looks["max"])
        if _is_hidden(looks) and used[start - 1 : end].any():
            letter = get_column_letter(start + int(used[start - 1 : end].argmax()))
            raise InputError(f"{path}, column {letter}, is hidden. Show it if it counts, or else delete it.")
    for merged in sorted(parser.merged_cells.mergeCell if parser.merged_cells else (), key=lambda one: one.min_row):
        top, bottom = np.searchsorted(numbers, [merged.min_row, merged.max_row + 1])
        if merged.max_row >= first_row and filled[top:bottom, merged.min_col - 1 : merged.max_col].any():
            raise InputError(
                f"{path}, row {merged.min_row}, has the merged cells {merged.coord}. Unmerge them, and give each "
                "cell its own value."
            )


def _is_hidden(looks: Mapping[str, str]) -> bool:
    return looks.get("hidden") in ("1", "true") or float(looks.get("ht") or looks.get("width") or 1) < 0.5
