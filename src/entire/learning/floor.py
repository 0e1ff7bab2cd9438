"""`min_count` for a client's figures: each count that it sends, and each that is left over, is 0 or at least that."""

import numpy as np

from entire.arrays import Array


def pooled(places: Array, min_count: int) -> Array:
    """Each row's group. Neighbouring places share one until it is large enough, and a short last one joins in."""
    _, own, counts = np.unique(places, return_inverse=True, return_counts=True)
    groups, group, rows = [], 0, 0
    for count in counts.tolist():
        groups.append(group)
        rows += count
        if rows >= min_count:
            group, rows = group + 1, 0
    return np.asarray(np.minimum(groups, max(0, group - 1))[own])


def told_apart(labels: Array, min_count: int) -> Array:
    """Which rows may be counted by class.

    Those of a rare class may not. If they are too few, the total would give their number away, so rows of the
    largest class are held back with them.
    """
    counts = np.bincount(labels)
    told = counts[labels] >= min_count
    if 0 < (lacking := min_count - np.count_nonzero(~told)) < min_count:
        largest = np.flatnonzero(labels == counts.argmax())
        can_spare = len(largest) - lacking >= min_count
        told[largest[np.arange(lacking) * len(largest) // lacking] if can_spare else largest] = False
    return np.asarray(told)
