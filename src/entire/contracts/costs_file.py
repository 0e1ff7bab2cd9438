"""Past costs or bids, from a table."""

import re
from pathlib import Path

from entire.core.arrays import LARGEST, SMALLEST, Array
from entire.core.errors import InputError
from entire.tables.numbers import are_numbers
from entire.tables.options import TableOptions, header_key
from entire.tables.reader import read_rows
from entire.tables.summary_rows import refuse_summaries
from entire.tables.table import UNCOMPUTED, Table

_COST = "(cost|bid|price|fee|amount|quote)s?"
_NAMES_A_COST = re.compile(rf"(^|[\W_]){_COST}($|[\W_])")
_HINTS_AT_A_COST = re.compile(
    rf"{_COST}($|[\W_])|^{_COST}(amount|value|per|usd|eur|inr|gbp)|offer|tender|charge|quotation|paid|asking|"
    "kosten|preis|gebot|betrag|co[uû]t($|s|_)|prix|offre|montant|tarif|cost[eoi]|precio|pre[cç]o|prezzo|oferta|prijs|"
    "pris($|_)|cena|fiyat|harga|цена|стоимость|价|価|費|费"
)
_NAMES_AN_ID = re.compile(r"(^|_)(id|no|nr|number|index|(?<!per_)(?<!_a_)year|date)$|^(client|site|name|#)$")
_NAMES_NO_AMOUNT = re.compile(
    r"(^|_)(count|rank|ref|reference|code|cent(re|er)|status|type|category|currency|notes?|comments?|version)$|"
    r"^(n|no\.?|num|number)_(of_)?(bid|quote)s$"
)
# Such as "Tk 10", "10 dinars", "10k" and "10/-", but not "site 10" or "B10".
_AMOUNT_WITH_A_UNIT = re.compile(r"([^\d\s]{2,3}\s+|[^\d\s]{2,3}\.|[^\w\s#]\s*)\d[\d.,' ]*\D*|\d[\d.,' ]*\D+")


def read_costs(path: Path, column: str | None, options: TableOptions) -> tuple[str, Array]:
    """The column's name and its costs."""
    table = read_rows(path, options, of_money=True)
    remedy = "Correct it, or remove the row"
    if column:
        column = table.column(column, "--column")
    elif not table.is_numeric(column := _only_candidate(table)):
        remedy = "Write the costs as plain numbers, or name another column with --column"
    costs = table.numbers(column, remedy=remedy, largest=LARGEST)
    table.require(column, costs > 0, "is no cost. Give a positive number, or remove the row")
    table.require(column, costs >= SMALLEST, "is too small to compute with. Correct it, or use a smaller unit")
    refuse_summaries(table, {column: costs})
    return column, costs


def _only_candidate(table: Table) -> str:
    """A column that cannot be read stays a candidate, or its faults would hand the choice to any other numbers."""
    columns = [name for name in table.columns if not _NAMES_AN_ID.search(header_key(name))]
    columns = [name for name in columns if not _NAMES_NO_AMOUNT.search(header_key(name))]
    named = [name for name in columns if _NAMES_A_COST.search(header_key(name))]
    candidates = (
        [name for name in named if header_key(name) == "cost" or _holds_amounts(table, name)]
        or [name for name in columns if _may_hold_costs(table, name)]
        or named
    )
    if len(candidates) != 1:
        problem = f"Several columns of {table.path} could" if candidates else f"No column of {table.path} seems to"
        raise InputError(f"{problem} hold the costs. Name one with --column: {candidates or table.columns}.")
    return candidates[0]


def _may_hold_costs(table: Table, column: str) -> bool:
    if table.is_numeric(column) or _HINTS_AT_A_COST.search(header_key(column)):
        return True
    return column != table.columns[0] and _holds_amounts(table, column)  # The first names the bidders, as "St 1" may.


def _holds_amounts(table: Table, column: str) -> bool:
    """Whether half of the cells are numbers, or were meant to be."""
    if table.is_numeric(column):
        return True
    cells = table.sample(column).tolist()
    meant = [
        bool(_AMOUNT_WITH_A_UNIT.fullmatch(cell) or re.fullmatch(rf"#\D.*[!?]|{UNCOMPUTED}", cell)) for cell in cells
    ]
    return bool(cells) and 2 * int((are_numbers(cells) | meant).sum()) >= len(cells)
