"""The plan for a configuration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from entire.config.loading import changed
from entire.config.schema import Config
from entire.contracts import planning
from entire.contracts.agreed import Agreements
from entire.contracts.configured import agreements_of, configured_menu, designer
from entire.contracts.mechanisms import design
from entire.contracts.menu import offers_choice
from entire.contracts.size_menus import Menus
from entire.core.arrays import SMALLEST, positive_number, positive_numbers
from entire.core.errors import InputError
from entire.ledger.books import Books
from entire.ledger.past_periods import cost_brackets
from entire.server.offer import Offer, Profile, repriced_menus
from entire.server.offer_advice import advised_rounds, offer_warnings
from entire.server.privacy.policy import Calibration
from entire.server.signup import Registrar

_MULTIPLES = (0.1, 0.25, 0.5, 1, 2, 4, 10)
_COST_RISES = (0.1, 0.25)
_AVAILABILITIES = (0.9, 0.75, 0.5)


class Designs:
    """An offer's menus at other budgets, from the `lowest` that the floor allows to the `highest` that can be spent."""

    def __init__(self, offer: Offer) -> None:
        market, contracts = offer.menu.market, offer.config.contracts
        self.offer, self.highest = offer, market.full_budget
        self.lowest = max(SMALLEST, self.highest * contracts.min_participation**market.cost_exponent)
        self._common = designer(offer.config, Agreements(), market)

    def at(self, budget: float) -> Menus:
        made = self._common(budget)
        return replace(self.offer, menu=made, items=made, repriced=()).menus if self.offer.by_size else made

    def pooled(self, budgets: Sequence[float]) -> list[float]:
        """The variance factors that one contract for all would give."""
        return [design(self.offer.menu.market, budget, "pooled").variance_factor for budget in budgets]

    def reach(self, budget: float) -> float:
        """The level which, if everyone had it, would give the same noise. If some stay out, it is the mean level."""
        bought, market = planning.outlook(self.at(budget), budget), self.offer.menu.market
        if bought.variance_factor is None:
            return bought.expected_cohort / market.clients
        return float(market.shares @ market.importance / bought.variance_factor)


def planned_offer(config: Config, profiles: Sequence[Profile] = (), books: Books | None = None) -> Offer:
    """`profiles` have the sizes that are known, and `books` the earlier periods."""
    agreements = agreements_of(config, config.market.clients)
    if agreements.cover_everyone:
        raise InputError(
            "Every client has terms agreed by name, so there is no menu to plan. `entire design` shows them."
        )
    menu, items = configured_menu(config)
    if books and config.contracts.reprice:
        menu = items = repriced_menus(menu, config.training.rounds, cost_brackets(books))[0][0]
    return Offer(config, menu, items, Calibration(), agreements).for_sizes(profiles)  # Noise has no price.


def make_plan(
    config: Config, offer: Offer, budgets: Sequence[float] | None, wanted_variance: float | None, *, least: float = 0
) -> planning.Plan:
    """Terms agreed by name are fixed, so it plans the menu for the other clients and the rest of the money.

    Without `budgets`, it shows some around the offer's, and none under `least`.
    """
    menu, rounds, designs = offer.menu, advised_rounds(config, offer), Designs(offer)
    budget, lowest, highest = menu.budget, designs.lowest, designs.highest
    registrar = Registrar(changed(config, {"market.clients": menu.market.clients, "contracts.budget": budget}), menu)
    if budgets is None:
        around = [budget * multiple for multiple in _MULTIPLES]
        budgets = [*(each for each in around if max(lowest, least) <= each < highest), max(highest, least)]
    budgets = sorted({budget, *positive_numbers("--budgets", budgets).tolist()})
    enough = None
    if wanted_variance is not None:
        wanted = positive_number("--variance-factor", wanted_variance)
        enough = planning.least_budget(designs.at, wanted, lowest=lowest, highest=highest)

    sign_ups = planning.sign_ups(
        offer.menus, lambda signed: registrar.scales(signed).menu, np.random.default_rng(config.seed)
    )
    given = config.population.availability
    configured = float(np.mean(list(given.values()) if isinstance(given, dict) else given))
    availabilities = sorted({*_AVAILABILITIES, configured} - {1.0}, reverse=True)
    return planning.Plan(
        budget=budget,
        budgets=[planning.outlook(offer.menus if each == budget else designs.at(each), each) for each in budgets],
        sign_ups=sign_ups,
        cost_rises=[planning.cost_rise(offer.menus, rise) for rise in _COST_RISES if offers_choice(menu)],
        dropouts=planning.shortfalls(sign_ups.spend[1] * sign_ups.scale[1], availabilities),
        wanted_variance_factor=wanted_variance,
        least_budget=enough,
        recommended_rounds=rounds,
    )


def plan_warnings(config: Config, offer: Offer) -> list[str]:
    aside = f"This plan leaves out the {offer.agreements.reward:,g} that terms agreed by name take, and their clients."
    return [*([aside] if offer.agreements.deals else []), *offer_warnings(config, offer)]
