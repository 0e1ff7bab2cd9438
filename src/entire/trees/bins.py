"""The edges of each column's bins, from the clients' quantiles."""

import numpy as np

from entire.core.arrays import Array
from entire.trees.forest import NO_EDGE
from entire.trees.shape import BINS, Shape

_POINTS = 8 * BINS


def no_sketch(shape: Shape) -> Array:
    """For each column of numbers: some of its standardised values, and the share of the rows that each stands for."""
    return np.zeros((len(shape.numbers), 2, _POINTS))


def with_quantiles(sketch: Array, quantiles: Array, weight: float) -> Array:
    """With one more client's."""
    joined = np.zeros_like(sketch)
    for new, (points, masses), told in zip(joined, sketch, quantiles.astype(np.float64), strict=True):
        masses = np.append(masses, np.full(BINS, weight * (told[-1] > 0)))
        points, places = np.unique(np.append(points, told[:-1].round(6))[masses > 0], return_inverse=True)
        masses = np.bincount(places, masses[masses > 0])
        if len(points) > _POINTS:
            ends = _even_cuts(masses, _POINTS)
            points, masses = points[ends], np.diff(np.cumsum(masses)[ends], prepend=0)
        new[:, : len(points)] = points, masses
    return joined


def edges_of(sketch: Array, shape: Shape) -> Array:
    """Each lies halfway between two of the sketch's values. A very common value takes up only one bin."""
    edges = np.full((len(shape.numbers), BINS - 2), NO_EDGE)
    for own, (points, masses), (mean, deviation, *ends) in zip(edges, sketch, shape.scales[shape.numbers], strict=True):
        points, masses = points[masses > 0], np.minimum(masses, masses.sum() / BINS)[masses > 0]
        cuts = np.arange(len(points) - 1) if len(points) < BINS else _even_cuts(masses, BINS - 1)[:-1]
        found = np.unique((mean + deviation * (points[cuts] + points[cuts + 1]) / 2).clip(*ends).astype(np.float32))
        own[: len(found)] = found
    return edges


def _even_cuts(masses: Array, parts: int) -> Array:
    """The last place of each of up to so many parts of equal mass."""
    total = np.cumsum(masses)
    return np.unique(np.append(np.searchsorted(total, total[-1] * np.arange(1, parts) / parts), len(masses) - 1))
