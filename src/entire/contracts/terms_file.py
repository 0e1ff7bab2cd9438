"""Terms agreed by name, in a table with a row for each client."""

from pathlib import Path

import numpy as np

from entire.config.schema import Config
from entire.contracts.agreed import Deal
from entire.contracts.menu_file import CLIENT_HEADERS, HEADERS, configured_checks
from entire.core.arrays import LARGEST, Array
from entire.core.errors import InputError
from entire.tables.reader import read_table
from entire.tables.table import Table

_ROUNDED = 1e-3  # A level is often typed with four digits.


def read_terms(path: Path, config: Config) -> dict[str, Deal]:
    table = read_table(path, config.contracts.menu_format.options("contracts.menu_format."), of_money=True)
    return deals_in(table, client_column(table), config, is_menu=False)


def client_column(table: Table) -> str:
    client = table.find((*CLIENT_HEADERS, "name", "site", "hospital"))
    if client is None:
        raise InputError(f"{table.path} has no column named client; its columns are {table.columns}. Rename one.")
    return client


def deals_in(table: Table, client: str, config: Config, *, is_menu: bool) -> dict[str, Deal]:
    """In a menu file, a row without a client is an item for everyone else."""
    names = table.text(client, empty_allowed=is_menu)
    first = np.isin(np.arange(len(names)), np.unique(names, return_index=True)[1])
    table.require(client, first | (names == ""), "has terms in an earlier row too. Give each client one row")
    found = {meaning: table.find(headers) for meaning, headers in HEADERS.items()}
    levels, rewards = _levels_and_rewards(table, found, config.training.rounds)
    for check in configured_checks(table, found, config):
        table.require(*check)
    costs = np.zeros(len(names))
    if column := found["cost"]:
        # A menu file states costs for the run, as `design` writes them.
        costs = table.numbers(column, empty_allowed=True, largest=LARGEST) * (1 if is_menu else config.cost_unit)
        table.require(column, ~(costs <= 0), "is no cost. Give a positive number")
        costs = np.nan_to_num(costs)
    return {
        name: Deal(float(levels[row]), float(rewards[row]), float(costs[row]) or None)
        for row, name in enumerate(names.tolist())
        if name
    }


def _levels_and_rewards(table: Table, found: dict[str, str | None], rounds: int) -> tuple[Array, Array]:
    """Either may be given for the run or by the round. Where both are, they must agree, and the price is exact."""
    given = {
        meaning: table.numbers(column, largest=LARGEST)
        for meaning in ("level", "expected_rounds", "total", "price", "rounds")
        if (column := found[meaning])
    }

    def require(meaning: str, holds: Array, complaint: str) -> None:
        table.require(str(found[meaning]), holds, complaint)

    if given.keys().isdisjoint({"level", "expected_rounds"}) or given.keys().isdisjoint({"total", "price"}):
        raise InputError(
            f"{table.path} must say how often each client takes part (participation or expected_rounds) and for "
            f"what (price a round, or reward for the run). Its columns are {table.columns}."
        )
    if "rounds" in given:
        require("rounds", given["rounds"] == rounds, f"is not training.rounds = {rounds}. Correct one of them")
    often = "level" if "level" in given else "expected_rounds"
    levels = given[often] / (1 if often == "level" else rounds)
    limit = "a share of the rounds, from 0 to 1" if often == "level" else f"0 to training.rounds = {rounds}"
    require(often, (levels >= 0) & (levels <= 1), f"is out of range. Give {limit}")
    if "expected_rounds" in given:
        agrees = np.abs(given["expected_rounds"] - levels * rounds) <= 0.5 + _ROUNDED
        require("expected_rounds", agrees, f"is not participation × {rounds} rounds. Correct one of them")
    pay = "price" if "price" in given else "total"
    rewards = given[pay] * (levels * rounds if pay == "price" else 1)
    require(pay, (given[pay] > 0) | (levels == 0), "is no pay. Give a positive amount")
    if "total" in given:
        agrees = np.isclose(given["total"], rewards * (levels > 0), rtol=_ROUNDED, atol=0)
        require("total", agrees, f"is not price × participation × {rounds} rounds. Correct one of them")
    return levels, rewards
