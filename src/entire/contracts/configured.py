"""The menu and the terms by name that a configuration asks for."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from entire.config.schema import Config
from entire.contracts.agreed import Agreements
from entire.contracts.market import Market, market_of
from entire.contracts.mechanisms import design
from entire.contracts.menu import Menu
from entire.core.errors import InputError
from entire.core.plugins import load_plugin

if TYPE_CHECKING:
    from entire.contracts.menu_file import MenuFile


def agreements_of(config: Config, clients: int, file: "MenuFile | None" = None) -> Agreements:
    """From `contracts.terms`, and from the rows that name a client in `file` or else in `contracts.menu`."""
    contracts, file = config.contracts, file or _configured_file(config)
    if file is None and contracts.terms is None:
        return Agreements({}, clients)
    from entire.contracts.terms_file import deals_in, read_terms

    deals = {} if contracts.terms is None else read_terms(config.locate(contracts.terms), config)
    in_menu = deals_in(file.table, file.client_column, config, is_menu=True) if file and file.client_column else {}
    if twice := sorted(deals.keys() & in_menu.keys()):
        raise InputError(f"Both contracts.terms and the menu file have terms for {twice[0]!r}. Keep one.")
    return Agreements(deals | in_menu, len(deals | in_menu) if file and file.names_everyone else clients)


def _configured_file(config: Config) -> "MenuFile | None":
    if config.contracts.menu is None:
        return None
    from entire.contracts.menu_file import read_menu  # It loads pandas, which `design` otherwise does without.

    path = config.locate(config.contracts.menu)
    file = read_menu(path, config.contracts.menu_format.options("contracts.menu_format."), config)
    if file.rounds not in (None, config.training.rounds):
        raise InputError(
            f"{path} was made for {file.rounds} rounds, but training.rounds is {config.training.rounds}, which "
            f"would change the price of a round. Set training.rounds = {file.rounds}, or design a new menu."
        )
    if file.conflicts:
        raise InputError(file.conflicts[0])
    return file


def designer(config: Config, agreements: Agreements, market: Market | None = None) -> Callable[[float], Menu]:
    """The configured mechanism's menu for those without terms of their own, as a function of the whole budget."""
    contracts, stated = config.contracts, market or market_of(config)
    options = dict(contracts.options)
    if contracts.min_participation:
        options["min_participation"] = contracts.min_participation
    if ":" in contracts.mechanism:
        load_plugin("contracts.mechanism", contracts.mechanism, config.folder)
    return lambda budget: design(*agreements.rest(stated, budget), contracts.mechanism, **options)


def configured_menu(config: Config) -> tuple[Menu, Menu]:
    """The menu by type, and all the items on offer."""
    file, budget = _configured_file(config), config.contracts.budget
    agreements = agreements_of(config, config.clients_asked, file)
    if file is None:
        menu = designer(config, agreements)(budget)
        return menu, menu
    return file.menu(*agreements.rest(market_of(config), budget)), file.items
