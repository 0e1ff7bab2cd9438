"""What the server believes about its clients' costs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from entire.config.schema import MAX_CLIENTS, Config
from entire.core.arrays import Array, positive_number, positive_numbers
from entire.core.errors import InputError

MAX_TYPES = 10_000_000
MAX_COST_EXPONENT = 10


class Market:
    """Types of client, each with a private cost of taking part in every round of a run.

    A client with cost θ values the level q and the reward r at α·r − θ·qᵃ, where α is `sensitivity`
    and a is `cost_exponent`. `shares` are the types' probabilities, equal by default. `importance` is
    how much a type's noise matters. A client of m times the mean size costs θ·m^`size_exponent`.
    Types are sorted by cost, equal costs are merged, and types with share 0 are dropped.

    >>> Market(costs=[5, 1, 1, 2], clients=12).shares.tolist()
    [0.5, 0.25, 0.25]
    """

    def __init__(
        self,
        costs: ArrayLike,
        clients: int,
        *,
        shares: ArrayLike | None = None,
        importance: ArrayLike | None = None,
        sensitivity: float = 1.0,
        cost_exponent: float = 1.0,
        size_exponent: float = 0.0,
    ) -> None:
        if not isinstance(clients, int | np.integer) or not 1 <= clients <= MAX_CLIENTS:
            raise InputError(f"market.clients is {clients!r}. Give a whole number from 1 to {MAX_CLIENTS:,}.")
        self.clients = int(clients)
        self.sensitivity = positive_number("market.sensitivity", sensitivity)
        self.cost_exponent = positive_number("market.cost_exponent", cost_exponent)
        if not 1 <= self.cost_exponent <= MAX_COST_EXPONENT:
            raise InputError(f"market.cost_exponent is {cost_exponent:g}. Give a number from 1 to {MAX_COST_EXPONENT}.")
        if not isinstance(size_exponent, int | float | np.number) or not 0 <= size_exponent <= 1:
            raise InputError(f"market.size_exponent is {size_exponent!r}. Give a number from 0 to 1.")
        self.size_exponent = float(size_exponent)

        listed = positive_numbers("market.costs", costs)
        if len(listed) > MAX_TYPES:
            raise InputError(
                f"market.costs has {len(listed):,} types; the limit is {MAX_TYPES:,}. "
                "Group them with `entire estimate`."
            )
        mass = _one_per_type("market.shares", shares, len(listed), zero_allowed=True)
        if shares is not None and abs(mass.sum() - 1) > 1e-6:
            raise InputError(
                f"market.shares add up to {mass.sum():.7g}. Make them add up to 1, or leave them out for equal shares."
            )
        weight = _one_per_type("market.importance", importance, len(listed))

        present = mass > 0
        self.costs: Array
        self.costs, merged = np.unique(listed[present], return_inverse=True)
        merged_mass = np.bincount(merged, mass[present])
        self.importance: Array = np.bincount(merged, (mass * weight)[present]) / merged_mass
        self.shares: Array = merged_mass / merged_mass.sum()
        for array in (self.costs, self.shares, self.importance):
            array.flags.writeable = False

    @property
    def full_budget(self) -> float:
        """What it costs to have everyone take part in every round."""
        return float(self.clients * self.costs[-1] / self.sensitivity)

    def __repr__(self) -> str:
        return f"Market(costs={self.costs}, clients={self.clients}, shares={self.shares})"


def _one_per_type(name: str, values: ArrayLike | None, types: int, *, zero_allowed: bool = False) -> Array:
    if values is None:
        return np.ones(types)
    numbers = positive_numbers(name, values, zero_allowed=zero_allowed)
    if len(numbers) != types:
        raise InputError(f"{name} has {len(numbers)} entries but market.costs has {types}. Give one for each cost.")
    return numbers


def with_costs(market: Market, costs: Array) -> Market:
    """The market of exactly these clients, with the tastes of `market`."""
    importance = np.interp(costs, market.costs, market.importance)
    return altered(market, costs=costs, clients=len(costs), shares=None, importance=importance)


def altered(market: Market, **changes: Any) -> Market:
    return Market(**vars(market) | changes)


def market_of(config: Config) -> Market:
    """With costs for the whole run."""
    market = config.market
    return Market(
        [cost * config.cost_unit for cost in market.costs],
        config.clients_asked,
        shares=market.shares,
        importance=market.importance,
        sensitivity=market.sensitivity,
        cost_exponent=market.cost_exponent,
        size_exponent=market.size_exponent,
    )
