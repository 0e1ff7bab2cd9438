"""Confirmation: scale the signed terms down until the invitations are unlikely to overrun the budget."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from entire.contracts.spend import SpendRule
from entire.core.arrays import Array


@dataclass(frozen=True)
class SignedItems:
    """The distinct items signed, by rising level and then reward, and how many clients took each."""

    participation: Array
    reward: Array
    counts: Array

    @classmethod
    def of(cls, participation: ArrayLike, reward: ArrayLike) -> "SignedItems":
        items, counts = np.unique(np.column_stack([participation, reward]), axis=0, return_counts=True)
        return cls(items[:, 0], items[:, 1], counts)


NO_ITEMS = SignedItems(np.empty(0), np.empty(0), np.empty(0, int))


@dataclass(frozen=True)
class Scales:
    """The factors on the rewards signed from the menu, and on those agreed by name, which keep their prices."""

    menu: float = 1.0
    agreed: float = 1.0


@dataclass(frozen=True)
class Confirmation:
    """The rule that signed terms overrun the budget with a chance of at most `risk`.

    With `proven`, the chance is bounded by theorems alone, which costs a little more of the budget.
    """

    budget: float
    rounds: int
    cost_exponent: float
    spend: SpendRule
    risk: float
    proven: bool = False

    def scales(self, signed: SignedItems, agreed: SignedItems = NO_ITEMS) -> Scales:
        """The largest s ≤ 1 at which rewards s·r and levels s^(1/a)·q are safe.

        Terms agreed by name stay whole, unless that would cost the others more than half of what they have.
        """
        common = _largest(lambda scale: self._is_safe(signed, agreed, Scales(scale, scale)))
        if common == 1 or not len(agreed.counts):
            return Scales(common)
        if len(signed.counts) and self._is_safe(signed, agreed, Scales(common / 2)):
            return Scales(_largest(lambda scale: self._is_safe(signed, agreed, Scales(scale))))
        return Scales(common, common)

    def _is_safe(self, signed: SignedItems, agreed: SignedItems, scales: Scales) -> bool:
        levels, counts = signed.participation * scales.menu ** (1 / self.cost_exponent), signed.counts
        prices = signed.reward * scales.menu / (levels * self.rounds)
        if len(agreed.counts):
            levels, counts = np.append(levels, agreed.participation * scales.agreed), np.append(counts, agreed.counts)
            prices = np.append(prices, agreed.reward / (agreed.participation * self.rounds))
            order = np.lexsort((prices, levels))
            levels, prices, counts = levels[order], prices[order], counts[order]
        return self.spend(levels, prices / self.budget, counts, self.rounds).overrun_chance(self.proven) <= self.risk


def _largest(is_safe: Callable[[float], bool]) -> float:
    if is_safe(1.0):
        return 1.0
    safe, unsafe = 0.5, 1.0
    while not is_safe(safe):
        safe, unsafe = safe / 2, safe
    for _ in range(20):
        middle = (safe + unsafe) / 2
        safe, unsafe = (middle, unsafe) if is_safe(middle) else (safe, middle)
    return safe
