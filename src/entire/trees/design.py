"""Rows as the linear part takes them: a 1, the standardised numbers, and an input for each category."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.trees.shape import Shape
from entire.trees.withholding import Floor, RarePairs, told_categories, told_numbers

_VALUES_AT_ONCE = 2**19


@dataclass(frozen=True)
class Design:
    """`numbers` begins with the 1s, and has 0 for a gap. `places` has each categorical column's category, or −1."""

    shape: Shape
    numbers: Array
    places: Array

    @classmethod
    def of(cls, shape: Shape, columns: Array) -> "Design":
        count = np.count_nonzero(shape.categories[shape.linear_columns] == 0)
        numbers = np.ones((len(columns), 1 + count), np.float32)
        for place, column in enumerate(shape.linear_columns[:count], 1):
            (edges, heights), given = shape.steps(column), columns[:, column].astype(np.float32)
            numbers[:, place] = np.where(np.isnan(given), 0, heights[np.searchsorted(edges, given, side="right")])
        return cls(shape, numbers, columns[:, shape.linear_columns[count:]].astype(np.int16))

    def pieces(self) -> Iterator[tuple[slice, Array]]:
        """Some rows at a time, with all their inputs."""
        width, length = self.numbers.shape[1], max(256, _VALUES_AT_ONCE // self.shape.inputs)
        for start in range(0, len(self.numbers), length):
            inputs = self.numbers[rows := slice(start, start + length)]
            if self.places.size:
                inputs = np.hstack([inputs, np.zeros((len(inputs), self.shape.inputs - width), np.float32)])
                row, column = np.nonzero(self.places[rows] >= 0)
                inputs[row, self.shape.linear_starts[width - 1 + column] + self.places[rows][row, column]] = 1
            yield rows, inputs

    def outputs(self, linear: Array) -> Array:
        return np.concatenate([inputs @ linear.astype(np.float32) for _, inputs in self.pieces()]).astype(np.float64)

    def told(self, floor: Floor) -> "Design":
        """Without what rests on too few rows."""
        numbers, places = self.numbers.copy(), self.places.copy()
        for part, rule in ((numbers, told_numbers), (places, told_categories)):
            for column in part.T:
                column[:] = rule(column, floor)
        return Design(self.shape, numbers, places)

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
