"""What a self-interested client picks from any list of items."""

import numpy as np

from entire.core.arrays import Array

# In an optimal menu every type is exactly indifferent between two items, so bare comparisons go wrong.
TOLERANCE = 1e-9
STAYS_OUT = -1


class Envelope:
    """The items worth picking: the upper envelope of the lines θ ↦ α·r − θ·qᵃ, staying out included."""

    def __init__(self, participation: Array, reward: Array, sensitivity: float, cost_exponent: float) -> None:
        effort = np.append(participation**cost_exponent, 0)
        value = np.append(sensitivity * reward, 0)
        items = np.lexsort((-value, effort))
        items = items[np.diff(effort[items], prepend=-1) > 0]  # Of equal levels, the best paid.
        gaps = np.diff(effort[items])
        slopes = np.diff(value[items]) / gaps
        if (np.diff(slopes) > 0).any():
            from scipy.optimize import isotonic_regression

            hull = isotonic_regression(slopes, weights=gaps, increasing=False)
            items, slopes = items[hull.blocks], hull.x[hull.blocks[:-1]]
        self._effort, self._value, self._slopes = effort[items], value[items], slopes
        self._items = np.where(self._effort > 0, items, STAYS_OUT)

    def best(self, costs: Array) -> tuple[Array, Array]:
        """For each cost, an item of the highest utility, and that utility."""
        corner = self._best_corner(costs)
        return self._items[corner], self._utility(corner, costs)

    def choose(self, costs: Array) -> Array:
        """For each cost, the item signed, or `STAYS_OUT`. Ties go to the higher level."""
        tied = self._best_corner(costs)
        highest = self._utility(tied, costs)
        last = len(self._items) - 1
        for power in reversed(range(last.bit_length())):
            further = np.minimum(tied + 2**power, last)
            as_good = self._utility(further, costs) >= highest - TOLERANCE * self._value[further]
            tied = np.where(as_good, further, tied)
        return np.asarray(self._items[tied])

    def _best_corner(self, costs: Array) -> Array:
        return np.searchsorted(-self._slopes, -costs, side="right")

    def _utility(self, corner: Array, costs: Array) -> Array:
        return np.asarray(self._value[corner] - costs * self._effort[corner])
