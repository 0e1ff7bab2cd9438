"""How a table's cells become a model's inputs. It is saved beside the model as JSON."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.data.tabular.cells import Cells, in_one_spelling
from entire.data.tabular.dates import CYCLES, Part
from entire.data.tabular.spelling import value_key
from entire.tables.table import Table

OTHER = "(other)"
MAX_CATEGORIES = 1000
MAX_INPUTS, MAX_INPUT_VALUES = 10_000, 250_000_000  # Of a row, and of all rows together.
MAX_FEATURE_CELLS = 125_000_000
LARGEST_INPUT = 1e18  # Its square still fits single precision.
_FAR_DEVIATIONS = 100
_LONG_TAIL_RANGES = 1000


class Encoding(BaseModel):
    """A column with `categories`, or a number that becomes (value − mean) / deviation.

    A number outside `range` counts as its end, and one further outside than the range is wide as a gap. `missing`
    holds the codes for a gap. With a `threshold`, a label above it is the class 1, and any other 0. A label
    with a `time` column is an event. A feature with a `part` is that part of a date. A label with a
    `long_tail` may lie far further outside its range. One with a rare class has all classes' `shares`.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    column: str
    part: Part | None = None
    categories: list[str] | None = Field(default=None, min_length=1)
    mean: float | None = None
    deviation: float | None = Field(default=None, gt=0)
    range: list[float] | None = Field(default=None, min_length=2, max_length=2)
    missing: list[float | str] | None = None
    shares: list[Annotated[float, Field(gt=1e-30, le=1)]] | None = None
    long_tail: bool | None = None
    threshold: float | None = None
    time: str | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.categories and len(set(self.categories)) < len(self.categories):
            raise ValueError("a category is listed twice")
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("a range runs from its lower end to its upper")
        if self.shares and len(self.shares) != len(self.categories or ()):
            raise ValueError("there must be one share for each class")
        if self.part:
            cycle = None if self.part == "trend" else CYCLES[self.part]
            if self.categories not in (None, cycle):
                raise ValueError("a part of a date has its own categories")
            self.categories = cycle
        return self

    @property
    def name(self) -> str:
        return f"{self.column} ({self.part})" if self.part else self.column

    @property
    def is_amount(self) -> bool:
        return self.categories is None and self.time is None

    @property
    def plain_name(self) -> str:
        """Without [, ] and <, which XGBoost refuses."""
        return re.sub(r"[][<]", lambda found: f"%{ord(found[0]):02X}", self.name)

    @property
    def width(self) -> int:
        """The inputs that it makes."""
        return 1 if self.categories is None else len(self.categories)

    def standardised(self, numbers: Array) -> Array:
        """One column, with 0 for a gap."""
        return np.nan_to_num((numbers - (self.mean or 0)) / (self.deviation or 1)).astype(np.float32)[:, None]

    def is_slip(self, numbers: Array) -> Array:
        if self.part:  # Time goes on, so a late date is no slip.
            return np.zeros(len(numbers), bool)
        if self.range:
            low, high = self.range
            margin = (high - low) * (_LONG_TAIL_RANGES if self.long_tail else 1)
            return np.asarray((numbers < low - margin) | (numbers > high + margin))
        is_scaled = bool(self.mean) or self.deviation not in (None, 1)
        furthest = _FAR_DEVIATIONS * (self.deviation or 1) if is_scaled else LARGEST_INPUT
        return np.asarray(np.abs(numbers - (self.mean or 0)) > furthest)

    def places(self, cells: Cells) -> Array:
        """Each cell's category, or −1 if none is listed for it."""
        listed, spellings = self.categories or [], cells.spellings
        exact = {name: place for place, name in enumerate(listed)}
        # An encoding that was written by hand may hold 1.0, or $5.
        alike = {value_key(name): place for place, name in enumerate(in_one_spelling(listed))}
        alike |= {value_key(name): place for name, place in exact.items()}
        places = [
            exact.get(text, exact.get(name, alike.get(value_key(name), -1)))
            for text, name in zip(spellings.texts, spellings.names, strict=True)
        ]
        return np.asarray(np.array(places, np.int64)[cells.places])

    def or_other(self, places: Array) -> Array:
        """Without the category for rare values, they are those whose inputs are all 0."""
        listed = self.categories or []
        return np.where(places < 0, listed.index(OTHER), places) if OTHER in listed else places

    def bounded(self, numbers: Array) -> Array:
        return np.where(self.is_slip(numbers), np.nan, numbers.clip(*self.range or (-math.inf, math.inf)))


class Preprocessing(BaseModel):
    """The encoding of a whole table. Its features are in the order of the model's inputs.

    `day_first` is how the tables wrote their dates, for a later one that does not show it.
    """

    model_config = ConfigDict(extra="forbid")

    features: list[Encoding]
    label: Encoding
    day_first: bool | None = None

    @property
    def task(self) -> str:
        return "survival" if self.label.time else "regression" if self.label.is_amount else "classification"

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    @property
    def outputs(self) -> int:
        """Of a model: one for each class, or else one."""
        return self.label.width

    def check_cells(self, rows: int) -> None:
        if rows * len(self.features) > MAX_FEATURE_CELLS:
            raise InputError(
                f"The tables have {len(self.features):,} features in {rows:,} rows, which is over the limit of "
                f"{MAX_FEATURE_CELLS:,} cells. List columns in data.ignore, or use fewer rows."
            )

    def check_size(self, rows: int) -> None:
        """Of the `inputs`."""
        if self.width > MAX_INPUTS or rows * self.width > MAX_INPUT_VALUES:
            widest = max(self.features, key=lambda feature: feature.width)
            raise InputError(
                f"The table makes {self.width:,} inputs for each of {rows:,} rows, and {widest.column!r} the most of "
                f"them. The limits are {MAX_INPUTS:,} inputs, and {MAX_INPUT_VALUES:,} for all rows together. List "
                "columns in data.ignore, raise data.min_count, or use fewer rows."
            )

    def columns(self, rows: int, read: Iterable[Array]) -> Array:
        """A column for each feature, from the numbers or places that were `read` for it."""
        self.check_cells(rows)
        columns = np.empty((rows, len(self.features)))
        for place, (feature, own) in enumerate(zip(self.features, read, strict=True)):
            columns[:, place] = feature.bounded(own) if feature.categories is None else feature.or_other(own)
        return columns

    def inputs(self, columns: Array) -> Array:
        """For a PyTorch model: each number standardised, and one input for each category."""
        self.check_size(len(columns))
        inputs, start = np.zeros((len(columns), self.width), np.float32), 0
        for feature, column in zip(self.features, columns.T, strict=True):
            if feature.categories is None:
                inputs[:, start] = feature.standardised(column)[:, 0]
            else:
                inputs[column >= 0, start + column[column >= 0].astype(int)] = 1
            start += feature.width
        return inputs


def numbers_in(table: Table, cells: Cells, remedy: str) -> Array:
    """With NaN for a gap. Any other cell that is no number is refused."""
    return np.where(cells.is_gap, np.nan, table.numbers(cells.column, excused=cells.is_gap, remedy=remedy))


def read_preprocessing(path: Path) -> Preprocessing:
    try:
        encoding = Preprocessing.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, ValidationError) as error:
        raise InputError(f"data.preprocessing: cannot use {path}: {error}") from error
    if not encoding.features:
        raise InputError(f"data.preprocessing: {path} has no column to learn from. List some under `features`.")
    return encoding
