"""What clients' picks say about their costs, and the market that follows from it."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from entire.contracts.choice import Envelope
from entire.contracts.market import Market, altered
from entire.contracts.menu import Menu
from entire.core.arrays import Array

_CLOSE = 1e-9


class Bracket(NamedTuple):
    """A client's cost for one round lies above `low`, and is at most `high`."""

    low: float
    high: float

    def within(self, earlier: "Bracket | None") -> "Bracket":
        """What both say, unless they contradict each other: then the cost has changed."""
        if earlier is None:
            return self
        both = Bracket(max(self.low, earlier.low), min(self.high, earlier.high))
        return both if both.low < both.high * (1 - _CLOSE) else self


def bracket_of(level: float, items: Menu, market: Market, rounds: int, cost_factor: float = 1) -> Bracket | None:
    """From the types that pick the item with this level. None if the menu has no such item, or no type picks it.

    The client's size raises its cost by `cost_factor`, and the bracket is what it would cost at the typical size.
    """
    envelope = Envelope(items.participation, items.reward, market.sensitivity, market.cost_exponent)
    picks = envelope.choose(market.costs * cost_factor)
    types = np.flatnonzero(np.isclose(np.append(items.participation, 0)[picks], level, rtol=_CLOSE, atol=0))
    if not len(types):
        return None
    ends = np.append(0, market.costs) / rounds
    return Bracket(*(float(f"{end:.12g}") for end in (ends[types[0]], ends[types[-1] + 1])))


class Census:
    """Clients counted by type. One whose bracket holds several types is spread over them by the stated shares."""

    def __init__(self, stated: Market, rounds: int, brackets: Iterable[Bracket]) -> None:
        self._stated, self._ends = stated, np.append(0, stated.costs / rounds)
        self._counts = Counter(brackets)

    def market(self, without: Bracket | None = None) -> Market:
        """With the counts as its shares, and the stated shares weighing as one client more.

        A client's own menu is designed `without` its own bracket, or it would gain by posing as dearer than it is.
        """
        counts = self._stated.shares.copy()
        for bracket in sorted(self._counts):
            counts += (self._counts[bracket] - (bracket == without)) * self._spread(bracket)
        return altered(self._stated, shares=counts / math.fsum(counts))

    def _spread(self, bracket: Bracket) -> Array:
        ends = self._ends
        overlaps = (ends[1:] > bracket.low * (1 + _CLOSE)) & (ends[:-1] < bracket.high * (1 - _CLOSE))
        shares = self._stated.shares * overlaps
        return np.asarray(shares / (shares.sum() or 1))
