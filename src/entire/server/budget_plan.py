"""The plan for a configuration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from entire.config.loading import changed
from entire.config.schema import Config
from entire.contracts import planning
from entire.contracts.agreed import Agreements
from entire.contracts.configured import agreements_of, configured_menu, designer
from entire.contracts.menu import offers_choice
from entire.contracts.size_menus import Menus
from entire.core.arrays import SMALLEST, positive_number, positive_numbers
from entire.core.errors import InputError
from entire.server.offer import Offer, Profile
from entire.server.offer_advice import advised_rounds, offer_warnings
from entire.server.privacy.policy import Calibration
from entire.server.signup import Registrar

_MULTIPLES = (0.1, 0.25, 0.5, 1, 2, 4, 10)
_COST_RISES = (0.1, 0.25)
_AVAILABILITIES = (0.9, 0.75, 0.5)


def planned_offer(config: Config, profiles: Sequence[Profile] = ()) -> Offer:
    """`profiles` have the sizes that are known."""
    agreements = agreements_of(config, config.market.clients)
    if agreements.cover_everyone:
        raise InputError(
            "Every client has terms agreed by name, so there is no menu to plan. `entire design` shows them."
        )
    menu, items = configured_menu(config)
    return Offer(config, menu, items, Calibration(), agreements).for_sizes(profiles)  # Noise has no price.


def make_plan(
    config: Config, offer: Offer, budgets: Sequence[float] | None, wanted_variance: float | None
) -> planning.Plan:
    """Terms agreed by name are fixed, so it plans the menu for the other clients and the rest of the money."""
    menu, rounds = offer.menu, advised_rounds(config, offer)
    market, budget = menu.market, menu.budget
    config = changed(config, {"market.clients": market.clients, "contracts.budget": budget})
    common, registrar = designer(config, Agreements()), Registrar(config, menu)

    def design(budget: float) -> Menus:
        made = common(budget)
        return replace(offer, menu=made, items=made, repriced=()).menus if offer.by_size else made

    lowest = max(SMALLEST, market.full_budget * config.contracts.min_participation**market.cost_exponent)
    if budgets is None:
        around = [budget * multiple for multiple in _MULTIPLES]
        budgets = [*(each for each in around if lowest <= each < market.full_budget), market.full_budget]
    budgets = sorted({budget, *positive_numbers("--budgets", budgets).tolist()})
    least = None
    if wanted_variance is not None:
        wanted = positive_number("--variance-factor", wanted_variance)
        least = planning.least_budget(design, wanted, lowest=lowest, highest=market.full_budget)

    sign_ups = planning.sign_ups(
        offer.menus, lambda signed: registrar.scales(signed).menu, np.random.default_rng(config.seed)
    )
    given = config.population.availability
    configured = float(np.mean(list(given.values()) if isinstance(given, dict) else given))
    availabilities = sorted({*_AVAILABILITIES, configured} - {1.0}, reverse=True)
    return planning.Plan(
        budget=budget,
        budgets=[planning.outlook(offer.menus if each == budget else design(each), each) for each in budgets],
        sign_ups=sign_ups,
        cost_rises=[planning.cost_rise(offer.menus, rise) for rise in _COST_RISES if offers_choice(menu)],
        dropouts=planning.shortfalls(sign_ups.spend[1] * sign_ups.scale[1], availabilities),
        wanted_variance_factor=wanted_variance,
        least_budget=least,
        recommended_rounds=rounds,
    )


def plan_warnings(config: Config, offer: Offer) -> list[str]:
    aside = f"This plan leaves out the {offer.agreements.reward:,g} that terms agreed by name take, and their clients."
    return [*([aside] if offer.agreements.deals else []), *offer_warnings(config, offer)]
