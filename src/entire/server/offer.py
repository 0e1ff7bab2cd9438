"""What a configuration puts on offer: the menu, terms agreed by name, their audit, and each level's privacy."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from entire.config.loading import changed
from entire.config.schema import Config
from entire.contracts import size_menus
from entire.contracts.agreed import Agreements, Deal
from entire.contracts.audit import Audit, audit_offer, audit_sizes
from entire.contracts.choice import TOLERANCE
from entire.contracts.configured import agreements_of
from entire.contracts.estimation import MAX_ITEMS
from entire.contracts.mechanisms import floor_of, maker_of
from entire.contracts.menu import Menu, offers_choice
from entire.contracts.repricing import Bracket, Census
from entire.contracts.size_menus import Menus, SizeMenus, design_by_size, least_rewards
from entire.contracts.sizes import Sizes
from entire.core.errors import InputError, suggestion
from entire.ledger.books import Books
from entire.ledger.past_periods import cost_brackets
from entire.server.method import Method
from entire.server.privacy.accountant import Past
from entire.server.privacy.past_periods import privacy_pasts
from entire.server.privacy.policy import Calibration

_NOTHING = Menu([0], [0])
PRIVATE_SIZES = "Under [privacy] sizes play no part: every client has the same menu, and the same weight in the model."


@dataclass(frozen=True, slots=True)
class Profile:
    """What is known of a client before it sees a menu: its id, its registered name, and any vouched size."""

    client: str
    name: str = ""
    examples: int | None = None


@dataclass(frozen=True, eq=False)
class Listing:
    """What one client may sign, with the ε and δ that it would then have. `refusal` says why there is nothing.

    If each size has a menu, this one is for so many `examples`. If one may get it, `least` has each item's reward at
    the lowest price that other clients' sizes can bring it to.
    """

    items: Menu
    epsilons: Sequence[float | None]
    agreed: bool = False
    refusal: str | None = None
    delta: float | None = None
    examples: int | None = None
    least: Sequence[float] | None = None


_BARRED = Listing(_NOTHING, (), refusal="it is suspended, and waits for a ruling")


@dataclass(frozen=True)
class Offer:
    """What is put to the clients: the menu by type, every item that may be signed, and each level's privacy.

    A client with a deal in `agreements` is offered that alone. One in `places` is offered that one of the `repriced`
    menus, counted from 1. The `barred` wait for a ruling. `pasts` has the privacy that clients have spent, and
    nobody is offered an item that takes it over the limits of `[privacy]`.

    Once it knows clients' `sizes`, and if they differ, each of those menus gives way to one for each size.
    """

    config: Config
    menu: Menu
    items: Menu
    calibration: Calibration
    agreements: Agreements
    repriced: Sequence[Menu] = ()
    places: Mapping[str, int] = field(default_factory=dict)
    barred: Collection[str] = frozenset()
    pasts: Mapping[str, Past] = field(default_factory=dict)
    profiles: Sequence[Profile] = ()
    sizes: Sizes = field(default_factory=Sizes)
    _listings: dict[object, Listing] = field(default_factory=dict, init=False, repr=False)

    def addressed_to(self, profiles: Sequence[Profile]) -> "Offer":
        """A client whose name is misspelt in the terms would be offered the menu, at other prices than were agreed."""
        deals = self.agreements.deals
        others = [one.name or one.client for one in profiles if deals.keys().isdisjoint({one.client, one.name})]
        addressed = self.for_sizes(profiles)
        if addressed.absent and len(others) > max(0, self.agreements.clients - len(deals)):
            advice = suggestion(addressed.absent[0], others[:20])
            raise InputError(f"There are terms for {addressed.absent[0]!r}, but there is no such client. {advice}")
        return addressed

    def for_sizes(self, profiles: Sequence[Profile]) -> "Offer":
        """Those of the market's clients that are not among them count as typical."""
        deals = self.agreements.deals.keys()
        vouched = {
            one.client: one.examples for one in profiles if one.examples and deals.isdisjoint({one.client, one.name})
        }
        return replace(self, profiles=profiles, sizes=Sizes.of(vouched))

    @property
    def heeds_sizes(self) -> bool:
        """Whether sizes would have menus of their own, if they differ."""
        return self.config.contracts.by_size and self._obstacle is None

    @cached_property
    def _obstacle(self) -> str | None:
        if self.config.privacy:
            return PRIVATE_SIZES
        if self.menu.mechanism != "optimal" or maker_of(self.menu) is None or self.items is not self.menu:
            return 'Every size has the same menu. Only "optimal" makes one for each size, and no menu file does.'
        if len(self.menu.reward) * len(set(self.sizes.counted.values())) > size_menus.MAX_ITEMS:
            return "Every size has the same menu, since market.costs has too many types. Use `entire estimate`."
        return None

    @property
    def size_notes(self) -> list[str]:
        """Why sizes have no menus of their own, if the settings ask for them and it makes a difference."""
        matters = self.config.contracts.by_size and (self.config.privacy or self.sizes.differ)
        return [self._obstacle] if matters and self._obstacle else []

    @cached_property
    def by_size(self) -> list[SizeMenus]:
        """For `menu` and each of the `repriced`, unless one menu serves every size."""
        menus = (self.menu, *self.repriced) if self.heeds_sizes and self.sizes.differ else ()
        return [design_by_size(menu, self.sizes, floor_of(menu)) for menu in menus]

    @property
    def menus(self) -> Menus:
        """Those for clients that have no terms by name, and no earlier pick that counts."""
        return self.by_size[0] if self.by_size else self.menu

    def size_place(self, client: str) -> int:
        return self.by_size[0].place(self.sizes.size_of(client)) if self.by_size else 0

    @cached_property
    def audit(self) -> Audit:
        floor, pairs = (
            self.config.contracts.min_participation,
            [(self.menu, self.items), *((m, m) for m in self.repriced)],
        )
        audits = [audit_sizes(menus, floor) for menus in self.by_size] or [audit_offer(*pair, floor) for pair in pairs]
        worst = min(audits, key=lambda one: one.passed)
        return self.agreements.audit(worst, self.menu.market, self.config.contracts.budget, floor)

    @property
    def absent(self) -> list[str]:
        """Those who have terms by name, and are not there."""
        return sorted(self.agreements.deals.keys() - {name for one in self.profiles for name in (one.client, one.name)})

    def listing_for(self, client: str, *names: str) -> Listing:
        """For the client with this id or one of these names. Clients who are shown the same get the same object."""
        if client in self.barred:
            return _BARRED
        deal = next(filter(None, map(self.agreements.deals.get, (client, *names))), None)
        key = deal or (self.places.get(client, 0), self.size_place(client)), self.pasts.get(client, ())
        if key not in self._listings:
            self._listings[key] = self._listing(*key)
        return self._listings[key]

    def _listing(self, source: Deal | tuple[int, int], past: Past) -> Listing:
        privacy = self.config.privacy
        if (delta := self.calibration.delta(past)) and privacy and delta > privacy.delta_limit:
            return Listing(
                _NOTHING, (), refusal=f"another period would take its δ to {delta:g}, over privacy.max_delta"
            )
        if isinstance(source, Deal):
            items = source.menu
        elif self.agreements.cover_everyone:
            items = _NOTHING
        elif self.heeds_sizes:
            return self._sized_listing(*source)
        else:
            items = [self.items, *self.repriced][source[0]]
        levels = items.participation.tolist() if self.calibration.guarantee else ()
        epsilons, refusal = [self.calibration.epsilon(level, past) for level in levels], None
        allowed = [(epsilon or 0) <= ((privacy and privacy.max_epsilon) or math.inf) for epsilon in epsilons]
        if not all(allowed):
            items = Menu(items.participation * allowed, items.reward * allowed)
            refusal = None if items.participation.any() else "every item would take its ε over privacy.max_epsilon"
        return Listing(items, epsilons, isinstance(source, Deal), refusal, delta)

    def _sized_listing(self, place: int, size: int) -> Listing:
        items = self.by_size[place].menus[size] if self.by_size else [self.menu, *self.repriced][place]
        examples = round(self.by_size[place].examples[size]) if self.by_size else None
        return Listing(items, (), examples=examples, least=least_rewards(items).tolist())


def make_offer(config: Config, menu: Menu, items: Menu, *, books: Books | None = None, progress: bool = False) -> Offer:
    """`menu` is for the clients that `config` gives no terms by name. `books` has the earlier periods, if any."""
    contracts, agreements = config.contracts, agreements_of(config, config.clients_asked)
    repriced, places = list[Menu](), dict[str, int]()
    if contracts.reprice:
        _check_repricing(menu)
        if books:
            (menu, *repriced), places = repriced_menus(menu, config.training.rounds, cost_brackets(books))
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
    return Offer(
        config,
        menu,
        items,
        calibration,
        agreements,
        repriced,
        places,
        barred={member.client for member in books.members if member.awaits_ruling} if books else set(),
        pasts=privacy_pasts(books) if books else {},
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


def repriced_menus(stated: Menu, rounds: int, brackets: Mapping[str, Bracket]) -> tuple[list[Menu], dict[str, int]]:
    """The menu for a newcomer and then the others, with each earlier client's place among them."""
    _check_repricing(stated)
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
