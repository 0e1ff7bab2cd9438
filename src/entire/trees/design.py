"""Rows as the linear part takes them: a 1, each standardised number with its bends, and an input for each category."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.trees.forest import Forest
from entire.trees.shape import Shape
from entire.trees.withholding import Floor, RarePairs, told_bins, told_categories, told_numbers

_VALUES_AT_ONCE = 2**19


@dataclass(frozen=True)
class Design:
    """`numbers` begins with the 1s, and a gap's number is 0. `places` has each categorical column's category, or −1."""

    shape: Shape
    numbers: Array
    places: Array

    @classmethod
    def of(cls, forest: Forest, columns: Array, codes: Array) -> "Design":
        shape = forest.shape
        count = np.count_nonzero(shape.categories[shape.linear_columns] == 0)
        numbers = np.ones((len(columns), shape.linear_starts[count]), np.float32)
        for place, column in zip(shape.linear_starts, shape.linear_columns[:count], strict=False):
            (edges, heights), given = shape.steps(column), columns[:, column].astype(np.float32)
            numbers[:, place] = np.where(np.isnan(given), 0, heights[np.searchsorted(edges, given, side="right")])
            if shape.bends:
                numbers[:, place + 1 : place + 1 + shape.bends] = forest.bends(column)[codes[:, column]]
        return cls(shape, numbers, columns[:, shape.linear_columns[count:]].astype(np.int16))

    def told(self, forest: Forest, codes: Array, floor: Floor) -> "Design":
        """Without what rests on too few rows. Bends follow the bins as a histogram tells them, and so show no more."""
        design, bends = Design(self.shape, self.numbers.copy(), self.places.copy()), self.shape.bends
        for place, column in zip(self.shape.linear_starts, self.shape.numbers if bends else (), strict=False):
            design.numbers[:, place + 1 : place + 1 + bends] = forest.bends(column)[told_bins(codes[:, column], floor)]
        for part, rule in ((design.numbers, told_numbers), (design.places, told_categories)):
            for inputs in part.T:
                inputs[:] = rule(inputs, floor)
        return design

    def pieces(self) -> Iterator[tuple[slice, Array]]:
        """Some rows at a time, with all their inputs."""
        width, length = self.numbers.shape[1], max(256, _VALUES_AT_ONCE // self.shape.inputs)
        starts = self.shape.linear_starts[-1 - self.places.shape[1] :]
        for start in range(0, len(self.numbers), length):
            inputs = self.numbers[rows := slice(start, start + length)]
            if self.places.size:
                inputs = np.hstack([inputs, np.zeros((len(inputs), self.shape.inputs - width), np.float32)])
                row, column = np.nonzero(self.places[rows] >= 0)
                inputs[row, starts[column] + self.places[rows][row, column]] = 1
            yield rows, inputs

    def outputs(self, linear: Array) -> Array:
        return np.concatenate([inputs @ linear.astype(np.float32) for _, inputs in self.pieces()]).astype(np.float64)

    def rare_pairs(self, floor: Floor) -> RarePairs:
        usual = np.zeros(self.shape.inputs, np.float32)
        usual[: self.numbers.shape[1]] = np.median(self.numbers, axis=0)
        is_sparse = np.ones(len(usual), bool)
        is_sparse[: self.numbers.shape[1]] = (self.numbers == usual[: self.numbers.shape[1]]).mean(axis=0) >= 0.5
        sparse = np.flatnonzero(is_sparse)[1:]
        together, sums = np.zeros((len(sparse), len(sparse))), np.zeros(len(sparse))
        for rows, inputs in self.pieces():
            beyond = inputs[:, sparse] - usual[sparse]
            together += ((beyond != 0).T * floor.people[rows]) @ (beyond != 0)
            sums += beyond.sum(axis=0)
        return RarePairs.of(sparse, usual[sparse].astype(float), np.sign(sums), together, floor)

    def sums(self, gradients: Array, curvatures: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian in each output's coefficients."""
        outputs, width = gradients.shape[1], self.shape.inputs
        slopes, hessians = np.zeros((outputs, width)), np.zeros((outputs, width, width))
        for rows, inputs in self.pieces():
            slopes += gradients[rows].T.astype(np.float32) @ inputs
            for hessian, root in zip(hessians, np.sqrt(curvatures[rows].T, dtype=np.float32), strict=True):
                weighted = inputs * root[:, None]
                hessian += weighted.T @ weighted
        return slopes, hessians
