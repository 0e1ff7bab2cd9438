"""Who is invited to a round."""

from abc import ABC, abstractmethod

import numpy as np

from entire.contracts.spend import Spend, independent_spend, systematic_spend, worst_spend
from entire.core.arrays import Array


class Schedule(ABC):
    """A rule that invites each client with the probability of its level, drawn afresh in every round.

    Subclass it for one of your own. It keeps nothing between rounds.
    """

    #: Each client is invited by a draw of its own, which `[privacy]` needs and which steadies the spend.
    independent = False

    def start(self, levels: Array, rewards: Array) -> None:
        """Called when a run starts or resumes, with each client's confirmed level and reward."""
        self.levels, self.rewards = levels, rewards

    @abstractmethod
    def invite(self, draws: Array) -> Array:
        """The invitees' indexes. `draws` holds the round's uniform numbers: one, and then one for each client."""

    def spend(self, levels: Array, prices: Array, counts: Array, rounds: int) -> Spend:
        """The distribution of the run's spend, which confirmation holds within the budget."""
        return (independent_spend if self.independent else worst_spend)(levels, prices, counts, rounds)


class Independent(Schedule):
    """Each client by its own coin (Lu et al. 2025)."""

    independent = True

    def invite(self, draws: Array) -> Array:
        return np.flatnonzero(draws[1:] < self.levels)


class Systematic(Schedule):
    """Points a unit apart on the levels laid end to end, so that the cohort is within one of its mean."""

    def start(self, levels: Array, rewards: Array) -> None:
        super().start(levels, rewards)
        # Equal contracts lie side by side, which is what keeps a round's spend steady.
        self._ranks = np.unique(np.column_stack([levels, rewards]), axis=0, return_inverse=True)[1].ravel()

    def invite(self, draws: Array) -> Array:
        return systematic(self.levels, np.argsort(self._ranks + draws[1:] / 2), draws[0])

    def spend(self, levels: Array, prices: Array, counts: Array, rounds: int) -> Spend:
        return systematic_spend(levels, prices, counts, rounds)


def systematic(levels: Array, order: Array, offset: float) -> Array:
    """Lay the levels end to end in `order`, and invite those whose stretch holds `offset` + an integer."""
    points_passed = np.floor(np.cumsum(levels[order]) + (1 - offset))
    return np.sort(order[np.diff(points_passed, prepend=0) > 0])


SCHEDULES = {"independent": Independent, "systematic": Systematic}
