"""What a table's encoding settles about its forest: the columns, the outputs, and the linear part's inputs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from entire.core.arrays import Array
from entire.data.tabular.encoding import Encoding, Preprocessing

BINS = 64  # Of a column of numbers. The first is for gaps.
DEPTH = 6
# A histogram's channels: a cell's rows, or its people if there are groups, and their sums of the loss's curvature, of
# its gradient's square, and of its gradient in each direction.
COUNT, CURVATURE, SQUARES, GRADIENT = range(4)
MOST_HISTOGRAM_BYTES = 2**24
_MOST_CURVATURES = 2_000_000  # Outputs × the square of the linear part's inputs.
_FURTHEST = 100  # Deviations, for a column without a range.
_MOST_CHANNELS = 5
_MOST_BENDS, _BENT_INPUTS = 8, 128  # For a column, and the inputs of one output up to which there are any.
_STRAIGHT = 2.5  # Deviations. Beyond them a number counts as its logarithm, so that an outlier cannot run off.


@dataclass(frozen=True, eq=False)
class Shape:
    """`categories` has each column's number of them, or 0 for numbers. `scales` has its mean, deviation and range.

    `label_span` is the width of a regression label's range, in deviations.
    `first_outputs` give rare classes their shares.
    """

    task: str
    classes: int
    categories: Array
    scales: Array
    label_span: float
    first_outputs: Array

    @classmethod
    def of(cls, encoding: Preprocessing) -> "Shape":
        scales, (_, deviation, low, high) = np.array(list(map(_scale, encoding.features))), _scale(encoding.label)
        categories = np.array([len(feature.categories or ()) for feature in encoding.features])
        classes = len(encoding.label.categories or ()) if encoding.task == "classification" else 0
        logs = np.log(encoding.label.shares or np.ones(classes or 1))
        first = logs[1:] - logs[0] if classes == 2 else logs - logs.mean()
        return cls(encoding.task, classes, categories, scales, (high - low) / deviation, first)

    @property
    def outputs(self) -> int:
        """Two classes need one: the log odds of the second."""
        return self.classes if self.classes > 2 else 1

    @property
    def directions(self) -> int:
        """How many gradients a histogram has. Those of more classes are mixed into so many."""
        return 1 if self.outputs == 1 else _MOST_CHANNELS

    @cached_property
    def histogram_bytes(self) -> int:
        """At most, of one leaf's."""
        return 4 * int(np.where(self.categories, self.categories + 1, BINS).sum()) * (GRADIENT + self.directions)

    @property
    def most_open(self) -> int:
        """Leaves with a histogram. Past that, the largest are chosen."""
        return int(np.clip(MOST_HISTOGRAM_BYTES // self.histogram_bytes, 2, 2 ** (DEPTH + 1)))

    @cached_property
    def numbers(self) -> Array:
        """The places of the columns of numbers."""
        return np.flatnonzero(self.categories == 0)

    @property
    def words(self) -> int:
        """Of 32 bits, for a bit for each cell of any column."""
        return math.ceil(max(BINS, self.categories.max() + 1) / 32)

    @cached_property
    def linear_columns(self) -> Array:
        """Numbers first. Past the limit, the columns with the most categories are left to the trees."""
        order = np.argsort(self.categories, kind="stable")
        inputs = 1 + np.cumsum(np.maximum(self.categories[order], 1))
        return np.asarray(order[self.outputs * inputs**2 <= _MOST_CURVATURES])

    @cached_property
    def linear_starts(self) -> Array:
        """Where each of those columns' inputs begin, after the constant, and where the last end."""
        categories = self.categories[self.linear_columns]
        return np.cumsum([1, *np.where(categories, categories, 1 + self.bends)])

    @cached_property
    def bends(self) -> int:
        """The linear part's inputs for each column of numbers, beside the number. A wide table has none."""
        spare = _BENT_INPUTS / math.sqrt(self.outputs) - np.maximum(self.categories, 1).sum()
        bends = int(min(spare // len(self.numbers), _MOST_BENDS)) if len(self.numbers) else 0
        return bends if bends > 1 else 0

    @property
    def inputs(self) -> int:
        return int(self.linear_starts[-1])

    @property
    def longest_input(self) -> float:
        return 1 + float(np.max(np.abs(self.scales[:, 2:] - self.scales[:, :1]) / self.scales[:, 1:2]))

    @property
    def is_narrow(self) -> bool:
        """Whether the linear part takes every column."""
        return len(self.linear_columns) == len(self.categories)

    def steps(self, column: int) -> tuple[Array, Array]:
        """A fine staircase that stands for the standardised number: its edges, and the height below each and above all.

        So the linear part is a tree for each column, and can be exported as one.
        """
        mean, deviation, *ends = self.scales[column]
        fineness = 128 if self.task == "regression" else 32
        low, high = np.rint(fineness * np.arcsinh((np.array(ends) - mean) / deviation))
        grid = np.arange(low, high + 1) / fineness
        edges = mean + deviation * np.sinh(grid[1:] - 0.5 / fineness)
        near = np.sinh(grid).clip(-_STRAIGHT, _STRAIGHT)
        return edges.astype(np.float32), (near + np.arcsinh(np.sinh(grid) - near)).astype(np.float32)


def _scale(column: Encoding) -> list[float]:
    mean, deviation = column.mean or 0.0, column.deviation or 1.0
    return [mean, deviation, *(column.range or (mean - _FURTHEST * deviation, mean + _FURTHEST * deviation))]
