"""A table's columns, read as text or as numbers, with errors that name the cell."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from entire.core.arrays import Array
from entire.core.errors import InputError, suggestion
from entire.tables.numbers import LARGEST_CELL, Readings, readings
from entire.tables.options import TableOptions, header_key
from entire.tables.patterns import contain, match_whole

# What programs and people write where a number is unknown.
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")
UNCOMPUTED = "=…"  # Stands for a formula whose result a workbook does not hold.
# What Excel, in its commonest languages, and other spreadsheets show where a formula fails.
_ERROR_VALUE = (
    r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|FIELD!|BLOCKED!|CONNECT!|BUSY!|UNKNOWN!|ERROR!|"
    r"GETTING_DATA|WERT!|BEZUG!|ZAHL!|VALEUR!|NOM\?|NOMBRE!|VALOR!|VALORE!|¡[A-Z/0]+!|¿NOMBRE\?)|Err:5[0-9][0-9]"
)
_RECALCULATE = "is a formula that was never computed. Open the file in a spreadsheet, and save it again"


def too_large(largest: float) -> str:
    return f"is too large to compute with; the limit is {largest:g}. Correct it, or use a larger unit"


def as_text(cells: "pd.Series[Any]") -> "pd.Series[str]":
    return cells.astype("string[pyarrow]").fillna("").str.strip()


class Table:
    """The rows under a file's header, whose columns are read as text or as numbers on request.

    `frame` is indexed by the row numbers that a spreadsheet would show. A first column named "" is the margin: it is
    no data, but may label rows. With `point_is_usual`, 1.250 among its like is read as one and a quarter.
    """

    def __init__(self, path: Path, frame: pd.DataFrame, options: TableOptions, *, point_is_usual: bool) -> None:
        self.path, self.options = path, options
        self._frame, self._point_is_usual = frame, point_is_usual
        self.columns: list[str] = [name for name in frame.columns if name]
        self._by_key = {header_key(column): column for column in self.columns}
        self._read: dict[str, Readings] = {}
        self._numeric: dict[str, bool] = {}

    def __len__(self) -> int:
        return len(self._frame)

    def only(self, rows: Array) -> "Table":
        """The rows of a mask, which keep their numbers."""
        if rows.all():
            return self
        return Table(self.path, self._frame[rows], self.options, point_is_usual=self._point_is_usual)

    def find(self, names: Iterable[str]) -> str | None:
        """The column with the first of these names that the table has."""
        return next((self._by_key[key] for key in map(header_key, names) if key in self._by_key), None)

    def column(self, name: str, setting: str) -> str:
        found = self.find([name])
        if found is None:
            raise InputError(
                f"{setting} is {name!r}, but {self.path} has no such column. {suggestion(name, self.columns)} "
                f"If those are not its headers, set {self.options.spelt('header_row')}."
            )
        return found

    def row_number(self, index: int) -> int:
        return int(self._frame.index[index])

    def row(self, index: int) -> list[str]:
        """A row's cells as text, the margin's first."""
        return as_text(pd.Series([cells.iloc[index] for _, cells in self._frame.items()], dtype=object)).tolist()

    def written(self, column: str) -> "pd.Series[str]":
        """A column's cells as text, unchecked."""
        return as_text(self._frame[column])

    def as_written(self) -> dict[str, list[str]]:
        """Every column as text, the margin too."""
        return {name: self.written(name).tolist() for name in self._frame.columns}

    def words(self) -> "Iterator[pd.Series[str]]":
        """The cells that are more than digits, unchecked and indexed from 0, of each column that has any."""
        for _, cells in self._frame.items():
            if not pd.api.types.is_numeric_dtype(cells.dtype):
                text = as_text(cells).reset_index(drop=True)
                if (found := contain(text, "[^0-9.,eE+-]|^[eE]")).any():
                    yield text[found]

    def names(self) -> "pd.Series[str]":
        """What the rows are called: the first column of texts, if it is among the first three, or else the first."""
        first = self._frame.columns[:3]
        texts = (name for name in first if not self.is_numeric(name) and len(self.sample(name)))
        return as_text(self._frame[next(texts, first[0])])

    def sample(self, column: str) -> "pd.Series[str]":
        """Some thousands of the column's cells, less the missing ones."""
        cells = self._sample(column)
        return as_text(cells)[~_missing(cells)]

    def text(self, column: str, *, empty_allowed: bool = False) -> Array:
        self._require_computed(column)
        cells = as_text(self._frame[column]).str.normalize("NFC").to_numpy(object)
        if not empty_allowed:
            self.require(column, cells != "#N/A", "is a formula's error. Correct it, or remove the row")
            self.require(column, cells != "", "is empty. Fill it in, or remove the row")
        return cells

    def holds_truths(self, column: str) -> bool:
        """Whether the file stores it as true and false, which a CSV would spell out."""
        return pd.api.types.is_bool_dtype(self._frame[column].dtype)

    def is_numeric(self, column: str) -> bool:
        """Whether most filled cells are numbers. The others are then faults, not categories."""
        if column not in self._numeric:
            numeric = self._sample_readings(column).numeric
            filled = len(numeric) if numeric.all() else (~_missing(self._sample(column))).sum()
            self._numeric[column] = bool(2 * numeric.sum() > filled)
        return self._numeric[column]

    def any_numbers(self, column: str) -> Array:
        """The column as `numbers` would most likely give it, with NaN for each fault instead of an error."""
        found = self._readings(column)
        return found.by_mark[self._decimal_mark(found) or found.likely_mark]

    def numbers(
        self,
        column: str,
        *,
        empty_allowed: bool = False,
        excused: Array | bool = False,
        remedy: str = "Correct it",
        largest: float = LARGEST_CELL,
    ) -> Array:
        """Empty cells if they are allowed, and those that the mask `excused` holds, need not be numbers."""
        found = self._readings(column)
        if not (found.numeric | excused).all():
            self.require(column, (as_text(self._frame[column]) != UNCOMPUTED).to_numpy(bool), _RECALCULATE)
            empty = _missing(self._frame[column])
            if not (found.numeric | empty | excused)[0]:
                remedy += f", or set {self.options.spelt('header_row')} if it is the header"
            self.require(column, found.numeric | excused | (empty & empty_allowed), f"is not a number. {remedy}")
        if len(found.currencies) > 1:
            raise InputError(
                f"{self.path}, column {column!r}, mixes the currencies {' and '.join(found.currencies)}. "
                "Convert them to one."
            )
        if (mark := self._decimal_mark(found)) is None:
            doubt = f"could hold a decimal mark or a thousands separator. Set {self.options.spelt('decimal')}"
            raise InputError(self.fault(column, ~found.ambiguous, f"{doubt} to '.' or ','"))
        self.require(
            column,
            ~found.needs("," if mark == "." else "."),
            f"is not a number with the decimal mark {mark!r}. Use one mark throughout, "
            f"and name it with {self.options.spelt('decimal')}",
        )
        if found.percentages is not None:
            is_plain = found.percentages | ~(np.abs(found.by_mark[mark]) > 1)
            self.require(column, is_plain, "has no %, as other cells of the column have. Write all in one way")
        self.require(column, ~(np.abs(found.by_mark[mark]) > largest), too_large(largest))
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

    def _sample(self, column: str) -> "pd.Series[Any]":
        return self._frame[column].iloc[:: len(self) // 5000 + 1]

    def _sample_readings(self, column: str) -> Readings:
        sample = self._sample(column)
        return self._readings(column) if len(sample) == len(self) else _readings(sample)

    def _readings(self, column: str) -> Readings:
        if column not in self._read:
            self._read[column] = _readings(self._frame[column])
        return self._read[column]

    def _require_computed(self, column: str) -> None:
        cells = as_text(self._frame[column])
        self.require(column, (cells != UNCOMPUTED).to_numpy(bool), _RECALCULATE)
        failed = match_whole(cells, f"(?:{_ERROR_VALUE})")
        self.require(column, ~failed, "is a formula's error. Correct it, or remove the row")

    def _decimal_mark(self, found: Readings) -> str | None:
        """None if it would be a guess."""
        if self.options.decimal:
            return self.options.decimal
        if found.needs(".").any() or found.needs(",").any() or not found.ambiguous.any():
            return found.likely_mark
        # Measurements all have their three decimals. Beside a bare 950, though, 1.250 may well be a thousand and more.
        point, comma = np.abs(found.by_mark["."]), np.abs(found.by_mark[","])
        has_bare_numbers = (point == comma)[point > 0].any()
        if len(self._marks_shown) == 1:
            mark = self._marks_shown[0]
            gives_decimals = (point < comma if mark == "." else comma < point).any()
            return None if gives_decimals and has_bare_numbers else mark
        return "." if self._point_is_usual and (point < comma)[point > 0].all() and not found.currencies else None

    @cached_property
    def _marks_shown(self) -> list[str]:
        """The decimal marks that some column of numbers needs."""
        columns = [self._sample_readings(column) for column in self.columns if self.is_numeric(column)]
        return [mark for mark in ".," if any(found.needs(mark).any() for found in columns)]


def _missing(cells: "pd.Series[Any]") -> Array:
    return as_text(cells).str.lower().isin(MISSING).to_numpy(bool)


def _readings(cells: "pd.Series[Any]") -> Readings:
    """Cells that the file stores as numbers need no reading."""
    if pd.api.types.is_numeric_dtype(cells.dtype):
        values = cells.to_numpy(float, na_value=np.nan)
        return Readings(dict.fromkeys(".,", np.where(np.isfinite(values), values, np.nan)), [])
    found = readings(as_text(cells))
    if cells.dtype == object:
        stored = np.array([type(cell) in (int, float, Decimal) for cell in cells], dtype=bool)
        found.by_mark[","][stored] = found.by_mark["."][stored]
    return found
