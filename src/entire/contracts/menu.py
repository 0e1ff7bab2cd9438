"""A menu of contracts, and what it means for the market that it was made for."""

import numpy as np
from numpy.typing import ArrayLike

from entire.contracts.market import Market
from entire.core.arrays import Array, positive_numbers
from entire.core.errors import InputError

# These need each client's true cost, so they hand out terms and offer no choice.
ASSIGNING_MECHANISMS = ("complete", "stackelberg")


class Menu:
    """One contract for each type, by rising cost: a participation level and a reward for the run.

    A type that stays out has level 0 and reward 0. A mechanism gives the two lists alone, and
    `design` adds the market, the budget and the mechanism's name.
    """

    def __init__(
        self,
        participation: ArrayLike,
        reward: ArrayLike,
        *,
        market: Market | None = None,
        budget: float | None = None,
        mechanism: str = "custom",
    ) -> None:
        self.participation: Array = positive_numbers("participation", participation, zero_allowed=True)
        self.reward: Array = positive_numbers("reward", reward, zero_allowed=True)
        if len(self.reward) != len(self.participation):
            raise InputError(
                f"The menu has {len(self.participation)} levels but {len(self.reward)} rewards. "
                "Give one of each for every type."
            )
        if market is not None and len(market.costs) != len(self.reward):
            raise InputError(
                f"The menu has {len(self.reward)} items but the market has {len(market.costs)} types. "
                "Give one item for each of market.costs; types may share an item."
            )
        if self.participation.max() > 1:
            raise InputError(
                f"participation has the value {self.participation.max():g}. "
                "A level is a share of the rounds: give one from 0 to 1."
            )
        if self.reward[self.participation == 0].any():
            raise InputError("An item with participation 0 has a reward. Pay is for work: make it 0 too.")
        self.participation.flags.writeable = self.reward.flags.writeable = False
        self.mechanism = mechanism
        self._market, self._budget = market, budget

    @property
    def market(self) -> Market:
        if self._market is None:
            raise InputError("This menu has no market. Make it with entire.design, or as Menu(..., market=, budget=).")
        return self._market

    @property
    def budget(self) -> float:
        if self._budget is None:
            raise InputError("This menu has no budget. Make it with entire.design, or as Menu(..., market=, budget=).")
        return self._budget

    @property
    def utility(self) -> Array:
        """What each type gains from its own item: α·r − θ·qᵃ."""
        market = self.market
        return market.sensitivity * self.reward - market.costs * self.participation**market.cost_exponent

    @property
    def expected_spend(self) -> float:
        return float(self.market.clients * np.sum(self.market.shares * self.reward))

    @property
    def variance_factor(self) -> float:
        """V = Σ p·w / q. It is infinite if a type stays out, since the model is then biased."""
        if not self.participation.all():
            return float("inf")
        return float(np.sum(self.market.shares * self.market.importance / self.participation))

    def __repr__(self) -> str:
        return f"Menu(participation={self.participation}, reward={self.reward}, mechanism={self.mechanism!r})"


def offers_choice(menu: Menu) -> bool:
    return menu.mechanism not in ASSIGNING_MECHANISMS


def bound_by_budget(menu: Menu) -> bool:
    return menu.mechanism != "full"
