"""What a configuration puts on offer: the menu, terms agreed by name, their audit, and each level's privacy."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from entire.config.loading import changed
from entire.config.schema import Config
from entire.contracts.agreed import Agreements, Deal
from entire.contracts.audit import Audit, audit_offer
from entire.contracts.choice import TOLERANCE
from entire.contracts.configured import agreements_of
from entire.contracts.estimation import MAX_ITEMS
from entire.contracts.mechanisms import maker_of
from entire.contracts.menu import Menu, offers_choice
from entire.contracts.repricing import Bracket, Census
from entire.core.errors import InputError, suggestion
from entire.ledger.books import Books
from entire.ledger.past_periods import cost_brackets
from entire.server.method import Method
from entire.server.privacy.accountant import Past
from entire.server.privacy.past_periods import privacy_pasts
from entire.server.privacy.policy import Calibration

_NOTHING = Menu([0], [0])


@dataclass(frozen=True, slots=True)
class Profile:
    """What is known of a client before it sees a menu: its id, its registered name, and any vouched size."""

    client: str
    name: str = ""
    examples: int | None = None


@dataclass(frozen=True, eq=False)
class Listing:
    """What one client may sign, with the ε and δ that it would then have. `refusal` says why there is nothing."""

    items: Menu
    epsilons: Sequence[float | None]
    agreed: bool = False
    refusal: str | None = None
    delta: float | None = None


_BARRED = Listing(_NOTHING, (), refusal="it is suspended, and waits for a ruling")


@dataclass(frozen=True)
class Offer:
    """What is put to the clients: the menu by type, every item that may be signed, and each level's privacy.

    A client with a deal in `agreements` is offered that alone. One in `places` is offered that one of the `repriced`
    menus, counted from 1. The `barred` wait for a ruling. `pasts` has the privacy that clients have spent, and
    nobody is offered an item that takes it over `max_epsilon` or `max_delta`.
    """

    menu: Menu
    items: Menu
    audit: Audit
    calibration: Calibration
    agreements: Agreements
    repriced: Sequence[Menu] = ()
    places: Mapping[str, int] = field(default_factory=dict)
    barred: Collection[str] = frozenset()
    pasts: Mapping[str, Past] = field(default_factory=dict)
    max_epsilon: float | None = None
    max_delta: float = 1
    profiles: Sequence[Profile] = ()
    _listings: dict[object, Listing] = field(default_factory=dict, init=False, repr=False)

    def addressed_to(self, profiles: Sequence[Profile]) -> "Offer":
        """A client whose name is misspelt in the terms would be offered the menu, at other prices than were agreed."""
        deals = self.agreements.deals
        others = [one.name or one.client for one in profiles if deals.keys().isdisjoint({one.client, one.name})]
        addressed = replace(self, profiles=profiles)
        if addressed.absent and len(others) > max(0, self.agreements.clients - len(deals)):
            advice = suggestion(addressed.absent[0], others[:20])
            raise InputError(f"There are terms for {addressed.absent[0]!r}, but there is no such client. {advice}")
        return addressed

    @property
    def absent(self) -> list[str]:
        """Those who have terms by name, and are not there."""
        return sorted(self.agreements.deals.keys() - {name for one in self.profiles for name in (one.client, one.name)})

    def listing_for(self, client: str, *names: str) -> Listing:
        """For the client with this id or one of these names. Clients who are shown the same get the same object."""
        if client in self.barred:
            return _BARRED
        deal = next(filter(None, map(self.agreements.deals.get, (client, *names))), None)
        key = deal or self.places.get(client, 0), self.pasts.get(client, ())
        if key not in self._listings:
            self._listings[key] = self._listing(*key)
        return self._listings[key]

    def _listing(self, source: Deal | int, past: Past) -> Listing:
        if (delta := self.calibration.delta(past)) and delta > self.max_delta:
            return Listing(
                _NOTHING, (), refusal=f"another period would take its δ to {delta:g}, over privacy.max_delta"
            )
        if isinstance(source, Deal):
            items = source.menu
        else:
            items = _NOTHING if self.agreements.cover_everyone else [self.items, *self.repriced][source]
        levels = items.participation.tolist() if self.calibration.guarantee else ()
        epsilons, refusal = [self.calibration.epsilon(level, past) for level in levels], None
        allowed = [(epsilon or 0) <= (self.max_epsilon or math.inf) for epsilon in epsilons]
        if not all(allowed):
            items = Menu(items.participation * allowed, items.reward * allowed)
            refusal = None if items.participation.any() else "every item would take its ε over privacy.max_epsilon"
        return Listing(items, epsilons, isinstance(source, Deal), refusal, delta)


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
    make = maker_of(menu)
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
