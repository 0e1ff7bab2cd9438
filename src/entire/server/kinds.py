"""Weights that even out the kinds of client in a small sample. Clients of one kind send updates that point alike."""

from collections.abc import Iterable

import numpy as np

from entire.core.arrays import Array

MOST_UPDATES = 200  # That are carried into the next round. More than these sample the kinds well enough.
_COMPARED = 4096  # Of an update's values.
# Chosen on a validation split.
_RECENCY = 0.15  # An update's weight against an alike one that is a round newer.
_PRIOR = 6  # Clients that each kind is credited with, beside those that were heard.
_OLDEST = 100  # Rounds. Beyond them a weight would underflow.


def weights(updates: Iterable[Array], ages: Array, masses: Array) -> Array:
    """They sum to 1. `ages` are in rounds, and `masses` say how much of the data each update stands for.

    A kind's share follows its mass, drawn towards an equal share. Its updates split that share by their recency.
    """
    likeness, recency = _likeness(updates), _RECENCY ** np.minimum(ages, _OLDEST)
    shares = (likeness @ (masses / masses.mean()) + _PRIOR) * recency / (likeness @ recency)
    return np.asarray(shares / shares.sum())


def _likeness(updates: Iterable[Array]) -> Array:
    """For each pair, the square of their cosine if it is positive."""
    rows = np.array([one[np.linspace(0, len(one) - 1, min(len(one), _COMPARED), dtype=int)] for one in updates], float)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300
    likeness = np.maximum(rows @ rows.T, 0) ** 2
    np.fill_diagonal(likeness, 1)
    return np.asarray(likeness)
