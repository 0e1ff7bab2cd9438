"""Dates and times: how they are written, and the parts that a model learns from.

The clock counts as it is written, whatever its zone, so that the hour is the hour of the day where the row arose.
"""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from entire.core.arrays import Array
from entire.tables.table import Table

if TYPE_CHECKING:
    from entire.data.tabular.cells import Cells

Cycle: TypeAlias = Literal["month", "weekday", "hour"]
Part: TypeAlias = Literal["trend"] | Cycle
CYCLES: dict[Cycle, list[str]] = {
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "hour": list(map(str, range(24))),
}
_MONTHS = {name.lower(): place for place, name in enumerate(CYCLES["month"], 1)}
_MONTHS |= {"mär": 3, "mai": 5, "okt": 10, "dez": 12}
_UNCLEAR_YEARS = range(40, 69)  # Of two digits. Those below are in this century, and those above in the last.

_NAMED = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_TO_39, _FOUR_DIGITS = "[0-3]?[0-9]", "(?:1[89]|2[01])[0-9]{2}"
_DAY, _YEAR, _ANY_YEAR = f"(?P<day>{_TO_39})", f"(?P<year>{_FOUR_DIGITS})", f"(?P<year>{_FOUR_DIGITS}|[0-9]{{2}})"
_TIME = (
    "(?P<hour>[0-2]?[0-9]):(?P<minute>[0-5][0-9])(?::[0-9.,]+)? ?(?P<half>[ap]m)? ?(?:z|[a-z]{1,3}[tc]|[+-][0-9:]+)?"
)
_DAYS = (
    f"{_YEAR}[-/.](?P<month>{_TO_39})[-/.]{_DAY}",
    f"(?P<first>{_TO_39})(?P<mark>[-/.]) ?(?P<second>{_TO_39})[-/.] ?{_ANY_YEAR}",
    f"{_YEAR}[-/](?P<month>0[1-9]|1[0-2])",
    f"(?P<month>[01]?[0-9])[-/]{_YEAR}",
    f"(?:{_DAY}(?:st|nd|rd|th|\\.)?[- /]?)?{_NAMED}[-, /]*{_ANY_YEAR}",
    f"{_DAY}[- ]{_NAMED}",
    f"{_NAMED} {_DAY}(?:st|nd|rd|th)?,? {_YEAR}",
)
_FORMS = (*(f"(?:[a-z]{{3,9}},? )?{day}(?:[t ,:]+{_TIME})?" for day in _DAYS), _TIME)
DATE = re.sub(r"\?P<\w+>", "?:", f"(?:{'|'.join(_FORMS)})")  # In lower case.
_CODES = {"name": _MONTHS, "half": {"am": 0, "pm": 12}, "mark": {".": 1, "-": 0, "/": 0}}
_FIELDS = ("year", "month", "day", "first", "second", "hour", "minute", *_CODES)

NO_DATE = "is no date, and counts as a gap"
_WRITE_IT = "Write the dates as in 2024-12-31"
_REMEDY = f"{_WRITE_IT}, or list the column in data.categorical or data.ignore"
_SAY_IT = f"{_WRITE_IT}, or set data.day_first to true or false (at a partner, --day-first or --month-first)"


@dataclass(frozen=True)
class Dates:
    """Each cell's `parts`: the trend in days since 1970 or NaN, and a place in each cycle or −1.

    `day` is that of the month. `unread` cells, such as `unknown` or 31 February, count as gaps. Those that are
    `by_order` could have been written in the other order.
    """

    parts: dict[Part, Array]
    day: Array
    unread: Array
    by_order: Array
    day_first: bool | None


def read_dates(table: Table, cells: "Cells", day_first: bool | None, *, is_new: bool = False) -> Dates:
    """A number above 12 shows the column's order. Failing that, `day_first` says it. Dots mean day first.

    A table that `is_new` is one to predict from, for which no setting can be changed.
    """
    fields = _fields(pa.array(cells.spellings.written.str.lower().to_numpy(object), pa.string()))
    year, month, day, first, second, hour, minute, name, half, dotted = fields[:, cells.places]
    column, remedy = cells.column, _WRITE_IT if is_new else _REMEDY
    shows_day_first, shows_month_first = (first > 12) & (second <= 12), (second > 12) & (first <= 12)
    if shows_day_first.any() or shows_month_first.any():
        day_first = bool(shows_day_first.sum() >= shows_month_first.sum())
        other = shows_month_first if day_first else shows_day_first
        table.require(column, ~other, f"has its day and its month in another order than the rest. {remedy}")
    elif day_first is None:
        is_unclear = (dotted == 0) & (first != second) & (first <= 12)
        table.require(column, ~is_unclear, f"may have the day or the month first. {_WRITE_IT if is_new else _SAY_IT}")
    is_day_first = ((dotted == 1) & ~shows_month_first.any()) | bool(day_first)
    day = np.fmax(day, np.where(is_day_first, first, second))
    month = np.fmax(np.fmax(month, name), np.where(is_day_first, second, first))
    table.require(column, ~np.isin(year, _UNCLEAR_YEARS), f"may be of either century. {remedy}")
    year = np.where(year < 100, year + np.where(year < _UNCLEAR_YEARS.start, 2000, 1900), year)

    months = (np.nan_to_num(year - 1970, nan=30) * 12 + np.nan_to_num(month - 1)).astype(int).astype("M8[M]")
    days = months.astype("M8[D]") + np.nan_to_num(day - 1).astype(int)
    hours = np.nan_to_num(np.where(np.isnan(half), hour, hour % 12 + half))  # A spreadsheet's bare date is at 0:00.
    clock = hours + np.nan_to_num(minute) / 60
    exists = (days.astype("M8[M]") == months) & ~((month < 1) | (month > 12)) & (clock <= 24)
    exists &= cells.is_date
    unread = ~exists & ~cells.is_gap
    if unread.sum() >= exists.sum():
        table.require(column, ~unread, f"is not a date or a time. {remedy}")
    whole_days = np.where(exists & ~np.isnan(year), days.astype(int), np.nan)
    cycles: dict[Part, Array] = {
        "month": np.where(exists, month - 1, np.nan),
        "weekday": (whole_days + 3) % 7,
        "hour": np.where(exists, hours % 24, np.nan),
    }
    parts = {part: np.nan_to_num(places, nan=-1).astype(np.int64) for part, places in cycles.items()}
    parts["trend"] = whole_days + clock / 24
    return Dates(parts, np.nan_to_num(day, nan=1), unread, dotted == 0, day_first)


def _fields(texts: pa.Array) -> Array:
    """By (field, text), from the first form that fits. NaN for what it lacks."""
    fields, rest = np.full((len(_FIELDS), len(texts)), np.nan), np.arange(len(texts))
    for form in _FORMS:
        found = pc.extract_regex(texts.take(rest), f"^{form}$")
        fits = np.asarray(found.is_valid())
        for key, written in zip(found.type, found.filter(fits).flatten(), strict=True):
            if codes := _CODES.get(key.name):
                numbers = pa.array(list(codes.values())).take(pc.index_in(written, pa.array(list(codes))))
            else:
                numbers = pc.if_else(pc.equal(written, ""), None, written)
            fields[_FIELDS.index(key.name), rest[fits]] = np.asarray(numbers.cast(pa.float64()))
        rest = rest[~fits]
    return fields
