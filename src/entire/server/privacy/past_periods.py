"""What earlier private periods mean for the next: the privacy that each client has spent, and the money left."""

import math
from collections import Counter

from entire.contracts.money import to_units
from entire.ledger.books import Books
from entire.ledger.past_periods import settings_of
from entire.server.privacy.accountant import Past
from entire.server.privacy.policy import privacy_policy

_SHARE_OF_THE_RISK = 0.01


def foreseeable_leftover(books: Books) -> int:
    """The menu's budget, less Bernstein's bound on what independent invitations cost in the rounds that were run.

    The true leftover is smaller only with a hundredth of the chance of overrun that δ already allows for.
    """
    period = books.period
    settings, signed, rounds = settings_of(period), period.signed, len(period.rounds)
    assert signed
    exponent = -math.log(_SHARE_OF_THE_RISK * (privacy_policy(settings).overrun_risk or 1))
    mean = variance = most = dearest = 0.0
    for pick, clients in Counter(signed.picks).items():
        level, price = signed.terms[pick].participation, float(signed.terms[pick].price)
        mean += clients * rounds * level * price
        variance += clients * rounds * level * (1 - level) * price**2
        most, dearest = most + clients * rounds * price, max(dearest, price)
    bound = min(most, mean + math.sqrt(2 * variance * exponent) + 2 * dearest * exponent / 3)
    designed = to_units(settings.contracts.budget, books.opened.decimals)
    return min(books.left, max(0, designed - math.ceil(bound)))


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
