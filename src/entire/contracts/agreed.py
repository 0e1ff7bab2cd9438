"""Terms agreed with clients by name. They come out of the budget first, and the menu serves the others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from entire.contracts.audit import Audit, Violation
from entire.contracts.choice import TOLERANCE
from entire.contracts.market import Market, altered
from entire.contracts.menu import Menu
from entire.contracts.planning import Outlook, outlook
from entire.contracts.size_menus import Menus
from entire.core.errors import InputError


@dataclass(frozen=True)
class Deal:
    """One client's level and its reward for the run. `cost` is what it says that taking part in every round costs."""

    participation: float
    reward: float
    cost: float | None = None

    @property
    def menu(self) -> Menu:
        """All that the client is offered."""
        return Menu([self.participation], [self.reward])


@dataclass(frozen=True)
class Agreements:
    """The deals by client, in a market of `clients`."""

    deals: Mapping[str, Deal] = field(default_factory=dict)
    clients: int = 1

    @property
    def reward(self) -> float:
        return sum(deal.reward for deal in self.deals.values())

    @property
    def cover_everyone(self) -> bool:
        return len(self.deals) >= self.clients

    def rest(self, market: Market, budget: float) -> tuple[Market, float]:
        """The market and the budget that the menu is for."""
        if not self.deals or self.cover_everyone:
            return market, budget
        others = self.clients - len(self.deals)
        if self.reward >= budget * (1 - TOLERANCE):
            raise InputError(
                f"The terms agreed by name take {self.reward:,g} of a budget of {budget:,g}, which leaves nothing for "
                f"the other {others:,} of market.clients. Raise contracts.budget, or agree on less."
            )
        return altered(market, clients=others), budget - self.reward

    def totals(self, menu: Menus) -> Outlook:
        """What the deals and the menu for the others buy together. Rent and saving are the menu's alone."""
        of_menu, levels = outlook(menu, menu.budget), [deal.participation for deal in self.deals.values()]
        if not levels:
            return of_menu
        others = 0 if self.cover_everyone else menu.market.clients
        agreed = sum(1 / level if level else math.inf for level in levels)
        variance = (agreed + (others * menu.variance_factor if others else 0)) / (len(levels) + others)
        return replace(
            of_menu,
            expected_spend=self.reward + (of_menu.expected_spend if others else 0),
            variance_factor=variance if math.isfinite(variance) else None,
            expected_cohort=sum(levels) + (of_menu.expected_cohort if others else 0),
        )

    def warnings(self, market: Market) -> list[str]:
        lowest, exponent = market.costs[0] * (1 - TOLERANCE) / market.sensitivity, market.cost_exponent
        return [
            f"The terms of {client!r} do not cover the lowest of market.costs, so it may decline."
            for client, deal in self.deals.items()
            if deal.cost is None and deal.reward < lowest * deal.participation**exponent
        ][:10]

    def audit(self, of_menu: Audit, market: Market, budget: float, min_participation: float) -> Audit:
        """The menu's audit, with the deals'. Whether a client loses by its deal is known only if it states its cost."""
        if not self.deals:
            return of_menu
        found = Audit(True, True, None, ()) if self.cover_everyone else of_menu
        violations = list(found.violations)
        if self.reward > budget * (1 + TOLERANCE):
            violations.append(Violation("budget_feasible", self.reward - budget))
            found = replace(found, budget_feasible=False)
        for deal in self.deals.values():
            cost, value = deal.cost or 0, market.sensitivity * deal.reward
            if (loss := cost * deal.participation**market.cost_exponent - value) > TOLERANCE * value:
                violations.append(Violation("individually_rational", loss, cost))
                found = replace(found, individually_rational=False)
            if 0 < deal.participation < min_participation * (1 - TOLERANCE):
                violations.append(Violation("min_participation", min_participation - deal.participation, deal.cost))
        return replace(found, violations=tuple(violations))
