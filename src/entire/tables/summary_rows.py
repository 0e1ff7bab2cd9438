"""Rows that sum up the others, and would pass for a bid, an item or an example.

A name proves nothing, since a bidder may be called Average. Nor does arithmetic, since 100 may be bid beside 12, 18, 25
and 45. So the rule asks for both: a row is refused if it is named as a statistic and holds it.
No name means a total or a mean.
"""

import functools
import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.tables.numbers import LARGEST_CELL
from entire.tables.patterns import contain
from entire.tables.table import Table

_WORDS = {
    "sum": r"(?:grand ?|sub-?)?(?:totals?|sums?)|overall|^all|(?:zwischen|end)?summe|(?:ins)?gesamt[a-z]*|somme|"
    r"totaux|suma|soma|somma|summa|totale|totaal|totalt|razem|celkem|toplam|итого|всего|合計|合计|総計|总计|小計|小计|합계",
    "mean": r"mean|average|avg|mittelwert|durchschnitt[a-z]*|moyenne|^m[eé]dia$|promedio|gemiddelde|среднее|平均|평균",
    "median": r"m[eé]dian[ae]?",
    "count": r"count|number of|anzahl",
    # These are only set aside, since a bidder called Max may well be the dearest.
    "": r"min|max|minimum|maximum|lowest|highest|sd|std|stdev|deviation",
}
_COMPUTED: dict[str, Callable[[Array], Any]] = {"sum": np.sum, "mean": np.mean, "median": np.median, "count": len}
_TRIED = 10  # Names, and rows of one name, at either end. It bounds the work on a long table.
_COLUMNS_COMPARED = 8


def refuse_summaries(table: Table, amounts: Mapping[str, Array] | None = None) -> None:
    """With `amounts`, the numbers of those columns alone decide."""
    codes, names = pd.factorize(_telling_names(table))
    marked = codes >= 0
    footer = int(np.flatnonzero(~marked).max(initial=-1)) + 1
    for code, name, statistic in ((*named, one) for named in _ends(list(enumerate(names))) for one in _meant(named[1])):
        bearers = _ends(np.flatnonzero(codes == code).tolist())
        holds = functools.partial(_holds, table, amounts, name, statistic)
        # A name that ordinary rows bear too is a client or a category, though a total may still follow them.
        if not all(holds(row, _parts(row, marked, footer, in_groups=statistic == "sum")) for row in bearers):
            totals = [row for row in bearers if statistic == "sum" and row >= footer]
            bearers = [row for row in totals if holds(row, [slice(row), slice(footer)])]
        if bearers:
            cells = ", ".join(cell[:30] for cell in table.row(bearers[0])[:6] if cell)
            cause, remedy = (f"is named {name[:60]!r}", "rename") if name else ("has no name", "name")
            raise InputError(
                f"{table.path}, row {table.row_number(bearers[0])} ({cells!r}), looks like a summary: it {cause}, and "
                f"holds the {statistic} of other rows. Remove it, or {remedy} it if it is not one."
            )


def _meant(name: str) -> list[str]:
    meant = next((key for key, words in _WORDS.items() if re.search(_among_others(words), name, re.I)), "")
    return ["sum", "mean"] if not name else [meant] if meant else []


def _ends(items: list[Any]) -> list[Any]:
    return items[:_TRIED] + items[_TRIED:][-_TRIED:]


def _among_others(words: str) -> str:
    return f"(?:^|[^a-z])(?:{words})(?:$|[^a-z])"


def _telling_names(table: Table) -> Array:
    """For each row, its first text that names a statistic; or "" if it lacks its name; or else None."""
    names = np.full(len(table), None, dtype=object)
    for cells in table.words():
        found = cells[contain(cells, _among_others("|".join(_WORDS.values())), case=False)]
        found = found[pd.isna(names[found.index])]
        names[found.index] = found.to_numpy(object)
    names[table.names().isin(["", "-"]).to_numpy(bool) & pd.isna(names)] = ""
    return names


def _parts(row: int, marked: Array, footer: int, *, in_groups: bool) -> list[Array | slice]:
    """What it may sum up: the ordinary rows, with or without a bidder called Max; or its group."""
    parts: list[Array | slice] = [~marked, np.arange(len(marked)) != row]
    if row >= footer:
        parts += [slice(row), slice(footer)]
    if in_groups:
        parts.append(slice(np.flatnonzero(marked[:row]).max(initial=-1) + 1, row))
    return parts


def _holds(
    table: Table, amounts: Mapping[str, Array] | None, name: str, statistic: str, row: int, parts: list[Array | slice]
) -> bool:
    """Whether most of the row's numbers are the statistic of one of the `parts`. For a named total, half will do."""
    columns = amounts.values() if amounts else map(table.any_numbers, filter(table.is_numeric, table.columns))
    telling = (each for each in columns if 0 < abs(each[row]) <= LARGEST_CELL and np.nanmin(each) < np.nanmax(each))
    compared = list(itertools.islice(telling, _COLUMNS_COMPARED))
    may_be_stale = bool(re.fullmatch(rf"(?:{_WORDS['sum']})\W*", name, re.I))
    needed = len(compared) // 2 + 1 if not name or statistic != "sum" else max(1, (len(compared) + 1) // 2)
    return any(
        sum(_equals(each[row], statistic, each[part], may_be_stale=may_be_stale) for each in compared) >= needed
        for part in parts
    )


def _equals(value: float, statistic: str, others: Array, *, may_be_stale: bool) -> bool:
    others = others[np.abs(others) <= LARGEST_CELL]
    terms = np.count_nonzero(others)
    if terms < 2:
        return False
    exact = float(_COMPUTED[statistic](others))
    if may_be_stale and terms > 2 and value > 2 * others.max() and abs(value - exact) <= exact / 4:
        return True  # Rows were added or removed after it was typed.
    # It may be rounded to the digits that it shows, but a small whole number is met by chance too often for that.
    decimals = len(np.format_float_positional(value, precision=12, fractional=False, trim="-").partition(".")[2])
    slack = 0.5 * 10.0**-decimals if decimals or abs(value) >= 100 else 0
    return abs(value - exact) <= slack + 1e-9 * abs(exact)
