"""A client's round: from the model and its own rows to its message."""

from functools import cached_property

import numpy as np

from entire.core.arrays import Array
from entire.trees.design import Design
from entire.trees.forest import Forest
from entire.trees.kernel import add_histograms, leaves_of
from entire.trees.message import COUNT, CURVATURE, GRADIENT, SQUARES, Message, empty_message
from entire.trees.objective import Objective
from entire.trees.shape import Shape
from entire.trees.withholding import Floor, RarePairs, pool_cells, told_leaves, told_quantiles


class Scorer:
    """A model's outputs on some rows. It keeps what the next round's model will share with this one's."""

    def __init__(self, shape: Shape, columns: Array) -> None:
        self.columns, self.design = columns, Design.of(shape, columns)
        self._known: Forest | None = None

    def settled_outputs(self, forest: Forest) -> tuple[Array, Array]:
        """The linear part's and the grown trees'. It brings `codes` up to date."""
        known, self._known = self._known, None
        if known is None or not np.array_equal(known.linear, forest.linear):
            self._line = self.design.outputs(forest.linear)
        has_codes = known is not None and np.array_equal(known.edges, forest.edges)
        if not has_codes:
            self.codes = forest.codes(self.columns)
        start = known.grown if known and has_codes else 0
        if not (known and 0 < start <= forest.grown and np.array_equal(known.nodes[:start], forest.nodes[:start])):
            start, self._trees = 0, np.zeros_like(self._line)
        if start < forest.grown:
            forest.part(start, forest.grown).add_trees(self._trees, self.codes)
        self._known = forest
        return self._line, self._trees

    def outputs(self, forest: Forest) -> Array:
        outputs = np.add(*self.settled_outputs(forest))
        forest.growing.add_trees(outputs, self.codes)
        return np.asarray(outputs)


class Client:
    """One holder of rows. Its message is a function of the model alone, so anyone with the rows can repeat it."""

    def __init__(self, shape: Shape, columns: Array, targets: Array, groups: Array | None, min_count: int) -> None:
        self.shape, self.scorer, self.objective = shape, Scorer(shape, columns), Objective(shape, targets)
        self._groups = None if groups is None else np.unique(groups, return_inverse=True)[1]
        people = np.ones(len(columns)) if self._groups is None else 1 / np.bincount(self._groups)[self._groups]
        self._floor = Floor(min_count, people)

    def message(self, forest: Forest) -> Array:
        vector, growing = empty_message(forest), forest.growing
        message, (line, trees) = Message.of(vector, forest), self.scorer.settled_outputs(forest)
        leaves, outputs, values = leaves_of(self.scorer.codes, growing.routes), line + trees, growing.values.copy()
        for own in leaves:
            outputs += values.take(own, axis=0)
        gradients, curvatures = self.objective.derivatives(outputs)
        message.heading[:] = len(outputs), self.objective.loss(outputs), 0
        if not forest.has_bins:
            message.quantiles[:] = self._quantiles
        if forest.fits_line:
            self._add_line(message, line)
        if len(leaves):
            self._add_trees(message, forest, leaves, gradients, curvatures)
        return vector

    @cached_property
    def _quantiles(self) -> Array:
        """Standardised, since single precision would blur a date."""
        numbers, scales = self.shape.numbers, self.shape.scales
        each = ((self.scorer.columns[:, place] - scales[place, 0]) / scales[place, 1] for place in numbers)
        return np.array([told_quantiles(column, self._floor) for column in each]).reshape(len(numbers), -1 if len(numbers) else 65)

    @cached_property
    def _told(self) -> tuple[Design, RarePairs | None]:
        if self._floor.min_count == 1:
            return self.scorer.design, None
        design = self.scorer.design.told(self._floor)
        return design, design.rare_pairs(self._floor)

    def _add_line(self, message: Message, line: Array) -> None:
        """The linear part is fitted to the labels, and the trees to what it leaves."""
        (design, rare_pairs), (gradients, curvatures) = self._told, self.objective.derivatives(line)
        message.heading[2] = self.objective.loss(line)
        message.slopes[:], hessians = design.sums(gradients, curvatures)
        upper = np.tri(self.shape.inputs, dtype=bool).T
        for told, hessian in zip(message.curvatures, hessians, strict=True):
            if rare_pairs:
                rare_pairs.hide(hessian)
            told[:] = hessian[upper]

    def _add_trees(self, message: Message, forest: Forest, leaves: Array, gradients: Array, curvatures: Array) -> None:
        growing, codes, people = forest.growing, self.scorer.codes, self._floor.people
        leaves, mixed = told_leaves(leaves, codes, growing, self._floor), gradients @ mixing(forest)
        terms = np.empty((len(codes), GRADIENT + self.shape.directions), np.float32)
        terms[:, COUNT], terms[:, CURVATURE], terms[:, GRADIENT:] = people, curvatures.sum(axis=1), mixed
        terms[:, SQUARES] = np.square(mixed).sum(axis=1) * self._likeness(mixed)
        slots = np.full(len(growing.nodes) + 1, -1, np.int32)
        slots[growing.open] = np.arange(len(growing.open))
        sums, figures = np.zeros((message.leaves.shape[1], len(slots))), (people, *gradients.T, *curvatures.T)
        for own in leaves:
            add_histograms(message.histograms, codes, forest.offsets, slots.take(own), terms)
            own = own.astype(np.intp)
            sums += [np.bincount(own, figure, len(slots)) for figure in figures]
        message.leaves[:] = sums.T[growing.leaves]
        if self._floor.min_count > 1:
            pool_cells(message.histograms, forest, self._floor)

    def _likeness(self, gradients: Array) -> float:
        """By how much a sum varies more than it would if one group's rows were independent."""
        if self._groups is None:
            return 1.0
        by_group = sum(np.square(np.bincount(self._groups, own)).sum() for own in gradients.T)
        return max(1.0, float(by_group / (np.square(gradients).sum() or 1)))


def mixing(forest: Forest) -> Array:
    """From the outputs' gradients to a histogram's. Of many classes, it is drawn anew as the model grows."""
    outputs, directions = forest.shape.outputs, forest.shape.directions
    if outputs <= directions:
        return np.eye(outputs, directions)
    return np.random.RandomState(len(forest.nodes)).choice([-1.0, 1.0], (outputs, directions))
