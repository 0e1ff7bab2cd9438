"""A client's message: sums over its rows, as one vector whose parts follow from the model that it was sent."""

import math
from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.core.weights import Shapes, split
from entire.trees.forest import MOST_GROWING, Forest
from entire.trees.shape import BINS, DEPTH, GRADIENT, Shape

# The heading: the rows, and their people; the loss under the model, and under its linear part; the gradients' squares;
# and how far the labels run with the model's outputs.
ROWS, PEOPLE, LOSS, LINE_LOSS, ERRORS, AGREEMENT = range(6)


@dataclass(frozen=True)
class Message:
    """Views of the vector. A part that the model does not ask for is empty.

    `quantiles` has means of neighbouring numbers, and then whether the column has any. `slopes` and `curvatures` are
    the linear part's gradient and the upper triangle of each output's Hessian. Each of `leaves` has a count, and then
    the gradient and the curvature for each output. `histograms` is by (open leaf, cell, channel).
    """

    heading: Array
    quantiles: Array
    slopes: Array
    curvatures: Array
    leaves: Array
    histograms: Array

    @classmethod
    def of(cls, vector: Array, forest: Forest) -> "Message":
        return cls(**split(vector, _shapes(forest)))

    @property
    def rows(self) -> float:
        return float(self.heading[ROWS])


def empty_message(forest: Forest) -> Array:
    return np.zeros(sum(map(math.prod, _shapes(forest).values())), np.float32)


def most_bytes(shape: Shape) -> int:
    """That a message on this table can have."""
    leaves = 4 * MOST_GROWING * 2**DEPTH * (1 + 2 * shape.outputs)
    return int(empty_message(Forest.first(shape)).nbytes + leaves + shape.most_open * shape.histogram_bytes)


def _shapes(forest: Forest) -> Shapes:
    shape, growing = forest.shape, forest.growing
    lines = shape.outputs * forest.fits_line
    return {
        "heading": (AGREEMENT + 1,),
        "quantiles": (len(shape.numbers) * (not forest.has_bins), BINS + 1),
        "slopes": (lines, shape.inputs),
        "curvatures": (lines, shape.inputs * (shape.inputs + 1) // 2),
        "leaves": (len(growing.leaves), 1 + 2 * shape.outputs),
        "histograms": (len(growing.open), int(forest.cells.sum()), GRADIENT + shape.directions),
    }
