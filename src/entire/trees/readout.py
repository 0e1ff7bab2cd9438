"""A forest's last layer: the linear part's numbers and categories, and random mixes of the trees' leaves."""

import math

import numpy as np

from entire.core.arrays import Array
from entire.data.rows import Rows
from entire.evaluation.outputs import predictions_of
from entire.evaluation.readout import Readout
from entire.trees.design import Design
from entire.trees.forest import Forest
from entire.trees.kernel import leaves_of
from entire.trees.ridge import ridge_groups
from entire.trees.scorer import Scorer, scores_of

_MIXES = 64
_DEVIATION = 0.5  # Of a slope, and of what all trees add to a row, before any data.


def readout(forest: Forest, rows: Rows, owners: Array | None = None) -> Readout:
    shape, scorer = forest.shape, Scorer(rows.inputs[rows.rows])
    predictions = predictions_of(scores_of(scorer.outputs(forest), shape), rows.targets[rows.rows], owners)
    plain = 1 + np.flatnonzero(ridge_groups(shape) == 0)  # The waves together could single out a rare bin.
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (len(forest.nodes), _MIXES))
    signs /= math.sqrt(_MIXES * max(1, len(forest.routes.roots)))

    def units_at(places: Array) -> Array:
        pieces = Design(shape, scorer.design.numbers[places], scorer.design.places[places]).pieces()
        mixes = np.zeros((len(places), _MIXES), np.float32)
        for leaves in leaves_of(scorer.codes[places], forest.routes):
            mixes += signs[leaves]
        units = np.hstack([np.concatenate([inputs[:, plain] for _, inputs in pieces]), mixes])
        return np.asarray(_DEVIATION * units[:, None])

    return Readout(predictions, units_at, rows.own_groups, owners)
