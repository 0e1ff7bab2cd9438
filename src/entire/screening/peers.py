"""What is usual among the clients heard from lately. It tells the screen how much its tests can see."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from entire.core.arrays import Array
from entire.screening.evidence import Evidence

_REMEMBERED = 48
MOST_HEARD = 1000
_SCATTER = 2654435761  # 2³² over the golden ratio.
_QUORUM = 2
_NORM = 2  # Its column.


@dataclass(frozen=True)
class Usual:
    """Figures that a good third of the clients reach, so that neither a few cheats nor a few odd clients set them.

    A figure is NaN if fewer than two clients have it. There are at least `clients` in the run, and `smallest` is
    the least norm of any that changed the model.
    """

    clients: float = 0
    smallest: float = math.nan
    examples: float = math.nan
    norm: float = math.nan
    peak: float = math.nan
    own_share: float = math.nan
    own_nearest: float = math.nan
    own_texture: float = math.nan
    left_share: float = math.nan
    left_nearest: float = math.nan
    left_texture: float = math.nan
    fit: float = math.nan
    freshness: float = math.nan
    bias_share: float = math.nan

    def grown_to(self, norms: list[float]) -> "Usual":
        """Gradients can grow fast as a model leaves a plateau. What nearly all of a round reach is no outlier."""
        norms = sorted(norm for norm in norms if norm > 0)
        return replace(self, peak=max(self.peak, norms[len(norms) // 4])) if len(norms) >= 4 else self


def figures(evidence: Evidence) -> tuple[float, ...]:
    """A row of the table: the client, and then what `Usual` has. One that never moved the model sets no size."""
    own, left = evidence.own, evidence.left
    sizes = (evidence.norm, evidence.peak) if evidence.peak else (math.nan, math.nan)
    remainders = (own.share, own.nearest, evidence.texture, *left)
    fits = (evidence.fit, evidence.freshness)
    return (evidence.client, evidence.examples, *sizes, *remainders, *fits, evidence.bias_share)


def thinned(heard: list[tuple[float, ...]]) -> list[tuple[float, ...]]:
    """Of a large round, a scattered sample, which is the same in whatever order the clients were heard."""
    return sorted(heard, key=lambda row: int(row[0]) * _SCATTER % 2**32)[:MOST_HEARD]


class Peers:
    """The latest figures of a round's clients, and of enough earlier ones to make up a few dozen."""

    def __init__(self, table: Array | None = None) -> None:
        self.table = np.empty((0, len(fields(Usual)) - 1)) if table is None else table
        moved = self.table[self.table[:, _NORM] > 0, _NORM]
        smallest = float(moved.min()) if len(moved) else math.nan
        clients = 1 + float(self.table[:, 0].max(initial=-1))
        self.usual = Usual(clients, smallest, *map(_reached, np.sort(self.table.T[1:])))

    def without(self, clients: set[int]) -> "Peers":
        return Peers(self.table[[client not in clients for client in self.table[:, 0].tolist()]]) if clients else self

    def joined_by(self, heard: list[tuple[float, ...]]) -> "Peers":
        if not heard:
            return self
        newest = np.array(sorted(thinned(heard)), dtype=float)
        earlier = self.table[~np.isin(self.table[:, 0], newest[:, 0])]
        return Peers(np.vstack([newest, earlier[: max(0, _REMEMBERED - len(newest))]]))


def _reached(ascending: Array) -> float:
    known = np.count_nonzero(ascending == ascending)
    return float(ascending[int(0.6 * known)]) if known >= _QUORUM else math.nan
