"""Mechanisms: functions `(market, budget, **options) -> Menu`."""

import bisect
import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from entire.contracts.market import Market
from entire.contracts.menu import Menu
from entire.core.arrays import Array, positive_number
from entire.core.errors import InputError, suggestion
from entire.core.plugins import load_plugin

Mechanism: TypeAlias = Callable[..., Menu]


def optimal(market: Market, budget: float, *, min_participation: float = 0.0) -> Menu:
    """The least variance factor that the budget buys from honest clients, with no level below a floor."""
    if not isinstance(min_participation, int | float) or not 0 <= min_participation <= 1:
        raise InputError(f"contracts.min_participation is {min_participation!r}. Give a level from 0 to 1.")
    needed = market.full_budget * min_participation**market.cost_exponent
    if needed > budget * (1 + 1e-12):
        raise InputError(
            f"contracts.min_participation = {min_participation:g} costs at least {needed:g}, "
            f"but the budget is {budget:g}. Lower the floor or raise the budget."
        )
    price, rank = prices_of_effort(market), ironed_costs(market)
    return _screened(market, levels_that_spend(price, rank, budget, market.cost_exponent, min_participation))


def paper(market: Market, budget: float) -> Menu:
    """The closed form of Lu et al. (2025), Theorems 2 and 3: no ironing, and frozen once a level is 1."""
    if budget >= market.full_budget:
        return full(market, budget)
    exponent, virtual = market.cost_exponent, virtual_costs(market)
    shape = (virtual / market.importance) ** (-1 / (exponent + 1))
    frozen = shape / shape.max()
    frozen_spend = market.clients / market.sensitivity * np.sum(market.shares * virtual * frozen**exponent)
    return _screened(market, frozen * min(1, budget / frozen_spend) ** (1 / exponent))


def complete(market: Market, budget: float) -> Menu:
    """The server knows every cost and pays exactly that."""
    price = market.clients / market.sensitivity * market.shares * market.costs
    levels = levels_that_spend(price, market.costs / market.importance, budget, market.cost_exponent)
    return Menu(levels, market.costs * levels**market.cost_exponent / market.sensitivity)


def uniform(market: Market, budget: float) -> Menu:
    """One item at level 1, priced for as many of the cheapest types as the budget allows."""
    spend = market.clients * np.cumsum(market.shares) * market.costs / market.sensitivity
    joining = max(1, int(np.sum(spend <= budget * (1 + 1e-12))))
    level = 1.0 if spend[0] <= budget else (budget / spend[0]) ** (1 / market.cost_exponent)
    return _screened(market, np.where(np.arange(len(spend)) < joining, level, 0.0))


def pooled(market: Market, budget: float) -> Menu:
    """One item that everyone accepts: unbiased, with no choice between types."""
    level = min(1, budget / market.full_budget) ** (1 / market.cost_exponent)
    return _screened(market, np.full(len(market.costs), level))


def full(market: Market, budget: float) -> Menu:
    """Everyone in every round, whatever the budget: the reference."""
    return _screened(market, np.ones(len(market.costs)))


def stackelberg(market: Market, budget: float) -> Menu:
    """The Nash equilibrium in which each client maximises α·B·q/Q − θ·qᵃ, with Q the sum of all levels."""
    from scipy.optimize import brentq

    if market.clients < 2:
        raise InputError(
            "The stackelberg mechanism needs at least 2 clients, but market.clients is 1: "
            "a lone client would take the budget for no work. Add clients or choose another mechanism."
        )
    counts = market.clients * market.shares
    costs = market.costs / (market.sensitivity * budget)

    def excess(log_total: float) -> float:
        total = np.exp(log_total)
        return float(np.sum(counts * _best_levels(costs, total, market.cost_exponent)) / total - 1)

    # At the low end every client wants nearly all of Q; at the high end nobody can reach Q / N.
    low = min(-np.log(1e3 * market.cost_exponent * costs[-1]) / market.cost_exponent, -1)
    total = np.exp(brentq(excess, low, np.log(market.clients) + 1, xtol=1e-15, rtol=1e-15))
    levels = _best_levels(costs, total, market.cost_exponent)
    return Menu(levels, budget * levels / np.sum(counts * levels))


def _screened(market: Market, participation: Array) -> Menu:
    return Menu(participation, cheapest_rewards(market, participation))


_BUILT_IN: list[Mechanism] = [optimal, paper, complete, uniform, stackelberg, pooled, full]
MECHANISMS = {mechanism.__name__: mechanism for mechanism in _BUILT_IN}


_makers: weakref.WeakKeyDictionary[Menu, functools.partial[Menu]] = weakref.WeakKeyDictionary()


def maker_of(menu: Menu) -> Mechanism | None:
    """What designed a menu, with its options. A later period designs it again, for other money or shares."""
    return _makers.get(menu)


def floor_of(menu: Menu) -> float:
    """The `min_participation` with which it was designed."""
    return float(_makers[menu].keywords.get("min_participation", 0))


def design(market: Market, budget: float, mechanism: str | Mechanism = "optimal", **options: Any) -> Menu:
    """Design a menu for `market` that spends at most `budget` on average.

    `mechanism` is a built-in name, `"my_module:name"`, or a function `(market, budget, **options) -> Menu`.

    >>> design(Market(costs=[1, 2, 5], clients=12), budget=20).participation.round(2).tolist()
    [0.83, 0.48, 0.25]
    """
    if not isinstance(market, Market):
        raise InputError(f"market is a {type(market).__name__}. Give entire.Market(costs, clients).")
    budget = positive_number("contracts.budget", budget)
    if not isinstance(mechanism, str):
        name, function = f"{mechanism.__module__}:{getattr(mechanism, '__name__', 'mechanism')}", mechanism
    elif ":" in mechanism:
        name, function = mechanism, load_plugin("contracts.mechanism", mechanism)
    elif mechanism in MECHANISMS:
        name, function = mechanism, MECHANISMS[mechanism]
    else:
        raise InputError(f"contracts.mechanism = {mechanism!r} is unknown. {suggestion(mechanism, MECHANISMS)}")
    try:
        inspect.signature(function).bind(market, budget, **options)
    except TypeError as error:
        raise InputError(
            f"The mechanism {name!r} cannot be called with (market, budget) and the options {options}: "
            f"{error}. Change the options or the mechanism."
        ) from None
    menu = function(market, budget, **options)
    if not isinstance(menu, Menu):
        raise InputError(
            f"The mechanism {name!r} returned a {type(menu).__name__}. Return entire.Menu(participation, reward)."
        )
    menu = Menu(menu.participation, menu.reward, market=market, budget=budget, mechanism=name)
    _makers[menu] = functools.partial(design, mechanism=mechanism, **options)
    return menu


def virtual_costs(market: Market) -> Array:
    """φ_k = θ_k + (θ_k − θ_{k−1})·P_{k−1} / p_k: a type's cost, plus the rent it brings cheaper types."""
    virtual = market.costs.copy()
    virtual[1:] += np.diff(market.costs) * np.cumsum(market.shares)[:-1] / market.shares[1:]
    return virtual


def prices_of_effort(market: Market) -> Array:
    """What the honest menu spends in all for each unit of a type's qᵃ."""
    return market.clients / market.sensitivity * market.shares * virtual_costs(market)


def ironed_costs(market: Market) -> Array:
    """ψ: the non-decreasing sequence nearest to φ / w."""
    values, weights = virtual_costs(market) / market.importance, market.shares * market.importance
    if (np.diff(values) >= 0).all():
        return values
    from scipy.optimize import isotonic_regression  # Slow to import, and seldom needed.

    return np.asarray(isotonic_regression(values, weights=weights).x)


def levels_that_spend(price: Array, rank: Array, budget: float, exponent: float, floor: float | Array = 0) -> Array:
    """q = clip(t·rank^(−1/(a+1)), floor, 1), with the t at which Σ price·qᵃ is the budget."""
    if budget >= price.sum() * (1 - 1e-14):
        return np.ones(price.shape)
    shape = rank ** (-exponent / (exponent + 1))
    lowest = floor**exponent

    def spend(scale: float) -> float:
        return float(np.sum(price * np.clip(scale * shape, lowest, 1)))

    # Spend is linear in tᵃ between the points where a level meets the floor or 1.
    kinks = np.unique(np.concatenate([[0], lowest / shape, 1 / shape], axis=None))
    above = min(bisect.bisect_right(kinks, budget, key=spend, lo=1), len(kinks) - 1)
    ends = kinks[above - 1 : above + 1]
    scale = np.interp(budget, [spend(end) for end in ends], ends)
    return np.asarray(np.clip((scale * shape) ** (1 / exponent), floor, 1))


def cheapest_rewards(market: Market, participation: Array) -> Array:
    """α·r_k = α·r_{k+1} + θ_k·(q_kᵃ − q_{k+1}ᵃ): each type is just kept from taking the next item."""
    effort = participation**market.cost_exponent
    steps = market.costs * -np.diff(effort, append=0)
    return np.cumsum(steps[..., ::-1], axis=-1)[..., ::-1] / market.sensitivity


def _best_levels(costs: Array, total: float, exponent: float) -> Array:
    """Solve the first-order condition 1 − σ = a·cost·Qᵃ·σᵃ⁻¹ for each type's share σ of the total Q."""
    pressure = exponent * costs * total**exponent
    if exponent == 1:
        return np.asarray(np.clip(total * (1 - pressure), 0, 1))
    # The condition is convex in log σ, so Newton's steps fall to the root from above.
    log_share = np.minimum(0, -np.log(pressure) / (exponent - 1))
    for _ in range(200):
        share, cost = np.exp(log_share), pressure * np.exp((exponent - 1) * log_share)
        step = (share + cost - 1) / (share + (exponent - 1) * cost)
        log_share -= step
        if np.abs(step / np.maximum(1, -log_share)).max() < 1e-13:
            break
    return np.asarray(np.minimum(1, total * np.exp(log_share)))
