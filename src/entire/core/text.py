"""Numbers and tables as people read them, and users' text kept as text."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from entire.core.arrays import Array, map_shared

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Sheet:
    """A table for the terminal or a page. The first `text_columns` columns hold words, the rest numbers."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: int = 0


def number(value: float | None) -> str:
    if value is None:
        return "–"
    if math.isinf(value):
        return "infinite"
    return f"{value:,.2f}".removesuffix(".00") if 10 <= abs(value) < 1e12 else f"{value:.4g}"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{round(share, 3) + 0:.1%}"


def money(amount: Decimal, currency: str | None = None) -> str:
    return f"{amount:,f} {currency or ''}".rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def spread(count: int, most: int) -> Array:
    """At most `most` indices, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def visible(text: str) -> str:
    """Control characters spelt out, so that they cannot move a cursor or reorder a line."""
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def csv_bytes(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> bytes:
    rows = list(rows)
    return csv_of_columns({column: [row.get(column) for row in rows] for column in columns})


def csv_of_columns(columns: Mapping[str, Sequence[Any]]) -> bytes:
    """CSV for spreadsheets: a would-be formula gets an apostrophe, and text beyond ASCII a byte-order mark."""
    cells = [map_shared(_cell, [name, *values]) for name, values in columns.items()]
    text = "".join([(",".join(row) or '""') + "\r\n" for row in zip(*cells, strict=True)])
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _cell(value: Any) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, str) and _FORMULA.match(value):
        value = f"'{value}"
    text = "" if value is None else str(value)
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


def json_text(document: Any) -> str:
    return json.dumps(document, allow_nan=False, default=float)
