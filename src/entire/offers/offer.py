"""What a configuration puts on offer: the menu, terms agreed by name, their audit, and each level's privacy."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from entire.accounts.books import Books
from entire.accounts.histories import cost_brackets, privacy_pasts
from entire.aggregation.method import Method
from entire.contracts.agreed import Agreements
from entire.contracts.audit import audit_offer
from entire.contracts.choice import TOLERANCE
from entire.contracts.estimation import MAX_ITEMS
from entire.contracts.mechanisms import design, maker_of
from entire.contracts.menu import Menu, offers_choice
from entire.contracts.repricing import Bracket, Census
from entire.errors import InputError
from entire.federation.fleet import Offer
from entire.plugins import load_plugin
from entire.settings.loading import changed
from entire.settings.schema import Config

if TYPE_CHECKING:
    from entire.offers.menu_file import MenuFile


def agreements_of(config: Config, clients: int, file: "MenuFile | None" = None) -> Agreements:
    """From `contracts.terms`, and from the rows that name a client in `file` or else in `contracts.menu`."""
    contracts, file = config.contracts, file or _configured_file(config)
    if file is None and contracts.terms is None:
        return Agreements({}, clients)
    from entire.offers.terms_file import deals_in, read_terms

    deals = {} if contracts.terms is None else read_terms(config.locate(contracts.terms), config)
    in_menu = deals_in(file.table, file.client_column, config, is_menu=True) if file and file.client_column else {}
    if twice := sorted(deals.keys() & in_menu.keys()):
        raise InputError(f"Both contracts.terms and the menu file have terms for {twice[0]!r}. Keep one.")
    return Agreements(deals | in_menu, len(deals | in_menu) if file and file.names_everyone else clients)


def _configured_file(config: Config) -> "MenuFile | None":
    if config.contracts.menu is None:
        return None
    from entire.offers.menu_file import read_menu  # It loads pandas, which `design` otherwise does without.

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


def designer(config: Config, agreements: Agreements) -> Callable[[float], Menu]:
    """The configured mechanism's menu for those without terms of their own, as a function of the whole budget."""
    contracts, market = config.contracts, config.build_market()
    options = dict(contracts.options)
    if contracts.min_participation:
        options["min_participation"] = contracts.min_participation
    if ":" in contracts.mechanism:
        load_plugin("contracts.mechanism", contracts.mechanism, config.folder)
    return lambda budget: design(*agreements.rest(market, budget), contracts.mechanism, **options)


def configured_menu(config: Config) -> tuple[Menu, Menu]:
    """The menu by type, and all the items on offer."""
    file, budget = _configured_file(config), config.contracts.budget
    agreements = agreements_of(config, config.clients_asked, file)
    if file is None:
        menu = designer(config, agreements)(budget)
        return menu, menu
    return file.menu(*agreements.rest(config.build_market(), budget)), file.items


def make_offer(config: Config, menu: Menu, items: Menu, *, books: Books | None = None, progress: bool = False) -> Offer:
    """`menu` is for the clients that `config` gives no terms by name. `books` has the earlier periods, if any."""
    contracts, agreements = config.contracts, agreements_of(config, config.clients_asked)
    repriced, places = list[Menu](), dict[str, int]()
    if contracts.reprice:
        _check_repricing(menu)
        if books:
            (menu, *repriced), places = _repriced(menu, config.training.rounds, cost_brackets(books))
            items = menu
    if agreements.deals and not offers_choice(menu):
        raise InputError(
            f"The mechanism {menu.mechanism!r} hands out everyone's terms, so none can be agreed by name. "
            'Use "optimal".'
        )
    if config.privacy and config.privacy.max_epsilon and not offers_choice(menu):
        raise InputError(
            f"The mechanism {menu.mechanism!r} hands out everyone's terms, whatever privacy.max_epsilon. "
            'Use "optimal".'
        )
    agreed = [deal.participation for deal in agreements.deals.values()]
    on_offer = [] if agreements.cover_everyone else [one.participation for one in (items, *repriced)]
    levels, privacy = np.unique(np.concatenate([agreed, *on_offer])), Method.of(config).privacy
    calibration = privacy.calibrate(levels[levels > 0].tolist(), menus=1 + len(repriced), progress=progress)
    audits = [audit_offer(*pair, contracts.min_participation) for pair in [(menu, items), *((m, m) for m in repriced)]]
    of_menu = min(audits, key=lambda one: one.passed)
    return Offer(
        menu,
        items,
        agreements.audit(of_menu, menu.market, contracts.budget, contracts.min_participation),
        calibration,
        agreements,
        repriced,
        places,
        barred={member.client for member in books.members if member.awaits_ruling} if books else set(),
        pasts=privacy_pasts(books) if books else {},
        max_epsilon=config.privacy.max_epsilon if config.privacy else None,
        max_delta=config.privacy.delta_limit if config.privacy else 1,
    )


def _check_repricing(menu: Menu) -> None:
    if maker_of(menu) is None or not offers_choice(menu):
        raise InputError(
            "contracts.reprice designs later menus from what clients pick, so it needs a mechanism that offers them a "
            "choice, and no menu from a file or made by hand. Remove one of the two."
        )
    if len(menu.market.costs) > MAX_ITEMS:
        raise InputError(
            f"contracts.reprice makes a menu for each type, and takes up to {MAX_ITEMS}. "
            f"market.costs has {len(menu.market.costs):,}: group them with `entire estimate`."
        )


def _repriced(stated: Menu, rounds: int, brackets: Mapping[str, Bracket]) -> tuple[list[Menu], dict[str, int]]:
    """The menu for a newcomer and then the others, with each earlier client's place among them."""
    census, make = Census(stated.market, rounds, brackets.values()), maker_of(stated)
    assert make
    places = {bracket: place for place, bracket in enumerate(sorted(set(brackets.values())), 1)}
    menus = [make(census.market(without), stated.budget) for without in (None, *places)]
    return menus, {client: places[bracket] for client, bracket in brackets.items()}


def offer_of_menu(config: Config, menu: Menu, *, books: Books | None, progress: bool) -> Offer:
    """The offer of a menu that was designed for all the clients and the whole budget.

    A later period designs it again for its own money, if a mechanism made it.
    """
    config, make = changed(config, {"market.clients": menu.market.clients}), maker_of(menu)
    market, budget = agreements_of(config, menu.market.clients).rest(menu.market, config.contracts.budget)
    if make and books:
        menu = make(market, budget)
    elif config.contracts.terms is not None or books:
        if config.contracts.reprice and not books:
            _check_repricing(menu)
            config = changed(config, {"contracts.reprice": False})
        menu = Menu(menu.participation, menu.reward, market=market, budget=budget, mechanism=menu.mechanism)
    return make_offer(config, menu, menu, books=books, progress=progress)


def refuse_terms_over_budget(config: Config, offer: Offer) -> None:
    """A menu promises only what confirmation leaves, but terms by name must be kept."""
    promised, budget = offer.agreements.reward, config.contracts.budget
    if promised > budget * (1 + TOLERANCE):
        raise InputError(
            f"The terms agreed by name add up to {promised:,g}, and contracts.budget is {budget:,g}. "
            "Raise the budget, or agree on less."
        )
