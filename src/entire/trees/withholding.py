"""Where `min_count` is kept. Too few rows are never told on their own, but with others, so no subtraction finds them.

`people` gives each row 1 / the rows of its group, so rows that weigh over `min_count` − 1 are of `min_count` groups.
"""

from dataclasses import dataclass, replace

import numpy as np

from entire.core.arrays import Array
from entire.data.rows import Rows
from entire.trees.forest import Forest
from entire.trees.shape import BINS, COUNT, Shape


@dataclass(frozen=True)
class Floor:
    """The least that a figure may rest on, and what each row counts towards it."""

    min_count: int
    people: Array

    @classmethod
    def of(cls, rows: Rows, min_count: int) -> "Floor":
        if rows.own_groups is None:
            return cls(min_count, np.ones(len(rows)))
        _, groups, sizes = np.unique(rows.own_groups, return_inverse=True, return_counts=True)
        return cls(min_count, 1 / sizes[groups])

    def is_met(self, counts: Array) -> Array:
        return counts > self.min_count - 0.99

    def is_short(self, counts: Array) -> Array:
        """Some, but too few."""
        return (counts > 1e-7) & ~self.is_met(counts)


def withhold_leaves(leaves: Array, nowhere: int, floor: Floor) -> Array:
    """Move the rows of one tree's small leaves to `nowhere`, and give each leaf's count.

    If those are too few themselves, some of the largest leaf go with them.
    """
    counts = np.bincount(leaves, floor.people, nowhere + 1)
    if not (is_short := floor.is_short(counts)).any():
        return counts
    if floor.is_short(withheld := counts[is_short].sum()):
        rows = np.flatnonzero(leaves == (largest := counts.argmax()))
        rows = rows[: 1 + np.count_nonzero(~floor.is_met(withheld + floor.people[rows].cumsum()))]
        leaves[rows], counts[largest] = nowhere, counts[largest] - floor.people[rows].sum()
        is_short[largest] = not floor.is_met(counts[largest])
    leaves[is_short[leaves]] = nowhere
    return np.asarray(counts * ~is_short)


def pool_cells(histograms: Array, forest: Forest, floor: Floor) -> None:
    """Neighbouring bins are joined at their mean. Rare categories are joined in the gaps' cell.

    If that has too few, it joins the column's largest.
    """
    _, cells, channels = histograms.shape
    short = np.add.reduceat(floor.is_short(histograms[:, :, COUNT]), forest.offsets, axis=1)
    slots, columns = np.nonzero(short)
    for are_numbers in (True, False):
        if not (chosen := (forest.shape.categories[columns] == 0) == are_numbers).any():
            continue
        widths, flat = forest.cells[columns[chosen]], histograms.reshape(-1, channels)
        codes = np.arange(widths.max())[:, None]
        inside, starts = codes < widths, slots[chosen] * cells + forest.offsets[columns[chosen]]
        places = starts + codes * inside
        counts = flat[places, COUNT] * inside
        homes = _among_neighbours(counts, floor) if are_numbers else np.where(floor.is_met(counts), codes, 0)
        homes = _without_few_gaps(homes, counts, floor)
        moves = (homes != codes) & (counts > 0)
        sources, targets = places[moves], (starts + homes)[moves]
        moved, flat[sources] = flat[sources], 0
        np.add.at(flat.ravel(), (targets[:, None] * channels + np.arange(channels)).ravel(), moved.ravel())


def _among_neighbours(counts: Array, floor: Floor) -> Array:
    """The bin at which each is told. `counts` is by (code, histogram), and a short last group joins the one before."""
    codes, each = np.arange(len(counts))[:, None], np.arange(counts.shape[1])
    ends, gathered = np.zeros(counts.shape, bool), np.zeros(len(each), counts.dtype)
    for code in range(1, len(counts)):
        gathered += counts[code]
        ends[code] = full = floor.is_met(gathered)
        gathered[full] = 0
    full = ends.sum(axis=0)
    groups = np.minimum(np.cumsum(ends, axis=0) - ends, np.maximum(full - 1, 0)) * len(each) + each
    sizes, moments = (np.bincount(groups[1:].ravel(), one[1:].ravel(), groups.size) for one in (counts, counts * codes))
    homes = np.rint(moments / np.maximum(sizes, 1e-30)).astype(np.int64)[groups]
    return np.asarray(homes * (codes > 0) * (full > 0))


def _without_few_gaps(homes: Array, counts: Array, floor: Floor) -> Array:
    largest = homes[(counts * (homes > 0)).argmax(axis=0), np.arange(counts.shape[1])]
    return np.where((homes == 0) & floor.is_short((counts * (homes == 0)).sum(axis=0)), largest, homes)


def told_categories(places: Array, floor: Floor) -> Array:
    """By the same rule, for a whole column. None is −1."""
    codes = places.astype(np.int64) + 1
    counts = np.bincount(codes, floor.people)[:, None]
    homes = np.where(floor.is_met(counts), np.arange(len(counts))[:, None], 0)
    return np.asarray(_without_few_gaps(homes, counts, floor)[codes, 0] - 1)


def told_bins(codes: Array, floor: Floor) -> Array:
    """By the same rule, for a whole column of numbers."""
    counts = np.bincount(codes, floor.people)[:, None]
    return np.asarray(_without_few_gaps(_among_neighbours(counts, floor), counts, floor)[codes, 0])


def told_numbers(numbers: Array, floor: Floor) -> Array:
    """If only a few differ from the value that most have, a sum over the column would be theirs. They count as usual.

    Where no value is that common, the sum rests on all the rows, and their median would be one row's own.
    """
    usual = np.quantile(numbers, 0.5, method="inverted_cdf", weights=None if floor.people.min() == 1 else floor.people)
    others = floor.people @ (numbers != usual)
    return np.full_like(numbers, usual) if floor.is_short(others) and 2 * others <= floor.people.sum() else numbers


def told_quantiles(numbers: Array, floor: Floor) -> Array:
    """The means of equally large groups of neighbouring numbers, and a 1. All is 0 if there are too few."""
    order = np.argsort(numbers, kind=None if floor.people.min() == 1 else "stable")  # Ties differ only in weight.
    order = order[: np.count_nonzero(~np.isnan(numbers))]
    weights = floor.people[order]
    if not (count := min(BINS, int(weights.sum() / floor.min_count + 1e-9))):
        return np.zeros(BINS + 1)
    groups = np.minimum((np.cumsum(weights) - weights / 2) * count // weights.sum(), count - 1).astype(np.int64)
    sums = np.bincount(groups, told_numbers(numbers[order], replace(floor, people=weights)))
    return np.append((sums / np.bincount(groups))[np.arange(BINS) * count // BINS], 1)


@dataclass(frozen=True)
class RarePairs:
    """The pairs of inputs whose joint curvature would tell of a few rows: those in which both stand out, or only one.

    It is replaced by what their own curvatures suggest. That slows the fit a little, and does not change its end.
    """

    inputs: Array
    usual: Array
    is_rare: Array
    correlations: Array
    damping: Array

    @classmethod
    def of(cls, inputs: Array, usual: Array, signs: Array, together: Array, floor: Floor) -> "RarePairs":
        """For inputs that mostly have their `usual` value. `together` counts the rows in which both do not."""
        alone, most = together.diagonal()[:, None], floor.min_count - 1
        fewer, by_chance = np.minimum(alone, alone.T), alone * alone.T / floor.people.sum()
        seldom, nearly_always = floor.is_short(together), floor.is_short(fewer - together)
        told = np.where(seldom, by_chance.clip(1, most), fewer - (fewer - by_chance).clip(1, most))
        is_rare, roots = seldom | nearly_always, np.sqrt(np.maximum(alone, 1))
        damping = np.sqrt(is_rare.sum(axis=1)) / np.maximum(alone[:, 0], 1)
        return cls(inputs, usual, is_rare, told * np.outer(signs, signs) / (roots * roots.T), damping)

    def hide(self, curvature: Array) -> None:
        block, total, sums = np.ix_(self.inputs, self.inputs), curvature[0, 0], curvature[0, self.inputs]
        shift = np.outer(self.usual, sums)
        beyond_usual = curvature[block] - shift - shift.T + total * np.outer(self.usual, self.usual)
        own = beyond_usual.diagonal().clip(min=0)
        suggested = self.correlations * np.sqrt(np.outer(own, own))
        curvature[block] += self.is_rare * (suggested - beyond_usual) + np.diag(self.damping * own)


def hide_crossed_waves(curvature: Array, shape: Shape) -> None:
    """Two columns' waves would resolve the rows into cells of a few. So each column's are told beside it alone.

    They meet other inputs only as far as the number and its gaps explain them. That too slows the fit, and no more.
    """
    own = shape.linear_starts[: len(shape.numbers), None] + np.arange(1 + shape.bends)
    plain, waves = np.insert(own[:, :2], 0, 0, axis=1), own[:, 2:]

    def block(rows: Array, columns: Array) -> tuple[Array, Array]:
        return rows[:, :, None], columns[:, None, :]

    inverse = np.linalg.pinv(curvature[block(plain, plain)], 1e-5, hermitian=True)
    explained = curvature[block(waves, plain)] @ inverse
    rest = curvature[block(waves, waves)] - explained @ curvature[block(plain, waves)]
    numbers, sums = own[:, 0], curvature[0, own[:, 0]]
    spread = curvature[np.ix_(numbers, numbers)] - np.outer(sums, sums) / (curvature[0, 0] + 1e-30)
    deviations = np.sqrt(spread.diagonal().clip(min=1e-9))
    # Alike columns' waves pull the same way, and would overshoot together.
    overlap = (np.abs(spread / np.outer(deviations, deviations)).clip(max=1) ** 3).sum(axis=1).clip(min=1)
    for side in (curvature, curvature.T):
        side[waves] = explained @ side[plain]
    curvature[block(waves, waves)] += overlap[:, None, None] * rest
