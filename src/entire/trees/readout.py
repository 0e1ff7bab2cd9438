"""A forest's last layer is its linear part. The trees' outputs, as further units, made the values worse."""

import numpy as np

from entire.core.arrays import Array
from entire.data.rows import Rows
from entire.evaluation.outputs import predictions_of
from entire.evaluation.readout import Readout
from entire.trees.design import Design
from entire.trees.forest import Forest
from entire.trees.scorer import Scorer, scores_of


def readout(forest: Forest, rows: Rows, owners: Array | None = None) -> Readout:
    shape, scorer = forest.shape, Scorer(rows.inputs[rows.rows])
    predictions = predictions_of(scores_of(scorer.outputs(forest), shape), rows.targets[rows.rows], owners)

    def units_at(places: Array) -> Array:
        pieces = Design(shape, scorer.design.numbers[places], scorer.design.places[places]).pieces()
        return np.concatenate([inputs[:, None, 1:] for _, inputs in pieces])

    return Readout(predictions, units_at, rows.own_groups, owners)
