"""A forest as one layer, whose units are the linear part's inputs and each tree's output."""

import numpy as np

from entire.core.arrays import Array
from entire.data.rows import Rows
from entire.evaluation.outputs import predictions_of
from entire.evaluation.readout import Readout
from entire.trees.design import Design
from entire.trees.forest import Forest
from entire.trees.kernel import leaves_of
from entire.trees.scorer import Scorer, scores_of

_TREES_SIZE = 3.0  # Of all trees' units together, against an input's 1. Chosen on the development tables.


def readout(forest: Forest, rows: Rows, owners: Array | None = None) -> Readout:
    shape, scorer = forest.shape, Scorer(forest.shape, rows.inputs[rows.rows])
    predictions = predictions_of(scores_of(scorer.outputs(forest), shape), rows.targets[rows.rows], owners)
    trees, design = len(forest.routes.roots), scorer.design
    size = np.sqrt(trees * np.square(forest.values[forest.leaves]).mean()) if trees else 0
    values = (forest.values * (_TREES_SIZE / size if size else 0)).astype(np.float32)

    def units_at(places: Array) -> Array:
        pieces = Design(shape, design.numbers[places], design.places[places]).pieces()
        line = np.concatenate([inputs[:, None, 1:] for _, inputs in pieces])
        if not size:
            return line
        outputs = values[leaves_of(scorer.codes[places], forest.routes)].transpose(1, 2, 0)
        return np.concatenate([line.repeat(shape.outputs, axis=1), outputs], axis=2)

    return Readout(predictions, units_at, rows.own_groups, owners)
