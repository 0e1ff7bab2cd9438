"""A mechanism of your own. From this folder, compare it with two built-in ones:

entire compare --vary contracts.mechanism=optimal,pooled,own_mechanism:two_tiers --out ../runs/own
"""

import numpy as np

import entire


def two_tiers(market: entire.Market, budget: float, ratio: float = 2.0) -> entire.Menu:
    """The cheaper half of the types take part `ratio` times as often as the rest."""
    cheap = market.costs <= np.median(market.costs)
    levels = np.where(cheap, 1.0, 1 / ratio)
    effort = levels**market.cost_exponent
    # Pay the dearest type its cost, and the cheap tier just enough more that it prefers its own item.
    rewards = market.costs[-1] * effort[-1] + market.costs[cheap][-1] * (effort - effort[-1])
    rewards /= market.sensitivity
    scale = min(1, budget / (market.clients * market.shares @ rewards))
    return entire.Menu(levels * scale ** (1 / market.cost_exponent), rewards * scale)
