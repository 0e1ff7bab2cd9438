"""A table's columns, read as text or as numbers, with errors that name the cell."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from entire.arrays import Array
from entire.errors import InputError, suggestion
from entire.tables.numbers import Readings, readings
from entire.tables.options import TableOptions

# What programs and people write where a number is unknown.
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")


def header_key(name: str) -> str:
    """Headers match whatever their letter case, spaces and underscores."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def as_text(cells: "pd.Series[Any]") -> "pd.Series[str]":
    return cells.astype("string[pyarrow]").fillna("").str.strip()


class Table:
    """`frame` is indexed by the row numbers that a spreadsheet would show.

    With `point_is_usual`, a lone 1.250 is read as one and a quarter.
    """

    def __init__(self, path: Path, frame: pd.DataFrame, options: TableOptions, *, point_is_usual: bool) -> None:
        self.path, self.options = path, options
        self._frame, self._point_is_usual = frame, point_is_usual
        self.columns: list[str] = list(frame.columns)

    def __len__(self) -> int:
        return len(self._frame)

    def find(self, names: Iterable[str]) -> str | None:
        """The column with the first of these names that the table has."""
        by_key = {header_key(column): column for column in self.columns}
        return next((by_key[header_key(name)] for name in names if header_key(name) in by_key), None)

    def column(self, name: str, setting: str) -> str:
        found = self.find([name])
        if found is None:
            raise InputError(
                f"{setting} is {name!r}, but {self.path} has no such column. {suggestion(name, self.columns)} "
                f"If those are not its headers, set {self.options.spelt('header_row')}."
            )
        return found

    def text(self, column: str, *, empty_allowed: bool = False) -> Array:
        cells = as_text(self._frame[column]).str.normalize("NFC").to_numpy(object)
        if not empty_allowed:
            self.require(column, cells != "", "is empty. Fill it in, or remove the row")
        return cells

    def is_numeric(self, column: str) -> bool:
        """Whether most filled cells are numbers. The others are then faults, not categories."""
        sample = self._frame[column].iloc[:: len(self) // 5000 + 1]
        return bool(2 * _readings(sample).numeric.sum() > (~_missing(sample)).sum())

    def numbers(self, column: str, *, empty_allowed: bool = False, remedy: str = "Correct it") -> Array:
        found = _readings(self._frame[column])
        if not found.numeric.all():
            empty = _missing(self._frame[column])
            if not found.numeric[0] and not empty[0]:
                remedy += f", or set {self.options.spelt('header_row')} if it is the header"
            self.require(column, found.numeric | (empty & empty_allowed), f"is not a number. {remedy}")
        if len(found.currencies) > 1:
            raise InputError(
                f"{self.path}, column {column!r}, mixes the currencies {' and '.join(found.currencies)}. "
                "Convert them to one."
            )
        mark = self.options.decimal or self._decimal_mark(column, found)
        self.require(
            column,
            ~found.needs("," if mark == "." else "."),
            f"is not a number with the decimal mark {mark!r}. Use one mark throughout, "
            f"and name it with {self.options.spelt('decimal')}",
        )
        return found.by_mark[mark]

    def require(self, column: str, good: Array, complaint: str) -> None:
        """Refuse the first cell that is not `good`."""
        if fault := self.fault(column, good, complaint):
            raise InputError(fault)

    def fault(self, column: str, good: Array, complaint: str) -> str | None:
        if good.all():
            return None
        index, others = int(np.argmin(good)), int((~good).sum()) - 1
        cell = as_text(self._frame[column].iloc[index : index + 1]).iloc[0]
        more = f" The column has {others:,} more such cells." if others else ""
        return f"{self.path}, row {self._frame.index[index]}, column {column!r}: {cell[:60]!r} {complaint}.{more}"

    def _decimal_mark(self, column: str, found: Readings) -> str:
        points, commas = found.needs(".").sum(), found.needs(",").sum()
        if points or commas or not found.ambiguous.any():
            return "," if commas > points else "."
        with_point = found.by_mark["."][found.ambiguous] < found.by_mark[","][found.ambiguous]
        if self._point_is_usual and not found.currencies and with_point.all():
            return "."
        neighbours = [_readings(self._frame[other].head(1000)) for other in self.columns if self.is_numeric(other)]
        marks = [mark for mark in ".," if any(other.needs(mark).any() for other in neighbours)]
        if len(marks) != 1:
            self.require(
                column,
                ~found.ambiguous,
                "could hold a decimal mark or a thousands separator. "
                f"Set {self.options.spelt('decimal')} to '.' or ','",
            )
        return marks[0]


def _missing(cells: "pd.Series[Any]") -> Array:
    return as_text(cells).str.lower().isin(MISSING).to_numpy(bool)


def _readings(cells: "pd.Series[Any]") -> Readings:
    """Cells that the file stores as numbers need no reading."""
    if pd.api.types.is_numeric_dtype(cells.dtype):
        values = cells.to_numpy(float, na_value=np.nan)
        return Readings(dict.fromkeys(".,", np.where(np.isfinite(values), values, np.nan)), [])
    found = readings(as_text(cells))
    if cells.dtype == object:
        stored = np.array([type(cell) in (int, float) for cell in cells], dtype=bool)
        found.by_mark[","][stored] = found.by_mark["."][stored]
    return found
