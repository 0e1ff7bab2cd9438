"""A forest's last layer: the linear part's inputs, and random mixes of the trees' leaves.

The line is fitted first, and the trees to what it leaves. So the line's step without a client is worked out apart.
"""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from entire.core.arrays import Array
from entire.data.rows import Rows
from entire.evaluation.outputs import predictions_of
from entire.evaluation.readout import Readout, Sums, most_units, narrowed, newton_step, products, random_mixes, root
from entire.trees import ridge
from entire.trees.design import Design
from entire.trees.forest import Forest
from entire.trees.kernel import leaves_of
from entire.trees.message import Message
from entire.trees.scorer import Scorer, scores_of
from entire.trees.shape import Shape
from entire.trees.withholding import Floor, withhold_leaves

_MIXES = 128
_VARIANCE = 0.04  # Of what all trees add to a row, before any data. Fitted to retraining, on the development tables.


def readout(forest: Forest, rows: Rows, min_count: int = 1, owners: Array | None = None) -> Readout:
    """What rests on too few rows is withheld as in a round."""
    shape, scorer, floor = forest.shape, Scorer(rows.inputs[rows.rows]), Floor.of(rows, min_count)
    predictions = predictions_of(scores_of(scorer.outputs(forest), shape), rows.targets[rows.rows], owners)
    design = scorer.design.told(forest, scorer.codes, floor) if min_count > 1 else scorer.design
    withheld, (room, mixes), trees = _withheld(forest, scorer.codes, floor), _widths(shape), len(forest.routes.roots)
    variance = _VARIANCE / (2 if shape.task == "regression" else 1)  # The trees lower half the squared error.
    signs = random_mixes(len(forest.nodes), mixes) * np.float32(math.sqrt(variance / max(1, trees)))

    def units_at(places: Array) -> Array:
        pieces = Design(shape, design.numbers[places], design.places[places]).pieces()
        inputs = np.concatenate([narrowed(inputs[:, 1:], room) for _, inputs in pieces])
        leaves, is_told = leaves_of(scorer.codes[places], forest.routes).T.ravel(), ~withheld[places].toarray().ravel()
        starts = trees * np.arange(len(places) + 1)
        reached = sparse.csr_array((is_told.astype(np.float32), leaves, starts), (len(places), len(signs)))
        # The trees have a constant of their own, since they make up for the share of the mean that the line lacks.
        return np.hstack([inputs, np.ones((len(places), 1), np.float32), reached @ signs])[:, None]

    return Readout(predictions, units_at, rows.own_groups, owners, obeys_min_count=True)


def line_sums(message: Message, shape: Shape) -> Sums | None:
    """What a round's message says about the line, in the last layer's units."""
    if not message.rows:
        return None
    mixing = _mixing(shape)
    curvature = root(mixing.T @ ridge.hessians_of(message, shape) @ mixing).astype(np.float32)
    return Sums(int(message.rows), (message.slopes @ mixing).astype(np.float32), curvature, curvature[:, :0])


def line_steps(forest: Forest, ridges: Array, lines: Mapping[str, Sums]) -> dict[str, Array]:
    """How the line's share of the outputs moves if it is fitted without each client, and under "" with them all."""
    mixing, each = _mixing(forest.shape), np.append(0, ridges[ridge.ridge_groups(forest.shape)])
    pull = each * forest.linear.T @ mixing
    lines = {name: one for name, one in lines.items() if one.gradient.shape == pull.shape}
    gradient = pull + sum(one.gradient for one in lines.values())
    # A line that is too wide to be told whole has one ridge. The constant's keeps its step finite.
    curvature = np.diag([1, *each[1 : len(pull.T)]]) + sum(products(one.curvature) for one in lines.values())
    steps = {"": newton_step(curvature, -gradient)}
    for name, one in lines.items():
        steps[name] = newton_step(curvature - products(one.curvature), one.gradient - gradient)
    return {name: forest.line_weight * step for name, step in steps.items()}


def _mixing(shape: Shape) -> Array:
    """From the line's inputs to their units."""
    return np.asarray(linalg.block_diag(1, narrowed(np.eye(shape.inputs - 1), _widths(shape)[0])))


def _widths(shape: Shape) -> tuple[int, int]:
    """The most units for the line's inputs, and those for the leaves."""
    mixes = min(_MIXES, (most := most_units(shape.outputs)) // 2)
    return most - mixes - 1, mixes


def _withheld(forest: Forest, codes: Array, floor: Floor) -> sparse.csr_array:
    """Whether a row's leaf is withheld, by (row, tree)."""
    roots, rows = forest.routes.roots, [np.zeros(0, np.intp)] * len(forest.routes.roots)
    for place, (start, end) in enumerate(pairwise([*roots, len(forest.nodes)]) if floor.min_count > 1 else ()):
        leaves = leaves_of(codes, forest.part(start, end).routes)[0].astype(np.intp)
        withhold_leaves(leaves, end - start, floor)
        rows[place] = np.flatnonzero(leaves == end - start)
    starts, places = np.cumsum([0, *map(len, rows)]), np.concatenate([np.zeros(0, np.intp), *rows])
    return sparse.csc_array((np.ones(len(places), bool), places, starts), (len(codes), len(roots))).tocsr()
