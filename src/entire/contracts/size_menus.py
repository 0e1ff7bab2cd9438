"""A menu for each size of client. Size is checked, and cost stays private."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from entire.contracts.market import Market, altered
from entire.contracts.mechanisms import cheapest_rewards, ironed_costs, levels_that_spend, prices_of_effort
from entire.contracts.menu import Menu
from entire.contracts.sizes import Sizes
from entire.core.arrays import Array

FLOOR = 0.25  # Of the level that one menu for all gives the same type.
MAX_ITEMS = 1_000_000


def noise_weight(sizes: Array) -> Array:
    """What the step's variance gains when a client of this size, over the typical one, is missed."""
    return sizes**2


@dataclass(frozen=True)
class Split:
    """A client of so many `examples` that signs as two of half the size expects `pay` times as much in all."""

    examples: float
    pay: float


@dataclass(frozen=True, eq=False)
class SizeMenus:
    """A row of `participation` and of `reward` for each of the rising sizes in `examples`, with an item for each type.

    So many `clients` have each size. `common` is the one menu for all that the same money would buy.
    """

    common: Menu
    examples: Array
    clients: Array
    typical: float
    participation: Array
    reward: Array
    split: Split | None = None

    @property
    def market(self) -> Market:
        return self.common.market

    @property
    def budget(self) -> float:
        """Each client brings the same share, also if more came than the market has. Confirmation then scales."""
        return self.common.budget * (int(self.clients.sum()) / self.market.clients)

    @property
    def cost_factors(self) -> Array:
        return np.asarray((self.examples / self.typical) ** self.market.size_exponent)

    @cached_property
    def menus(self) -> list[Menu]:
        """Each with the market of its size, whose importance is over the mean of all, and its part of the money."""
        market, weights, menus = self.market, noise_weight(self.examples / self.typical), []
        weights = weights / np.average(weights, weights=self.clients)
        for place, factor in enumerate(self.cost_factors):
            clients, levels, rewards = max(1, self.clients[place]), self.participation[place], self.reward[place]
            importance = market.importance * weights[place]
            own = altered(market, costs=market.costs * factor, importance=importance, clients=clients)
            money = float(clients * market.shares @ rewards)
            menus.append(Menu(levels, rewards, market=own, budget=money, mechanism=self.common.mechanism))
        return menus

    def place(self, size: float) -> int:
        return int(np.searchsorted(self.examples, size))

    @property
    def expected_spend(self) -> float:
        return float(self.clients @ self.reward @ self.market.shares)

    @property
    def variance_factor(self) -> float:
        return float(sum(one.market.clients * one.variance_factor for one in groups(self)) / self.clients.sum())

    @property
    def saving(self) -> float | None:
        """Of the money that one menu for all needs for the same variance factor, if that covers every size's cost."""
        market, wanted = self.market, self.variance_factor
        ironed, weights = ironed_costs(market), market.shares * market.importance
        shape = ironed ** (-1 / (market.cost_exponent + 1))
        if market.size_exponent:
            return None
        low, high = weights @ (1 / shape) / wanted, 1 / shape.min()
        for _ in range(60):
            middle = np.sqrt(low * high)
            low, high = (middle, high) if weights @ (1 / np.minimum(1, middle * shape)) > wanted else (low, middle)
        needed = self.clients.sum() * market.shares @ cheapest_rewards(market, np.minimum(1, high * shape))
        return float(1 - self.expected_spend / needed)


Menus: TypeAlias = Menu | SizeMenus


def typical_menu(menus: Menus) -> Menu:
    """What a client is shown whose size nobody has vouched for."""
    return menus if isinstance(menus, Menu) else menus.menus[menus.place(menus.typical)]


def groups(menus: Menus) -> Sequence[Menu]:
    """Each menu that some clients are shown. Its market has their number."""
    if isinstance(menus, Menu):
        return [menus]
    return [menu for menu, clients in zip(menus.menus, menus.clients, strict=True) if clients]


def design_by_size(common: Menu, sizes: Sizes, min_participation: float = 0) -> SizeMenus:
    """The least variance that the money of `common`, an optimal menu, buys when each size has a menu of its own.

    q_k(m) = t·(w(m) / (m^β·ψ_k))^(1/(a+1)), between the floor and 1, with one t for all.
    """
    examples, clients = sizes.tally(common.market.clients)
    blank = SizeMenus(common, examples, clients, sizes.typical, np.empty(0), np.empty(0))
    floor = np.maximum(FLOOR * common.participation, min_participation)
    menus = _filled(blank, floor, blank.budget)
    # Pay grows less than the size only at the floor and at level 1, so the ends have the most to gain.
    ends = np.flatnonzero(clients * (examples >= 2))[[0, -1]]
    return replace(menus, split=max((_split(menus, place, floor) for place in ends), key=lambda split: split.pay))


def _filled(menus: SizeMenus, floor: Array, budget: float) -> SizeMenus:
    market, factors = menus.market, menus.cost_factors
    price = np.outer(menus.clients / market.clients * factors, prices_of_effort(market))
    rank = np.outer(factors / noise_weight(menus.examples / menus.typical), ironed_costs(market))
    levels = levels_that_spend(price, rank, budget, market.cost_exponent, floor)
    return replace(menus, participation=levels, reward=factors[:, None] * cheapest_rewards(market, levels))


def _split(menus: SizeMenus, place: int, floor: Array) -> Split:
    size, clients = menus.examples[place], np.append(menus.clients, 2)
    clients[place] -= 1
    after = _filled(replace(menus, examples=np.append(menus.examples, size / 2), clients=clients), floor, menus.budget)
    shares = menus.market.shares
    return Split(float(size), float(2 * after.reward[-1] @ shares / (menus.reward[place] @ shares)))


def least_rewards(menu: Menu) -> Array:
    """At an optimal menu's levels, the rewards at the lowest prices that any size is offered, for the same costs.

    The floor and the ceiling bring the levels closer together, which only raises the prices.
    """
    market = menu.market
    free = ironed_costs(market) ** (-1 / (market.cost_exponent + 1))
    return np.asarray(cheapest_rewards(market, free) * (menu.participation / free) ** market.cost_exponent)
