"""Who is invited to a round."""

import math
from abc import ABC, abstractmethod

import numpy as np

from entire.contracts.spend import Spend, independent_spend, systematic_spend, worst_spend
from entire.core.arrays import Array
from entire.core.randomness import Randomness

_LONGEST_CYCLE = 1000


class Schedule(ABC):
    """A rule that invites each client with the probability of its level.

    Subclass it for one of your own. It keeps nothing between rounds.
    """

    #: Each client is invited by a draw of its own, which `[privacy]` needs and which steadies the spend.
    independent = False

    def start(self, levels: Array, rewards: Array) -> None:
        """Called when a run starts or resumes, with each client's confirmed level and reward."""
        self.levels, self.rewards = levels, rewards

    def round_draws(self, source: Randomness, round_number: int) -> Array:
        """What `invite` is given: fresh numbers in every round."""
        return source.uniform(len(self.levels) + 1, "invitations", round_number)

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


class Spread(Systematic):
    """`Systematic`, with a cycle of rounds that reaches most clients once, and few of them twice.

    A cycle keeps one order of the clients, and its rounds take their offsets from equal parts of (0, 1), shuffled.
    So each round alone is `Systematic`'s, and the bound on their spend holds for a stratified sample too.
    """

    def round_draws(self, source: Randomness, round_number: int) -> Array:
        clients, (cycle, place, length) = int(np.count_nonzero(self.levels)), self._in_cycle(round_number)
        key = cycle, clients  # A departure changes the levels by what was spent, so what follows is drawn anew.
        draws = source.uniform(len(self.levels) + 1, "cycle's order", *key)
        part = source.permutation(length, "cycle's parts", *key)[place]
        draws[0] = (part + source.uniform(1, "invitations", round_number)[0]) / length
        return draws

    def _in_cycle(self, round_number: int) -> tuple[int, int, int]:
        """Its number, the round's place in it, and its length."""
        clients = np.count_nonzero(self.levels)
        length = math.ceil(clients / max(self.levels.sum(), clients / _LONGEST_CYCLE)) if clients else 1
        return *divmod(round_number - 1, length), length


class Rota(Spread):
    """`Spread`, with the period's `rounds` as its cycle. So a client's turns are within two of what it signed for."""

    rounds = range(1, 2)

    def _in_cycle(self, round_number: int) -> tuple[int, int, int]:
        return self.rounds.start, (round_number - self.rounds.start) % len(self.rounds), len(self.rounds)


def systematic(levels: Array, order: Array, offset: float) -> Array:
    """Lay the levels end to end in `order`, and invite those whose stretch holds `offset` + an integer."""
    points_passed = np.floor(np.cumsum(levels[order]) + (1 - offset))
    return np.sort(order[np.diff(points_passed, prepend=0) > 0])


SCHEDULES = {"independent": Independent, "systematic": Systematic, "spread": Spread, "rota": Rota}
