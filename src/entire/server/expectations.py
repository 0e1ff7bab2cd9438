"""What confirmation is likely to make of an offer, before anyone has signed."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from entire.config.schema import Config
from entire.contracts.confirmation import NO_ITEMS, Scales, SignedItems
from entire.contracts.planning import likely_sign_ups
from entire.core.arrays import Array
from entire.server.offer import Listing, Offer
from entire.server.signup import Registrar

_TAIL = 0.05
_FELT = 0.05  # A pick with a smaller share of the budget hardly moves confirmation, and sizes bring very many.


@dataclass(frozen=True)
class Prospect:
    """One item as a client sees it. At least nine runs in ten give it between `fewest` and `most` rounds."""

    level: float
    price: float
    lowest_level: float
    lowest_price: float
    fewest: int
    most: int
    highest_price: float


def agreed_items(offer: Offer) -> SignedItems:
    deals = [deal for deal in offer.agreements.deals.values() if deal.participation]
    return SignedItems.of([deal.participation for deal in deals], [deal.reward for deal in deals])


def likely_scales(config: Config, offer: Offer, own: tuple[float, float] | None = None) -> list[Scales]:
    """After a low, a median and a high sign-up. With `own`, one of the clients signs that level and reward."""
    registrar, agreed = Registrar(config, offer.menu), agreed_items(offer)
    if offer.agreements.cover_everyone:
        return [registrar.scales(NO_ITEMS, agreed) if len(agreed.counts) else Scales()] * 3
    drawn = likely_sign_ups(offer.menus, np.random.default_rng(config.seed), own)
    return [registrar.scales(one, agreed) if len(one.counts) + len(agreed.counts) else Scales() for one in drawn]


def prospects(offer: Offer, listings: Iterable[Listing]) -> dict[Listing, list[Prospect]]:
    """For each distinct item of each listing, by falling level."""
    config, found = offer.config, dict[Listing, list[Prospect]]()
    likely = functools.cache(functools.partial(likely_scales, config, offer))
    for listing in set(listings):
        items, exponent = listing.items, 1 if listing.agreed else offer.menu.market.cost_exponent
        distinct = np.unique(np.column_stack([items.participation, items.reward])[items.participation > 0], axis=0)
        found[listing] = []
        for level, reward in distinct[::-1].tolist():
            is_felt = not listing.agreed and (not offer.by_size or reward > _FELT * offer.menu.budget)
            scales = [
                one.agreed if listing.agreed else one.menu for one in likely((level, reward) if is_felt else None)
            ]
            found[listing].append(_prospect(level, reward, np.array(scales), exponent, config.training.rounds))
    return found


def _prospect(level: float, reward: float, scales: Array, exponent: float, rounds: int) -> Prospect:
    from scipy.stats import binom

    levels = level * scales ** (1 / exponent)
    prices = reward * scales / (levels * rounds)
    return Prospect(
        level=level,
        price=reward / (level * rounds),
        lowest_level=float(levels.min()),
        lowest_price=float(prices.min()),
        fewest=int(binom.ppf(_TAIL, rounds, levels.min())),
        most=int(binom.ppf(1 - _TAIL, rounds, levels.max())),
        highest_price=float(prices.max()),
    )
