"""What holds for the sums of any rows, and so for every honest message."""

import numpy as np

from entire.core.arrays import Array
from entire.trees.client import mixing
from entire.trees.forest import Forest
from entire.trees.message import ERRORS, LINE_LOSS, PEOPLE, Message
from entire.trees.objective import LEAST_CURVATURE
from entire.trees.shape import COUNT, CURVATURE, GRADIENT, SQUARES

_SLACK = 0.02  # The longest sums in single precision drift by less.
_TINY = 1e-6


@np.errstate(over="ignore", invalid="ignore")
def adds_up(message: Message, forest: Forest, weight: float = 1) -> bool:
    """`weight` is the largest class weight."""
    heading = message.heading.astype(np.float64)
    if (heading[:-1] < -_TINY).any() or message.rows % 1 or not 1 <= heading[PEOPLE] <= message.rows:
        return False
    if forest.shape.classes and not _within(heading[ERRORS], 2 * message.rows * weight**2):
        return False
    if forest.fits_line and not _line_adds_up(message, forest, weight):
        return False
    return not forest.has_bins or (_histograms_add_up(message, forest) and _leaves_add_up(message, forest, weight))


def _line_adds_up(message: Message, forest: Forest, weight: float) -> bool:
    """Curvature is bounded by the rows, and a slope by its curvature (Cauchy and Schwarz)."""
    shape, rows = forest.shape, message.rows
    diagonals = message.curvatures[:, np.equal(*np.triu_indices(shape.inputs))].astype(np.float64)
    is_regression, most = shape.task == "regression", rows * (rows if shape.task == "survival" else weight)
    errors = 2 * float(message.heading[LINE_LOSS]) if is_regression else rows * weight / LEAST_CURVATURE
    return (
        _within(diagonals[:, 0], most)
        and _within(rows * is_regression, diagonals[:, 0])
        and _within(np.abs(message.curvatures), diagonals[:, :1] * shape.inputs * shape.longest_input**2)
        and _within(np.square(message.slopes, dtype=np.float64), diagonals * errors)
    )


def _histograms_add_up(message: Message, forest: Forest) -> bool:
    """Every column of a leaf has the same totals, which are the leaf's. No cell's gradient outgrows its squares."""
    histograms, growing, shape, rows = message.histograms, forest.growing, forest.shape, message.rows
    totals = np.add.reduceat(histograms, forest.offsets, axis=1).astype(np.float64)
    told = message.leaves[np.searchsorted(growing.leaves, growing.open)].astype(np.float64)
    gradients, curvatures = np.split(told[:, 1:], 2, axis=1)
    squares, has_groups = totals[:, 0, SQUARES], message.heading[PEOPLE] < rows
    expected = np.column_stack([told[:, 0], curvatures.sum(axis=1), squares, gradients @ mixing(forest)])
    scales = np.column_stack([expected[:, :GRADIENT], *[np.sqrt(rows * squares)] * shape.directions])
    most_squares = float(message.heading[ERRORS]) * shape.outputs * shape.directions * (rows if has_groups else 1)
    most = histograms[:, :, SQUARES] * (rows if has_groups else histograms[:, :, COUNT])
    return (
        bool(histograms[:, :, :GRADIENT].min() >= 0 and histograms[:, :, CURVATURE].max() < np.inf)
        and _within(np.abs(totals - expected[:, None]), _drift(rows) * scales[:, None])
        and _within(squares, most_squares)
        and _within(np.square(histograms[:, :, GRADIENT:]).sum(axis=2), most)
    )


def _leaves_add_up(message: Message, forest: Forest, weight: float) -> bool:
    """A tree's leaves hold at most the root's rows, and if they hold all, its sums. The last leaf is a bare root."""
    leaves, growing, rows = message.leaves.astype(np.float64), forest.growing, message.rows
    people, errors = message.heading[[PEOPLE, ERRORS]].tolist()
    trees = np.add.reduceat(leaves, np.searchsorted(growing.leaves, growing.routes.roots))
    is_gradient = np.repeat([False, True, False], [1, forest.shape.outputs, forest.shape.outputs])
    root, scales = leaves[-1], np.where(is_gradient, np.sqrt(rows * errors), leaves[-1])
    curvature, is_regression = root[~is_gradient][1:].sum(), forest.shape.task == "regression"
    return (
        bool(leaves[:, ~is_gradient].min() >= -_TINY)
        and _within(abs(root[0] - people), _drift(rows) * people)
        and _within(trees[:, ~is_gradient], root[~is_gradient])
        and _within(np.abs(trees - root)[trees[:, 0] > root[0] - 0.5], _drift(rows) * scales)
        and _within(np.square(leaves[:, is_gradient]).sum(axis=1), errors * (rows if people < rows else leaves[:, 0]))
        and _within(curvature, weight * rows + (0 if is_regression else errors))
        and _within(rows if is_regression else LEAST_CURVATURE * errors / weight, curvature)
    )


def _drift(rows: float) -> float:
    """The share by which rounding can set two sums over the same rows apart."""
    return min(_SLACK, 1e-4 + rows * float(np.finfo(np.float32).eps))


def _within(values: Array | float, limits: Array | float) -> bool:
    return bool(np.all(values <= (1 + _SLACK) * limits + _TINY))
