"""Where to split a leaf, if its histogram shows more than chance would."""

from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.trees.forest import Forest
from entire.trees.shape import COUNT, CURVATURE, GRADIENT, SQUARES

LEAST_LEAF = 8
_PER_LOG, _PER_CATEGORY = 1.05, 0.45
_COLUMN_LUCK, _CELL_LUCK = 0.5, 0.3


@dataclass(frozen=True)
class Split:
    """Whether each of a column's codes goes right, and the share of the leaf's rows that does.

    `proven` is the share of its gain that lies beyond chance.
    """

    column: int
    goes_right: Array
    share: float
    proven: float


def best_splits(histograms: Array, forest: Forest, caution: float, rng: np.random.Generator) -> list[Split | None]:
    """The split with the most gain beyond `caution` times what chance gives. Some luck makes the trees differ."""
    count, columns = len(histograms), np.repeat(np.arange(len(forest.cells)), forest.cells)
    totals, gaps = histograms[:, : forest.cells[0]].sum(axis=1, keepdims=True), histograms[:, forest.offsets]
    order, is_filled = _in_order(histograms, totals, forest, columns), histograms[:, :, COUNT] > 0
    below = histograms.reshape(-1, histograms.shape[2]).take(order + len(columns) * np.arange(count)[:, None], axis=0)
    below[:, forest.offsets] = 0
    for start, cells in zip(forest.offsets.tolist(), forest.cells.tolist(), strict=True):
        np.cumsum(running := below[:, start : start + cells], axis=1, out=running)
    by_chance = (caution * _by_chance(is_filled, forest)).astype(np.float32)[:, columns]
    ways = [below, below + gaps[:, columns]] if gaps[:, :, COUNT].any() else [below]
    gains = np.stack([_score(left, totals, by_chance) for left in ways], axis=1)
    scores = gains * rng.lognormal(0, _COLUMN_LUCK, (count, 1, len(forest.cells))).astype(np.float32)[:, :, columns]
    scores *= 1 - _CELL_LUCK * rng.random(scores.shape, np.float32)
    splits: list[Split | None] = []
    for slot, best in enumerate(scores.reshape(count, -1).argmax(axis=1)):
        way, cell = divmod(int(best), len(columns))
        if not scores[slot, way, cell] > 0:
            splits.append(None)
            continue
        column = columns[cell]
        own = slice(forest.offsets[column], forest.offsets[column] + forest.cells[column])
        share = 1 - ways[way][slot, cell, COUNT] / totals[slot, 0, COUNT]
        goes_right, unseen = np.empty(forest.cells[column], bool), ~is_filled[slot, own]
        if forest.shape.categories[column]:
            goes_right[order[slot, own] - own.start] = np.arange(own.start, own.stop) > cell
        else:  # The edge lies halfway through the empty bins.
            empty = np.argmin(np.append(unseen[cell - own.start + 1 :], False))
            goes_right[:], unseen[1:] = np.arange(own.start, own.stop) > cell + empty // 2 * (cell > own.start), False
        goes_right[0] = not way
        proven = gains[slot, way, cell] / _score(ways[way][slot, cell][None, None], totals[slot, None], np.zeros(()))
        splits.append(Split(int(column), np.where(unseen, share > 0.5, goes_right), float(share), proven.item()))
    return splits


def _in_order(histograms: Array, totals: Array, forest: Forest, columns: Array) -> Array:
    """Each column's cells: the gaps first, then numbers by size, or categories by their mean gradient."""
    order = np.tile(np.arange(len(columns)), (len(histograms), 1))
    is_category = (forest.shape.categories[columns] > 0) & (order[0] != forest.offsets[columns])
    if not (places := np.flatnonzero(is_category)).size:
        return order
    cells = histograms[:, places]
    usual = totals / np.maximum(totals[:, :, CURVATURE, None], 1e-30)
    pulls = cells[:, :, GRADIENT:] - cells[:, :, CURVATURE, None] * usual[:, :, GRADIENT:]
    room = cells[:, :, CURVATURE] + 5 / np.maximum(usual[:, :, COUNT], 1e-30) + 1e-30
    strongest = (pulls**2 / room[:, :, None]).sum(axis=1).argmax(axis=1)
    means = pulls[np.arange(len(cells)), :, strongest] / room
    order[:, places] = places[np.lexsort((means, np.broadcast_to(columns[places], means.shape)))]
    return order


def _by_chance(is_filled: Array, forest: Forest) -> Array:
    """About the highest score that noise gives in each (leaf, column). It grows with the splits to choose from."""
    shape, choices = forest.shape, np.maximum(np.add.reduceat(is_filled, forest.offsets, axis=1) - 1, 1)
    free = min(max(1, shape.outputs - 1), shape.directions)
    searched = np.log(len(forest.cells) * np.where(shape.categories, 1, choices)) + free - 1
    return np.asarray((_PER_LOG * searched + _PER_CATEGORY * (shape.categories > 0) * (choices - 1)) / free)


def _score(left: Array, totals: Array, by_chance: Array) -> Array:
    """Chance goes by the larger of two variances. An outlier misleads the first, and rare positives the second."""
    part = (left[:, :, CURVATURE] / np.maximum(totals[:, :, CURVATURE], 1e-20)).clip(0, 1)
    contrast = np.square(left[:, :, GRADIENT:] - part[:, :, None] * totals[:, :, GRADIENT:]).sum(axis=2)
    squares, own = totals[:, :, SQUARES], left[:, :, SQUARES]
    even = np.maximum(squares * part * (1 - part), 1e-20)
    variance = np.maximum(even, own * (1 - part) ** 2 + (squares - own) * part**2)
    fewer = np.minimum(left[:, :, COUNT], totals[:, :, COUNT] - left[:, :, COUNT])
    return np.asarray((contrast - by_chance * variance) * (fewer >= LEAST_LEAF) / even)
