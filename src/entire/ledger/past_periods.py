"""What earlier periods say about each client: its cost, and the privacy that it has spent."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from entire.config.loading import validated
from entire.config.resolved import ResolvedConfig
from entire.config.schema import ScreeningSection
from entire.contracts.menu import offers_choice
from entire.contracts.repricing import Bracket, bracket_of
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.ledger import migrations
from entire.ledger.bookkeeper import read_books
from entire.ledger.books import Books, Period

_OWN_PICK = (
    "A client that knows its pick will shape its own next menu gains by posing as dearer. For the same clients, use "
    "contracts.reprice, which leaves each one's own pick out."
)


def settings_of(period: Period, folder: Path = Path()) -> ResolvedConfig:
    return validated(ResolvedConfig, migrations.stored_settings(period), folder, {})


def screening_of(period: Period) -> ScreeningSection:
    return ScreeningSection.model_validate(period.opened.settings.get("screening", {}))


def cost_brackets(books: Books) -> dict[str, Bracket]:
    """Of every client that has ever picked from a menu."""
    brackets: dict[str, Bracket] = {}
    for period in books.periods:
        for client, bracket in _picks(period):
            brackets[client] = bracket.within(brackets.get(client))
    return brackets


def _picks(period: Period) -> Iterator[tuple[str, Bracket]]:
    signed, menus = period.signed, period.opened.menus
    assert signed
    if not offers_choice(menus[0].menu):
        return
    deals = menus[0].agreements.deals if menus[0].agreements else {}
    first = [0] * len(signed.picks)
    picks = list(zip(signed.shown or first, period.opened.sizes or first, signed.picks, strict=True))
    brackets, market, by_size = {}, menus[0].menu.market, [menu.size_menus for menu in menus]
    for place, size, pick in set(picks):
        sized = by_size[place]
        items, factor = (sized.menus[size], sized.cost_factors[size]) if sized else (menus[place].items, 1)
        level = signed.terms[pick].participation / signed.scale ** (1 / market.cost_exponent)
        brackets[place, size, pick] = bracket_of(level, items, market, period.opened.rounds, factor)
    for client, choice in zip(signed.clients, picks, strict=True):
        name = signed.payees[client].name if client in signed.payees else client
        if (bracket := brackets[choice]) and client not in deals and name not in deals:
            yield client, bracket


@dataclass(frozen=True)
class PickedCosts:
    """The most that a round can cost each client of a run, by the items that it picked, and that market's form."""

    costs: Array
    sensitivity: float
    cost_exponent: float
    size_exponent: float
    warnings: list[str]


def picked_costs(folder: Path) -> PickedCosts:
    books = read_books(folder)
    brackets, signed = cost_brackets(books), books.period.signed
    if not brackets:
        raise InputError(f"No client of the run in {folder} picked from a menu, so it says nothing about costs.")
    market, warnings = books.period.opened.menus[0].menu.market, [_OWN_PICK]
    if signed and (unknown := len(signed.declined.keys() - brackets.keys())):
        warnings.append(f"{unknown:,} of the clients declined. They cost more than any item paid, and are left out.")
    costs = np.array([one.high for one in brackets.values()])
    return PickedCosts(costs, market.sensitivity, market.cost_exponent, market.size_exponent, warnings)
