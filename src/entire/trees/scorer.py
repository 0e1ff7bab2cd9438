"""A model's outputs on some rows."""

import numpy as np

from entire.core.arrays import Array
from entire.trees.design import Design
from entire.trees.forest import Forest
from entire.trees.shape import Shape


class Scorer:
    """It keeps what the next round's model will share with this one's. Its parts are the latest model's."""

    def __init__(self, columns: Array) -> None:
        self.columns = columns
        self._known: Forest | None = None

    def settled_outputs(self, forest: Forest) -> Array:
        """Without the trees that still grow."""
        known, self._known = self._known, None
        has_codes = known is not None and np.array_equal(known.edges, forest.edges)
        if not has_codes:
            self.codes = forest.codes(self.columns)
        if known is None or (forest.shape.bends and not has_codes):
            self.design = Design.of(forest, self.columns, self.codes)
        if not (known and has_codes and np.array_equal(known.linear, forest.linear)):
            self.line = self.design.outputs(forest.linear)
        start = known.grown if known and has_codes else 0
        if not (known and 0 < start <= forest.grown and np.array_equal(known.nodes[:start], forest.nodes[:start])):
            start, self._trees = 0, np.zeros_like(self.line)
        if start < forest.grown:
            forest.part(start, forest.grown).add_trees(self._trees, self.codes)
        self._known = forest
        return np.asarray(forest.level + forest.line_weight * self.line + self._trees)

    def outputs(self, forest: Forest) -> Array:
        outputs = self.settled_outputs(forest)
        forest.growing.add_trees(outputs, self.codes)
        return outputs


def scores_of(outputs: Array, shape: Shape) -> Array:
    """With a column for each of two classes too."""
    return np.hstack([np.zeros_like(outputs), outputs]) if shape.classes == 2 else outputs
