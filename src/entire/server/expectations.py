"""What confirmation is likely to make of an offer, before anyone has signed."""

from dataclasses import dataclass

import numpy as np

from entire.config.schema import Config
from entire.contracts.confirmation import NO_ITEMS, Scales, SignedItems
from entire.contracts.menu import Menu
from entire.contracts.planning import likely_sign_ups
from entire.core.arrays import Array
from entire.server.offer import Offer
from entire.server.signup import Registrar

_TAIL = 0.05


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
    drawn = likely_sign_ups(offer.menu, np.random.default_rng(config.seed), own)
    return [registrar.scales(one, agreed) if len(one.counts) + len(agreed.counts) else Scales() for one in drawn]


def prospects(config: Config, offer: Offer, items: Menu, *, agreed: bool = False) -> list[Prospect]:
    """For each distinct item of a menu, or of the deal that was `agreed` with one client, by falling level."""
    exponent, found = offer.menu.market.cost_exponent, []
    distinct = np.unique(np.column_stack([items.participation, items.reward])[items.participation > 0], axis=0)
    for level, reward in distinct[::-1].tolist():
        likely = likely_scales(config, offer, None if agreed else (level, reward))
        scales = np.array([one.agreed if agreed else one.menu for one in likely])
        found.append(_prospect(level, reward, scales, 1 if agreed else exponent, config.training.rounds))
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
