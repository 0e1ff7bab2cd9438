"""What earlier periods say about each client: its cost, and the privacy that it has spent."""

from collections.abc import Iterator
from pathlib import Path

from entire.accounts.books import Books, Period
from entire.aggregation.accountant import Past
from entire.aggregation.privacy import privacy_policy
from entire.contracts.menu import offers_choice
from entire.contracts.repricing import Bracket, bracket_of
from entire.settings.loading import validated
from entire.settings.resolved import ResolvedConfig
from entire.settings.schema import ScreeningSection


def settings_of(period: Period, folder: Path = Path()) -> ResolvedConfig:
    return validated(ResolvedConfig, period.opened.settings, folder, {})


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
    picks = list(zip(signed.shown or [0] * len(signed.picks), signed.picks, strict=True))
    brackets = {}
    for place, pick in set(picks):
        market = menus[place].menu.market
        level = signed.terms[pick].participation / signed.scale ** (1 / market.cost_exponent)
        brackets[place, pick] = bracket_of(level, menus[place].items, market, period.opened.rounds)
    for client, choice in zip(signed.clients, picks, strict=True):
        name = signed.payees[client].name if client in signed.payees else client
        if (bracket := brackets[choice]) and client not in deals and name not in deals:
            yield client, bracket


def privacy_pasts(books: Books) -> dict[str, Past]:
    """A period counts with all the rounds that it was signed for, also if it ended early."""
    pasts: dict[str, Past] = {}
    for period in books.periods:
        if (signed := period.signed) and period.opened.noise:
            privacy = privacy_policy(settings_of(period), period.opened.noise)
            added = [privacy.exposure(terms.participation, len(signed.clients)) for terms in signed.terms]
            for client, pick in zip(signed.clients, signed.picks, strict=True):
                pasts[client] = pasts.get(client, ()) + added[pick]
    return pasts
