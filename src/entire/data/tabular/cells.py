"""A column's cells, each read on its own as a number, a text, a date or a gap, however its file spells it."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from entire.core.arrays import Array
from entire.core.groups import count_groups, groups_at
from entire.data.splitting import digests, mixed
from entire.data.tabular.dates import DATE
from entire.data.tabular.spelling import PADDED, value_key
from entire.tables.numbers import readings
from entire.tables.options import header_key
from entire.tables.patterns import match_whole
from entire.tables.table import MISSING, Table

# What stands for a gap among numbers. Among texts, `None` and `NA` may be categories like any other.
GAPS = (*MISSING, "-", "--", "–", "\u2014", ".", "..", "none", "<na>", "nat", "n.a.", "\\n")
_TRUTHS = {"0": 0.0, "false": 0.0, "no": 0.0, "1": 1.0, "true": 1.0, "yes": 1.0}


@dataclass(frozen=True)
class Spellings:
    """A column's different cells: each as it is `written`, and as a number or NaN."""

    written: "pd.Series[str]"
    numbers: Array

    @cached_property
    def texts(self) -> list[str]:
        return [unicodedata.normalize("NFC", text) for text in self.written.tolist()]

    @cached_property
    def names(self) -> list[str]:
        """A number keeps its zeros, and loses its currency, its grouping and its decimal comma."""
        return [
            text if math.isnan(number) else _plain(text, number)
            for text, number in zip(self.texts, self.numbers.tolist(), strict=True)
        ]

    @cached_property
    def is_padded(self) -> Array:
        return match_whole(self.written, PADDED)


@dataclass(frozen=True)
class Cells:
    """A column. `numbers` is NaN where a cell is none. `places` point into `spellings`, whose first is empty.

    `groups` has each cell's group, if `min_count` counts those.
    """

    column: str
    numbers: Array
    is_gap: Array
    is_date: Array
    places: Array
    spellings: Spellings
    groups: Array | None = None

    def __len__(self) -> int:
        return len(self.places)

    @property
    def is_number(self) -> Array:
        return ~np.isnan(self.numbers)

    @property
    def is_text(self) -> Array:
        return np.asarray(~(self.is_number | self.is_gap | self.is_date))

    def at(self, rows: Array) -> "Cells":
        numbers, places = self.numbers[rows], self.places[rows]
        groups = groups_at(self.groups, rows)
        return Cells(self.column, numbers, self.is_gap[rows], self.is_date[rows], places, self.spellings, groups)

    def count(self, chosen: Array) -> int:
        """What a mask of the cells counts towards `min_count`."""
        return count_groups(self.groups, chosen)

    def with_gaps(self, codes: Sequence[float | str]) -> "Cells":
        """With each of these codes as an empty cell."""
        if not codes:
            return self
        words = [code.strip().lower() for code in codes if isinstance(code, str)]
        coded = np.isin(self.numbers, [code for code in codes if not isinstance(code, str)])
        if words:
            is_word = self.spellings.written.str.normalize("NFC").str.lower().isin(words).to_numpy(bool)[self.places]
            coded |= np.isin(self.numbers, as_numbers(words)) | (is_word & ~self.is_number)
        numbers, places = np.where(coded, np.nan, self.numbers), np.where(coded, 0, self.places)
        return replace(self, numbers=numbers, is_gap=self.is_gap | coded, is_date=self.is_date & ~coded, places=places)

    def above(self, threshold: float) -> "Cells":
        return self._flags(np.where(self.is_number, self.numbers > threshold, np.nan))

    def as_truths(self) -> "Cells":
        """1 for 1, true and yes, and 0 for 0, false and no. Any other cell is no number."""
        truths = [_TRUTHS.get(value_key(name), np.nan) for name in self.spellings.names]
        return self._flags(np.array(truths)[self.places])

    def _flags(self, numbers: Array) -> "Cells":
        spellings = Spellings(pd.Series(["", "0", "1"], dtype="string[pyarrow]"), np.array([np.nan, 0, 1]))
        return replace(self, numbers=numbers, places=np.nan_to_num(numbers + 1).astype(np.int32), spellings=spellings)

    def counts(self) -> Counter[str]:
        """The rows of each name."""
        counts, names = Counter[str](), self.spellings.names
        for place, rows in zip(*(part.tolist() for part in np.unique(self.places, return_counts=True)), strict=True):
            counts[names[place]] += rows
        return counts

    def groups_by_name(self) -> dict[str, set[int]] | None:
        if self.groups is None:
            return None
        found, names = defaultdict(set), self.spellings.names
        for place, group in zip(self.places.tolist(), self.groups.tolist(), strict=True):
            found[names[place]].add(group)
        return found

    def digest(self) -> Array:
        """A word for each cell and its column's name. Gaps and dates, which have many spellings, give 0."""
        with np.errstate(over="ignore"):  # Single precision, since formats differ in a number's last digits.
            words = (self.numbers.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64)
        if (is_text := self.is_text).any():
            words[is_text] = digests(text.casefold().encode() for text in self.spellings.texts)[self.places[is_text]]
        words = mixed(words ^ digests([header_key(self.column).encode()]))
        return np.where(self.is_gap | self.is_date, np.uint64(0), words)


def read_cells(table: Table, column: str, groups: Array | None = None) -> Cells:
    """Nothing is refused here, since the column may go unused."""
    numbers = np.full(len(table), np.nan) if table.holds_truths(column) else table.any_numbers(column)
    empty = pd.Series([""], dtype="string[pyarrow]")
    places, found = pd.factorize(pd.concat([empty, table.written(column)]))
    places, written = places[1:].astype(np.int32), pd.Series(found, dtype="string[pyarrow]")
    own = np.full(len(written), np.nan)
    own[places] = numbers
    is_gap, is_date = np.zeros((2, len(written)), dtype=bool)
    lowered = written[rest := np.isnan(own)].str.lower()
    is_gap[rest] = lowered.isin(GAPS).to_numpy(bool)
    if len(lowered) > 1:
        is_date[rest] = match_whole(lowered, DATE)
    return Cells(column, numbers, is_gap[places], is_date[places], places, Spellings(written, own), groups)


def _plain(text: str, number: float) -> str:
    plain = text.replace(",", ".")
    return plain if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", plain) and float(plain) == number else spelt(number)


def spelt(number: float) -> str:
    return str(int(number)) if number % 1 == 0 and abs(number) < 1e18 else f"{number:.15g}"


def as_numbers(texts: Sequence[str]) -> Array:
    """NaN for each that is none."""
    return readings(pd.Series(texts, dtype="string[pyarrow]")).by_mark["."]


def in_one_spelling(texts: Sequence[str]) -> list[str]:
    """With one spelling for each number, and for true and false."""
    return [
        spelt(number) if not np.isnan(number) else text.capitalize() if text.lower() in ("true", "false") else text
        for text, number in zip(texts, as_numbers(texts).tolist(), strict=True)
    ]
