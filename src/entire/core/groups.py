"""Count what `min_count` counts: groups of rows, such as patients. Where `groups` is None, each row is its own."""

import numpy as np

from entire.core.arrays import Array


def count_groups(groups: Array | None, chosen: Array) -> int:
    """Among the rows of a mask."""
    return int(np.count_nonzero(chosen)) if groups is None else len(np.unique(groups[chosen]))


def groups_by_place(groups: Array | None, places: Array) -> Array:
    """As `np.bincount(places)`, but a group counts once in each place."""
    if groups is None or not len(places):
        return np.bincount(places)
    width = int(groups.max()) + 1
    return np.bincount(np.unique(places.astype(np.int64) * width + groups) // width)


def groups_at(groups: Array | None, rows: Array) -> Array | None:
    return None if groups is None else groups[rows]


def rows_by_owner(owners: Array) -> tuple[list[str], list[Array]]:
    """The distinct owners in order, and the rows of each."""
    names, codes, counts = np.unique(owners, return_inverse=True, return_counts=True)
    return [str(name) for name in names], np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
