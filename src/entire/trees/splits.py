"""Where to split a leaf, if its histogram shows more than chance would."""

from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.trees.forest import Forest
from entire.trees.message import COUNT, CURVATURE, GRADIENT, SQUARES

K = dict(df=1.0, gain=0, plain=0, cellj=0.0, base=0.0, per_log=1.0, cat=0.64, leaf=8, jitter=0.0, deep=1.0)


@dataclass(frozen=True)
class Split:
    """Whether each of a column's codes goes right, and the share of the leaf's rows that does."""

    column: int
    goes_right: Array
    share: float


def best_splits(histograms: Array, levels, forest: Forest, rng) -> list[Split | None]:
    """For histograms in rows. A split is judged by how many deviations its sides' gradients lie apart."""
    count, columns = len(histograms), np.repeat(np.arange(len(forest.cells)), forest.cells)
    totals, gaps = histograms[:, : forest.cells[0]].sum(axis=1, keepdims=True), histograms[:, forest.offsets]
    order, is_filled = _in_order(histograms, totals, forest, columns), histograms[:, :, COUNT] > 0
    ordered = np.take_along_axis(histograms, order[:, :, None], axis=1)
    ordered[:, forest.offsets] = 0
    below = np.cumsum(ordered, axis=1)
    below -= below[:, forest.offsets][:, columns]
    choices = np.maximum(np.add.reduceat(is_filled, forest.offsets, axis=1) - 1, 1)
    by_chance = K["base"] + K["per_log"] * np.log(len(forest.cells) * np.where(forest.shape.categories, 1, choices))
    by_chance += K["cat"] * (forest.shape.categories > 0) * (choices - 1)
    by_chance *= np.where(levels > 0, K["deep"], 1)[:, None]
    free = min(max(1, forest.shape.outputs - 1), forest.shape.directions)
    by_chance = K['g'] * (by_chance + K['df'] * K['per_log'] * (free - 1)) / free
    ways = [below, below + gaps[:, columns]] if gaps[:, :, COUNT].any() else [below]
    scores = np.stack([_score(left, totals, by_chance[:, columns]) for left in ways], axis=1)
    if K["jitter"]:
        scores *= np.exp(K["jitter"] * rng.standard_normal((count, 1, len(forest.cells))))[:, :, columns]
    if K["cellj"]:
        scores *= 1 - K["cellj"] * rng.random(scores.shape, dtype=np.float32)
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
        splits.append(Split(int(column), np.where(unseen, share > 0.5, goes_right), float(share)))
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


def _score(left: Array, totals: Array, chance) -> Array:
    """The variance is the larger of two estimates. One outlier misleads the first, and a lack of positives the second."""
    part = (left[:, :, CURVATURE] / np.maximum(totals[:, :, CURVATURE], 1e-30)).clip(0, 1)
    contrast = np.square(left[:, :, GRADIENT:] - part[:, :, None] * totals[:, :, GRADIENT:]).sum(axis=2)
    squares, own = totals[:, :, SQUARES], left[:, :, SQUARES]
    variance = np.maximum(squares * part * (1 - part), own * (1 - part) ** 2 + (squares - own) * part**2)
    if K['plain']:
        variance = squares * part * (1 - part)
    fewer = np.minimum(left[:, :, COUNT], totals[:, :, COUNT] - left[:, :, COUNT])
    excess = contrast - chance * variance
    return np.asarray(np.where(fewer >= K["leaf"], excess / np.maximum(squares * part * (1 - part) if K["gain"] else variance, 1e-30), -np.inf))
