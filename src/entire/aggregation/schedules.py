"""Who is invited to a round. Every schedule invites client n with probability q_n, drawn afresh."""

import numpy as np

from entire.arrays import Array
from entire.randomness import Randomness


def systematic(participation: Array, order: Array, offset: float) -> Array:
    """Lay the levels end to end in `order`, and invite those whose stretch holds `offset` + an integer."""
    points_passed = np.floor(np.cumsum(participation[order]) + (1 - offset))
    return np.sort(order[np.diff(points_passed, prepend=0) > 0])


class Schedule:
    def __init__(self, name: str, participation: Array, reward: Array, randomness: Randomness) -> None:
        self._name, self._participation, self._randomness = name, participation, randomness
        # Equal contracts lie side by side, which is what keeps a systematic round's spend steady.
        _, ranks = np.unique(np.column_stack([participation, reward]), axis=0, return_inverse=True)
        self._ranks = ranks.ravel()

    def invite(self, round_number: int) -> Array:
        """The invitees' positions, rising."""
        draws = self._randomness.uniform(len(self._participation) + 1, "invitations", round_number)
        if self._name == "independent":
            return np.flatnonzero(draws[1:] < self._participation)
        return systematic(self._participation, np.argsort(self._ranks + draws[1:] / 2), draws[0])
