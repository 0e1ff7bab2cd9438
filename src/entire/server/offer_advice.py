"""Warnings about an offer, above all of a budget spread over too many rounds, with a number that fits."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from entire.config.loading import changed
from entire.config.schema import Config
from entire.contracts.agreed import Agreements, Deal
from entire.contracts.market import altered
from entire.contracts.mechanisms import optimal, pooled
from entire.contracts.menu import Menu
from entire.contracts.planning import coarse, outlook
from entire.contracts.sizes import Sizes
from entire.server.expectations import likely_scales
from entire.server.offer import Offer

_LEAST_SCALE = 0.9
_LARGE_COHORT, _FEWEST_ROUNDS, _FEW_TURNS = 14, 3, 1.5  # Chosen on a validation split.
_RUNG = 0.8  # Each number of rounds that is tried is this share of the one before.


@dataclass(frozen=True)
class OfferCoverage:
    """The clients that a round can expect, and the share of the signed rewards that confirmation leaves."""

    cohort: float
    scale: float

    @property
    def faults(self) -> list[str]:
        faults = []
        if self.cohort < 1 - 1e-9:
            faults.append(f"the budget buys {math.floor(self.cohort * 1000) / 1000:g} clients a round")
        if self.scale < _LEAST_SCALE:
            faults.append(f"confirmation takes {1 - self.scale:.0%} off the signed rewards")
        return faults


def offer_warnings(config: Config, offer: Offer, signed: OfferCoverage | None = None) -> list[str]:
    crowd = [] if signed else _too_many_sizes(offer)
    return [*offer.agreements.warnings(offer.menu.market), *crowd, *_thin_budget(config, offer, signed)]


def _too_many_sizes(offer: Offer) -> list[str]:
    sized, clients = len(offer.sizes.counted), offer.menu.market.clients
    if not offer.by_size or sized <= clients:
        return []
    return [
        f"{sized:,} clients have a size, but the money is divided among {clients:,}. So these menus promise "
        f"{sized / clients - 1:.0%} more than the budget, and confirmation takes that back. Set market.clients."
    ]


def _thin_budget(config: Config, offer: Offer, signed: OfferCoverage | None) -> list[str]:
    """`signed` is what a sign-up gave. Without one, the median sign-up stands in."""
    faults = (signed or _expected(config, offer, np.median)).faults
    if not faults:
        return []
    rounds, problem = config.training.rounds, " and ".join(faults)
    fitting = advised_rounds(config, offer)
    if fitting == rounds:
        if offer.by_size and signed and signed.cohort >= 1:  # A large client was cheap, which is no fault.
            return []
        advice = "That is because other clients signed than [market] describes. Correct it."
    elif fitting is None:
        advice = "Not even 1 round fits: raise contracts.budget."
    elif config.market.costs_per == "round" and not (config.contracts.menu or offer.agreements.deals):
        advice = f"Set training.rounds = {fitting}, which fits, or raise contracts.budget."
    else:
        advice = f"At the same costs and prices a round, training.rounds = {fitting} fits. Or raise contracts.budget."
    return [f"With training.rounds at {rounds:,}, {problem}. {advice}"]


def advised_rounds(config: Config, offer: Offer) -> int | None:
    """At the same cost for a round: the most that fit, up to those configured. None if not even one does.

    If most clients come at most once, stored updates cannot steady the step, and only a large cohort can.
    """
    rounds, menu = config.training.rounds, coarse(offer.menu)
    if config.training.recipe == "tuned" and config.privacy is None and not offer.agreements.deals:
        updates, clients = rounds * outlook(menu, menu.budget).expected_cohort, menu.market.clients
        if _LARGE_COHORT * _FEWEST_ROUNDS <= updates < _FEW_TURNS * clients:
            rounds = min(rounds, round(updates / _LARGE_COHORT))
    return next((fewer for fewer in _ladder(rounds) if _fits(config, offer, fewer)), None)


def _ladder(rounds: int) -> Iterable[int]:
    while rounds:
        yield rounds
        rounds = int(rounds * _RUNG)


def _fits(config: Config, offer: Offer, rounds: int) -> bool:
    """Even after an unlucky sign-up."""
    shorter = offer if rounds == config.training.rounds else _shortened(offer, rounds / config.training.rounds)
    return not _expected(changed(config, {"training.rounds": rounds}), shorter, min).faults


def _shortened(offer: Offer, share: float) -> Offer:
    """The same money over a share of the rounds. A deal keeps its price and, as far as it can, its rounds."""
    deals = {
        name: Deal(min(1, deal.participation / share), deal.reward * min(1, share / (deal.participation or 1)))
        for name, deal in offer.agreements.deals.items()
    }
    old, budget = coarse(offer.menu), offer.menu.budget
    market = altered(old.market, costs=old.market.costs * share)
    made = (pooled if old.mechanism == "pooled" else optimal)(market, budget)
    menu = Menu(made.participation, made.reward, market=market, budget=budget)
    return replace(offer, menu=menu, items=menu, agreements=Agreements(deals, offer.agreements.clients))


def _expected(config: Config, offer: Offer, of_sign_ups: Callable[[list[float]], float]) -> OfferCoverage:
    """On one menu for all, since no number of rounds helps against the luck of a large client's type."""
    likely = likely_scales(config, replace(offer, menu=coarse(offer.menu), sizes=Sizes()))
    agreements = offer.agreements
    menu, agreed = of_sign_ups([one.menu for one in likely]), of_sign_ups([one.agreed for one in likely])
    cohort = agreed * sum(deal.participation for deal in agreements.deals.values())
    if not agreements.cover_everyone:
        level_scale = menu ** (1 / offer.menu.market.cost_exponent)
        cohort += level_scale * outlook(offer.menu, offer.menu.budget).expected_cohort
    return OfferCoverage(cohort, min(menu, agreed))
