"""What a run's invitations may cost, as a distribution, for each way of drawing them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from entire.core.arrays import Array


@dataclass(frozen=True)
class Spend:
    """A run's spend, in budgets, as a sum of independent draws: `repeats[i]` of them from row i."""

    outcomes: Array
    chances: Array
    repeats: Array

    def overrun_chance(self, proven: bool) -> float:
        possible = self.chances > 0
        highest = np.where(possible, self.outcomes, 0).max(axis=1)
        lowest = np.where(possible, self.outcomes, np.inf).min(axis=1)
        if self.repeats @ highest <= 1 + 1e-14:
            return 0.0
        room = 1 - self.repeats @ lowest
        if room <= 0:
            return 1.0
        extra = Spend(np.where(possible, self.outcomes - lowest[:, None], 0), self.chances, self.repeats)
        if possible.sum() == 2 and len(self.repeats) == 1 and not proven:
            from scipy.special import bdtrc  # Slow to import, and `design` mostly does without it.

            chance = float(self.chances[extra.outcomes > 0].sum())
            return float(bdtrc(math.floor(room / extra.outcomes.max() + 1e-9), int(self.repeats[0]), chance))
        any_extra = float(self.repeats @ np.sum(self.chances * (extra.outcomes > 0), axis=1))
        bound = min(any_extra, math.exp(-extra._rate(room)))
        if proven:
            return bound
        # The normal tail at the signed root of the rate, one outcome early. For one price this bounds
        # the binomial tail; for several, the tests check it against exact convolution.
        rate = extra._rate(room - extra.outcomes.max())
        return min(bound, math.erfc(math.sqrt(rate)) / 2) if rate > 0 else bound

    def _rate(self, threshold: float) -> float:
        """Chernoff's exponent: P(sum ≥ threshold) ≤ exp(−rate)."""
        if threshold <= self.repeats @ np.sum(self.chances * self.outcomes, axis=1) * (1 + 1e-9):
            return 0.0
        top = self.outcomes.max(axis=1)

        def tilted(tilt: float) -> Array:
            return np.asarray(self.chances * np.exp(tilt * (self.outcomes - top[:, None])))

        # The exponent is a valid one at any tilt, and flat near the best, so a rough search does.
        low, tilt, high = 0.0, 1 / top.max(), math.inf
        for _ in range(40):
            weights = tilted(tilt)
            reached = self.repeats @ (np.sum(weights * self.outcomes, 1) / weights.sum(1))
            low, high = (tilt, high) if reached < threshold else (low, tilt)
            if high < 1.001 * low or tilt * top.max() > 1e9:
                break
            tilt = min(4 * tilt, (low + high) / 2)
        return max(0.0, float(tilt * threshold - self.repeats @ (np.log(tilted(tilt).sum(1)) + tilt * top)))


# From the distinct items' levels (rising), prices and numbers of clients, and the number of rounds.
SpendRule: TypeAlias = Callable[[Array, Array, Array, int], Spend]


def independent_spend(levels: Array, prices: Array, counts: Array, rounds: int) -> Spend:
    return Spend(np.column_stack([0 * prices, prices]), np.column_stack([1 - levels, levels]), counts * rounds)


def systematic_spend(levels: Array, prices: Array, counts: Array, rounds: int) -> Spend:
    """A round's spend is a step function of its one draw, with a step where an item's stretch ends."""
    whole, fraction = np.divmod(np.cumsum(levels * counts), 1)
    jumps = -np.diff(prices, append=0)
    order = np.argsort(-fraction)
    outcomes = whole @ jumps + np.concatenate([[0], np.cumsum(jumps[order])])
    chances = -np.diff(np.concatenate([[1], fraction[order], [0]]))
    return Spend(outcomes[None], chances[None], np.array([rounds]))


def worst_spend(levels: Array, prices: Array, counts: Array, rounds: int) -> Spend:
    """One draw invites every client whose level lies above it. No schedule with these levels varies more."""
    outcomes = np.append(np.cumsum((prices * counts)[::-1])[::-1], 0)
    chances = np.diff(np.concatenate([[0], levels, [1]]))
    return Spend(outcomes[None], chances[None], np.array([rounds]))
