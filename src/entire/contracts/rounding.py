"""Round a menu to the currency without breaking its promises."""

import math
from dataclasses import dataclass

import numpy as np

from entire.contracts.audit import audit
from entire.contracts.choice import TOLERANCE
from entire.contracts.menu import Menu, bound_by_budget
from entire.core.errors import InputError

_MAX_LEVEL_LOSS = 0.02
_MAX_EXTRA_DECIMALS = 9


@dataclass(frozen=True)
class Quote:
    """A menu whose totals are whole coins, and whose prices have `price_decimals` decimals."""

    menu: Menu
    rounds: int
    decimals: int
    price_decimals: int


def quote(menu: Menu, rounds: int, decimals: int, *, floor: float = 0) -> Quote:
    """Round each total and price, and let the level follow, so that total = price × level × rounds.

    Prices get more decimals than the currency only where whole coins would raise the noise by over 2%.
    A menu that fails its audit is rounded as it stands, faults included.
    """
    repair = audit(menu).passed
    best = None
    for price_decimals in range(decimals, decimals + _MAX_EXTRA_DECIMALS + 1):
        rounded = _Rounding(menu, rounds, decimals, price_decimals, floor, repair).within_budget()
        if rounded is None:
            continue
        if best is None or _noise(rounded) < _noise(best.menu) * (1 - 1e-3):
            best = Quote(rounded, rounds, decimals, price_decimals)
        if _noise(rounded) <= _noise(menu) * (1 + _MAX_LEVEL_LOSS):
            break
    if best is None:
        raise InputError(
            f"At contracts.currency_decimals = {decimals}, no rounded menu passes the audit within the "
            f"budget of {menu.budget:g}. Raise the decimals or the budget."
        )
    return best


def _noise(menu: Menu) -> float:
    joined = menu.participation > 0
    return float(np.sum((menu.market.shares * menu.market.importance)[joined] / menu.participation[joined]))


@dataclass(frozen=True)
class _Rounding:
    """One attempt at rounding a menu, with prices of `price_decimals` decimals."""

    menu: Menu
    rounds: int
    decimals: int
    price_decimals: int
    floor: float
    repair: bool

    def within_budget(self) -> Menu | None:
        scale = 1.0
        for attempt in range(30):
            rounded = self._round_all(scale)
            if rounded is None or not self.repair or audit(rounded).passed:
                return rounded
            if not bound_by_budget(rounded) or rounded.expected_spend <= rounded.budget:
                break
            scale *= rounded.budget / rounded.expected_spend * (1 - 1e-6 * 1.5**attempt)
        return None

    def _round_all(self, scale: float) -> Menu | None:
        """From the dearest type down, since each item must beat the one before it."""
        menu, market = self.menu, self.menu.market
        levels, rewards = np.zeros(len(market.costs)), np.zeros(len(market.costs))
        item, holder_cost = (0.0, 0.0), math.inf
        for index in np.flatnonzero(menu.participation)[::-1]:
            cost = market.costs[index]
            if not item[0] or menu.participation[index] != menu.participation[index + 1]:
                level = max(self.floor, menu.participation[index] * scale ** (1 / market.cost_exponent))
                item = self._round_item(level, menu.reward[index] * scale, cost, item, holder_cost) or item
                if not item[0]:
                    return None
            levels[index], rewards[index] = item
            holder_cost = cost
        return Menu(levels, rewards, market=market, budget=menu.budget, mechanism=menu.mechanism)

    def _round_item(
        self, level: float, reward: float, cost: float, dearer: tuple[float, float], dearer_cost: float
    ) -> tuple[float, float] | None:
        """A round item near (level, reward) that this type wants and the dearer type does not."""
        market, coin, tick = self.menu.market, 10**self.decimals, 10**self.price_decimals

        def extra_effort(level: float) -> float:
            return float(level**market.cost_exponent - dearer[0] ** market.cost_exponent) / market.sensitivity

        if self.repair:
            reward = max(reward, dearer[1] + cost * extra_effort(level))
        least_price = max(1, math.ceil(reward / (level * self.rounds) * tick * (1 - 1e-13)))
        for price in (least_price, least_price + 1):
            most = price * self.rounds * coin // tick
            least_total = max(1, min(most, math.floor(price * self.rounds * coin / tick * level * (1 + 1e-13))))
            for total in (least_total, least_total + 1):
                rounded = total * tick / (coin * price * self.rounds)
                effort, rise, slack = extra_effort(rounded), total / coin - dearer[1], 1e-12 * total / coin
                tie = 2 * TOLERANCE * total / coin  # It would send the dearer type to this item.
                separates = effort > 0 and cost * effort - slack <= rise <= dearer_cost * effort - tie
                if self.floor <= rounded <= 1 and (separates or not self.repair):
                    return rounded, total / coin
        return None
