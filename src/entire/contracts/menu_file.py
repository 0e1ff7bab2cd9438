"""A menu as clients see it, in a table that can be signed off, audited and offered."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from entire.config.schema import Config
from entire.contracts.choice import Envelope
from entire.contracts.market import Market
from entire.contracts.menu import Menu
from entire.core.arrays import LARGEST, Array
from entire.core.errors import InputError
from entire.tables.options import TableOptions
from entire.tables.reader import read_table
from entire.tables.table import Table

SAVED_DIGITS = 1e-6  # A spreadsheet may keep only the digits that it shows.
_CALIBRATION_SLACK = 1.002  # The worst item's ε lies just under privacy.epsilon.
CLIENT_HEADERS = ("client", "client_name", "partner")
HEADERS = {
    "level": ("participation", "level", "participation_level", "q"),
    "total": ("reward", "total", "total_reward", "r"),
    "rounds": ("rounds", "number_of_rounds", "total_rounds"),
    "client": CLIENT_HEADERS,
    "price": ("price", "price_per_round", "price_a_round"),
    **{name: (name,) for name in ("item", "cost", "expected_rounds", "currency", "epsilon")},
}


@dataclass(frozen=True)
class MenuFile:
    """A menu as a table gives it. `items` are its rows, and `costs` the dearest type that each is meant for.

    `conflicts` say why a run could not keep what the file promises. `unread` names its other columns.
    Rows with a client are terms for that client, and count as items only if the file `names_everyone`.
    """

    items: Menu
    costs: Array | None
    rounds: int | None
    conflicts: list[str]
    unread: list[str]
    table: Table
    client_column: str | None
    names_everyone: bool

    def rows_for(self, market: Market) -> Array | None:
        """The row meant for each type, or None if the file does not say."""
        if self.costs is not None:
            order = np.argsort(self.costs, kind="stable")
            covering = np.searchsorted(self.costs[order], market.costs * (1 - SAVED_DIGITS))
            return order[np.minimum(covering, len(order) - 1)]
        return np.arange(len(market.costs)) if len(self.items.reward) == len(market.costs) else None

    def picks(self, market: Market) -> Array:
        """The row that each type would sign, or −1."""
        envelope = Envelope(self.items.participation, self.items.reward, market.sensitivity, market.cost_exponent)
        return envelope.choose(market.costs)

    def menu(self, market: Market, budget: float) -> Menu:
        """One item a type: the row meant for it, or else its pick, or else the row that it loses least by."""
        rows = self.rows_for(market)
        if rows is None:
            levels = self.items.participation
            rows = self.picks(market)
            rows[rows < 0] = np.argmin(np.where(levels > 0, levels, np.inf))
        return Menu(
            self.items.participation[rows],
            self.items.reward[rows],
            market=market,
            budget=budget,
            mechanism="file",
        )


def read_menu(path: Path, options: TableOptions, config: Config) -> MenuFile:
    table = read_table(path, options, of_money=True)
    found = {meaning: table.find(names) for meaning, names in HEADERS.items()}
    level_column, levels = _required(table, *HEADERS["level"])
    total_column, totals = _required(table, *HEADERS["total"])
    table.require(level_column, (levels >= 0) & (levels <= 1), "is no level. Give a share of the rounds, from 0 to 1")
    table.require(total_column, totals >= 0, "is negative. Give the reward for the whole run")
    table.require(total_column, (levels > 0) | (totals == 0), "is a reward for level 0. Pay is for work: make it 0")

    open_rows = np.ones(len(levels), bool)
    if column := found["client"]:
        open_rows = table.text(column, empty_allowed=True) == ""
    names_everyone = not open_rows.any()
    open_rows |= names_everyone
    costs = rounds = None
    if column := found["cost"]:
        costs = table.numbers(column, largest=LARGEST)
        table.require(column, costs > 0, "is no cost. Give a positive number")
        first = np.isin(np.arange(len(costs)), np.unique(costs, return_index=True)[1])
        table.require(column, first | bool(found["client"]), "repeats an earlier cost. Give each type one row")
    if column := found["rounds"]:
        listed = table.numbers(column, largest=LARGEST)
        good = (listed == listed[0]) & (listed >= 1) & (listed % 1 == 0)
        table.require(column, good, "is not the run's number of rounds. Give one whole number in every row")
        rounds = int(listed[0])
    played, checks = rounds or config.training.rounds, configured_checks(table, found, config)
    if column := found["price"]:
        prices = table.numbers(column, largest=LARGEST)
        implied = np.divide(totals, prices * played, out=np.zeros(len(prices)), where=prices > 0)
        printed = np.array([float(f"{level:.4g}") for level in implied])
        agrees = (np.abs(implied - levels) <= SAVED_DIGITS) | (printed == levels)
        levels = np.where(agrees, np.minimum(implied, 1), levels)  # The two amounts of money are what was agreed.
        checks.append((column, agrees, f"is not reward / (participation × {played} rounds). Correct one of them"))
    if column := found["expected_rounds"]:
        agrees = np.abs(table.numbers(column, largest=LARGEST) - levels * played) <= 0.5 + SAVED_DIGITS
        checks.append((column, agrees, f"is not participation × {played} rounds. Correct one of them"))
    conflicts = [fault for check in checks if (fault := table.fault(*check))]
    unread = [column for column in table.columns if column not in found.values()]
    items, costs = Menu(levels[open_rows], totals[open_rows]), None if costs is None else costs[open_rows]
    return MenuFile(items, costs, rounds, conflicts, unread, table, found["client"], names_everyone)


def configured_checks(table: Table, found: Mapping[str, str | None], config: Config) -> list[tuple[str, Array, str]]:
    """For each promise that the configuration must keep: its column, the cells that it does keep, and the remedy."""
    checks, currency = [], config.contracts.currency
    if currency and (column := found["currency"]):
        same = [
            cell.lstrip("'").casefold() in ("", currency.casefold()) for cell in table.text(column, empty_allowed=True)
        ]
        checks.append((column, np.array(same), f"is not contracts.currency = {currency!r}. Correct one of them"))
    if column := found["epsilon"]:
        promised = table.numbers(column, largest=LARGEST)
        kept = config.privacy is not None and config.privacy.epsilon <= promised.max() * _CALIBRATION_SLACK
        remedy = f"promises more privacy than the run would give. Set privacy.epsilon = {promised.max():.4g}"
        checks.append((column, kept | (promised < promised.max()), remedy))
    return checks


def _required(table: Table, *names: str) -> tuple[str, Array]:
    column = table.find(names)
    if column is None:
        raise InputError(
            f"{table.path} has no column named {names[0]} or {names[1]}; its columns are {table.columns}. "
            f"Rename one, or set {table.options.spelt('header_row')} if those are not its headers."
        )
    return column, table.numbers(column, largest=LARGEST)
