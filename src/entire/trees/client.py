"""A client's round: from the model and its own rows to its message."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from entire.core.arrays import Array
from entire.data.rows import Rows
from entire.trees.design import Design
from entire.trees.forest import Forest
from entire.trees.kernel import add_histograms, leaves_of
from entire.trees.message import Message, empty_message
from entire.trees.objective import Objective, Terms
from entire.trees.scorer import Scorer
from entire.trees.shape import BINS, COUNT, CURVATURE, GRADIENT, SQUARES, Shape
from entire.trees.withholding import Floor, RarePairs, hide_crossed_waves, pool_cells, told_quantiles, withhold_leaves


class Client:
    """One holder of rows. Its message is a function of the model alone, so anyone with the rows can repeat it."""

    def __init__(self, shape: Shape, rows: Rows, min_count: int, class_weights: Sequence[float] | None = None) -> None:
        self.shape, self.scorer = shape, Scorer(rows.inputs[rows.rows])
        self.objective = Objective(shape, rows.targets[rows.rows], class_weights)
        self._groups = None if rows.own_groups is None else np.unique(rows.own_groups, return_inverse=True)[1]
        self._floor = Floor.of(rows, min_count)
        self.people = self._floor.people.sum().round()
        self._design: tuple[Design, Design, RarePairs] | None = None
        self._line: tuple[Array, Terms] | None = None

    def message(self, forest: Forest) -> Array:
        """Of too few rows, it is all 0."""
        vector, growing = empty_message(forest), forest.growing
        if not self._floor.is_met(self.people):
            return vector
        message, outputs = Message.of(vector, forest), self.scorer.settled_outputs(forest)
        leaves, values = leaves_of(self.scorer.codes, growing.routes), growing.values.copy()
        for own in leaves:
            outputs += values.take(own, axis=0)
        if self._line is None or self._line[0] is not self.scorer.line:
            self._line = self.scorer.line, self.objective.terms(self.scorer.line)
        terms, line = self.objective.terms(outputs), self._line[1]
        errors, agreement = np.vdot(terms.gradients, terms.gradients), self.agreement(outputs)
        message.heading[:] = len(outputs), self.people, terms.loss, line.loss, errors, agreement
        if not forest.has_bins:
            message.quantiles[:] = self._quantiles
        if forest.fits_line:
            self._add_line(message, forest, line)
        if len(leaves):
            self._add_trees(message, forest, leaves, terms)
        return vector

    def agreement(self, outputs: Array) -> float:
        """One group's rows count as one."""
        return float(self.objective.agreement(outputs) * np.sqrt(self.people / len(outputs)))

    @cached_property
    def _quantiles(self) -> Array:
        """Standardised, since single precision would blur a date."""
        numbers, scales = self.shape.numbers, self.shape.scales
        each = ((self.scorer.columns[:, place] - scales[place, 0]) / scales[place, 1] for place in numbers)
        return np.array([told_quantiles(column, self._floor) for column in each]).reshape(len(numbers), BINS + 1)

    def _told(self, forest: Forest) -> tuple[Design, RarePairs | None]:
        if self._floor.min_count == 1:
            return self.scorer.design, None
        if self._design is None or self._design[0] is not self.scorer.design:
            design = self.scorer.design.told(forest, self.scorer.codes, self._floor)
            self._design = self.scorer.design, design, design.rare_pairs(self._floor)
        return self._design[1:]

    def _add_line(self, message: Message, forest: Forest, line: Terms) -> None:
        """The linear part is fitted to the labels, and the trees to what it leaves."""
        design, rare_pairs = self._told(forest)
        message.slopes[:], hessians = design.sums(line.gradients, line.curvatures)
        upper = np.tri(self.shape.inputs, dtype=bool).T
        for told, hessian in zip(message.curvatures, hessians, strict=True):
            if rare_pairs:
                rare_pairs.hide(hessian)
            if rare_pairs and self.shape.bends:
                hide_crossed_waves(hessian, self.shape)
            told[:] = hessian[upper]

    def _add_trees(self, message: Message, forest: Forest, leaves: Array, terms: Terms) -> None:
        growing, codes, people = forest.growing, self.scorer.codes, self._floor.people
        mixed = terms.gradients @ mixing(forest)
        channels = np.empty((len(codes), GRADIENT + self.shape.directions), np.float32)
        channels[:, COUNT], channels[:, CURVATURE], channels[:, GRADIENT:] = people, terms.curvatures.sum(axis=1), mixed
        channels[:, SQUARES] = np.square(mixed).sum(axis=1) * self._likeness(mixed)
        slots = np.full(len(growing.nodes) + 1, -1, np.int32)  # The last is for rows that are withheld.
        slots[growing.open] = np.arange(len(growing.open))
        sums = np.zeros((message.leaves.shape[1], len(slots)))
        figures = np.ascontiguousarray([*terms.gradients.T, *terms.curvatures.T])
        for tree in leaves:
            own = tree.astype(np.intp)
            sums[0] += withhold_leaves(own, len(slots) - 1, self._floor)
            sums[1:] += [np.bincount(own, figure, len(slots)) for figure in figures]
            add_histograms(message.histograms, codes, forest.offsets, slots.take(own), channels)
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
