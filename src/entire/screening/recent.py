"""The latest updates of all clients, against which copies show."""

from typing import NamedTuple

import numpy as np

from entire.core.arrays import Array
from entire.core.state import State
from entire.screening.evidence import Past
from entire.screening.geometry import direction, norm

_KEPT = 128  # Of earlier rounds, and as many of this one.
_NEAREST = 4
_SAME_DATA = 0.99  # The cosine of two updates from one model.
_SHUFFLING = 20  # Times the floor: as close as shuffling leaves two updates on the same data.


class Sent(NamedTuple):
    """An update of this round: who sent it, its grid, and the length of the correction that went with it."""

    client: int
    examples: int
    commitment: str | None
    grid: Array
    correction: float

    def matches(self, other: "Sent", floor: float) -> bool:
        return norm(self.grid - other.grid) < min(_SHUFFLING * floor, 0.05) * norm(self.grid)


class RecentUpdates:
    """A bounded pool of grids. Each client's latest update is kept before anyone's older ones."""

    def __init__(self, width: int, state: State) -> None:
        self._state, self._grids = state, np.zeros((2 * _KEPT, width), np.float32)  # Whole numbers.
        self._lengths = np.ones(2 * _KEPT, np.int64)
        labels, grids = state.get("screen/recent/labels"), state.get("screen/recent/grids")
        self._open(
            np.empty((0, 3), np.int64) if labels is None else labels, self._grids[:0] if grids is None else grids
        )

    def _open(self, labels: Array, grids: Array) -> None:
        self._senders, self._ages, self._lengths[: len(labels)] = labels.T
        self._earlier, self._arrived = len(labels), 0
        self._grids[: len(grids)] = grids
        self._sent: dict[int, Sent] = {}  # By row.

    def add(self, sent: Sent) -> None:
        row = self._earlier + self._arrived % _KEPT
        self._sent[row], self._grids[row] = sent, direction(sent.grid)
        self._lengths[row] = round(norm(self._grids[row].astype(float)))
        self._arrived += 1

    def sources(self, grid: Array, most: int) -> tuple[Array, Sent | None]:
        """What an update could be made of: those most like it, then the latest. Also the likest of this round."""
        earlier, grids = self._earlier, self._grids[: self._earlier + len(self._sent)]
        likeness = np.abs(grids @ (grid / norm(grid)).astype(np.float32)) / self._lengths[: len(grids)]
        nearby = [self._sent[earlier + place] for place in np.argsort(-likeness[earlier:])[:_NEAREST].tolist()]
        likest = min(nearby, key=lambda sent: norm(sent.grid - grid), default=None)
        if len(grids) <= most:
            return grids, likest
        newest = earlier + (self._arrived - 1 - np.arange(min(len(self._sent), most // 2))) % _KEPT
        order = [*np.argsort(-likeness)[:_NEAREST].tolist(), *newest.tolist(), *range(min(earlier, most))]
        return grids[list(dict.fromkeys(order))[:most]], likest

    def cannot_be_twins(self, sent: Sent, original: Sent, past: Past, precision: float) -> bool:
        """Clients with the same data send the same update whenever they are sent the same, and only then."""
        exact = norm(sent.grid - original.grid) < precision / 20
        steered_apart = abs(sent.correction - original.correction) > 1e-3 * norm(sent.grid)
        return bool(
            past.copied
            or sent.examples != original.examples
            or (exact and (steered_apart or sent.commitment != original.commitment))
            or self._differed(original.client, sent.client)
            or self._differed(original.client, int(past.twin))
        )

    def _differed(self, one: int, other: int) -> bool:
        """Whether two clients have answered one model with different updates."""
        ones, others = np.flatnonzero(self._senders == one), np.flatnonzero(self._senders == other)
        cosines = (self._grids[ones] / self._lengths[ones, None]) @ (self._grids[others].T / self._lengths[others])
        return bool((cosines < _SAME_DATA)[self._ages[ones, None] == self._ages[others]].any())

    def close_round(self, failed: set[int]) -> None:
        new = [row for row, sent in self._sent.items() if sent.client not in failed]
        senders = np.append(np.array([self._sent[row].client for row in new], np.int64), self._senders)
        ages = np.append(np.zeros(len(new), np.int64), self._ages + 1)
        superseded = ((senders[:, None] == senders) & (ages[:, None] > ages)).any(axis=1)
        kept = np.lexsort((senders, ages, superseded))[:_KEPT]
        rows = np.append(np.array(new, np.int64), np.arange(self._earlier))[kept]
        labels = self._state["screen/recent/labels"] = np.column_stack([senders[kept], ages[kept], self._lengths[rows]])
        self._open(labels, self._grids[rows])
        self._state["screen/recent/grids"] = self._grids[: len(rows)].astype(np.int16)
