"""The Stackelberg baseline: the budget is shared in proportion to the levels that clients choose."""

import numpy as np

from entire.arrays import Array
from entire.contracts.market import Market
from entire.contracts.menu import Menu
from entire.errors import InputError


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
