"""Predictions as CSV, beside the rows that they are for."""

import re
from collections import UserString
from collections.abc import Iterable, Mapping
from typing import Any

from entire.core.text import csv_of_columns

_SIGNED_NUMBER = re.compile(r"[+-][0-9.,]*(?:[0-9][eE][+-]?[0-9]+)?")


def predictions_csv(given: Mapping[str, Iterable[str]], predicted: Mapping[str, Iterable[Any]]) -> bytes:
    """Both map a header to its cells. A given column that has a predicted one's name gets `_given` after it."""
    columns: dict[str, Iterable[Any]] = {}
    for name, cells in given.items():
        while name in predicted or name in columns:
            name += "_given"
        columns[name] = cells
    columns |= predicted
    return csv_of_columns({name: list(map(_cell, cells)) for name, cells in columns.items()})


def _cell(value: Any) -> Any:
    """-9 is no formula, and must stay a number. `csv_of_columns` guards only what is a `str`."""
    return UserString(value) if isinstance(value, str) and _SIGNED_NUMBER.fullmatch(value) else value
