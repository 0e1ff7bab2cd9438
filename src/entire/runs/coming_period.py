"""A run's next period, as far as it can be planned from the folder alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from entire.config.loading import build_config, changed
from entire.config.schema import Config
from entire.contracts.mechanisms import MECHANISMS
from entire.contracts.money import amount
from entire.ledger import migrations
from entire.ledger.books import Books
from entire.ledger.roster import Roster
from entire.runs.extending import check_next_period, next_period, period_settings
from entire.runs.known_clients import known_clients
from entire.server.budget_plan import planned_offer
from entire.server.offer import Offer, Profile

_OWN_MENU = 'The run\'s menu was your own, and this plan is for the one that "optimal" designs.'


@dataclass(frozen=True)
class ComingPeriod:
    """Its offer, whose budget includes the money that is `carried` over."""

    offer: Offer
    carried: float
    warnings: list[str]


def coming_period(books: Books, folder: Path, changes: Mapping[str, Any]) -> ComingPeriod:
    """With the last period's settings and as much new money, unless `changes` say otherwise."""
    decimals, signed = books.opened.decimals, books.period.signed
    assert signed
    usual = next(period.opened.added for period in reversed(books.periods) if period.opened.added)
    changes, warnings = {"period.top_up": float(amount(usual, decimals))} | dict(changes), list[str]()
    if books.is_configured:
        settings = next_period(books, folder, None, changes)
    else:
        check_next_period(books, books.period.number + 1, folder)
        config, warnings = _last_settings(books)
        settings = period_settings(books, changed(config, changes), folder)
    known = known_clients(settings.config, Roster(folder) if books.is_real else None)
    profiles = known.profiles
    if not (profiles or books.is_real or {"market.clients", "population.absent"} & changes.keys()):
        sizes = dict(zip(signed.clients, signed.examples, strict=True)) | signed.declined
        profiles = [Profile(client, examples=examples) for client, examples in sizes.items()]
    offer = planned_offer(known.config, profiles, books)
    carried = max(0.0, round(known.config.contracts.budget - float(amount(settings.added, decimals)), decimals))
    return ComingPeriod(offer, carried, [*warnings, *settings.warnings, *known.warnings])


def _last_settings(books: Books) -> tuple[Config, list[str]]:
    """Of a run whose caller gives them anew for each period. A menu that came as an object brought its own market."""
    config = build_config(migrations.requested_settings(books), Path(books.opened.project.absolute))
    if not books.has_given_menu:
        return config, []
    offered = books.period.opened.menus[0]
    market = {f"market.{key}": value for key, value in offered.market.items() if key != "clients"}
    is_known = offered.mechanism in MECHANISMS
    contracts = {"contracts.mechanism": offered.mechanism if is_known else "optimal"}
    return changed(config, market | contracts | {"market.costs_per": "run"}), [] if is_known else [_OWN_MENU]
