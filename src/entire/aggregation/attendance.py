"""Who has been invited and who has delivered, and the availability that this implies."""

import numpy as np

from entire.arrays import Array


class Attendance:
    def __init__(self, clients: int) -> None:
        self.invited = np.zeros(clients, dtype=np.int64)
        self.accepted = np.zeros(clients, dtype=np.int64)
        self.misses_in_a_row = np.zeros(clients, dtype=np.int64)

    def record(self, invited: Array, accepted: Array) -> None:
        self.invited[invited] += 1
        self.accepted[accepted] += 1
        self.misses_in_a_row[invited] += 1
        self.misses_in_a_row[accepted] = 0

    def availability(self, clients: Array, floor: float) -> Array:
        """(accepted + 1) / (invited + 1). The floor bounds the weight of a client that returns."""
        return np.asarray(np.maximum((self.accepted[clients] + 1) / (self.invited[clients] + 1), floor))
