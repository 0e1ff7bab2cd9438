"""The linear part, by Newton's method on a running mean of the clients' quadratic pictures of their losses.

A picture stays good while the coefficients stay near, so the mean comes to hold every client, whoever was there last.
"""

from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.trees.forest import Forest
from entire.trees.message import LINE_LOSS, Message
from entire.trees.shape import Shape

_COUPLING = 1.5  # Many classes' Hessians leave out how the classes act on each other, which can double them.
_TWO_CLASSES, _MANY_CLASSES = 0.8, 0.5  # Times the evidence's ridge, which is too strong where classes separate.
_FIRST_WAVES_RIDGE, _REFITS = 10.0, 3
_WAVES_CAUTION, _WAVES_SPARE = 2.5, 0.2  # The evidence alone lets chance bend one column in three.


def hessians_of(message: Message, shape: Shape) -> Array:
    hessians = _convex(whole(message.curvatures, shape.inputs)) * (_COUPLING if shape.outputs > 1 else 1)
    if shape.task == "survival":  # Each site has a baseline of its own.
        hessians -= hessians[:, :, :1] * hessians[:, :1] / (hessians[:, :1, :1] + 1e-30)
    return hessians


def picture(message: Message, forest: Forest) -> Array:
    """A 1, c, b and H, for a mean loss near c − b·w + w·H·w / 2. Pictures can be averaged."""
    shape, at, hessians = forest.shape, forest.linear.T, hessians_of(message, forest.shape)
    pulls = np.einsum("kij,kj->ki", hessians, at) - message.slopes
    constant = message.heading[LINE_LOSS] + np.sum((pulls - message.slopes) * at) / 2
    upper = hessians[:, *np.triu_indices(shape.inputs)]
    return np.asarray(np.concatenate([[message.rows, constant], pulls.ravel(), upper.ravel()]) / message.rows)


@dataclass(frozen=True)
class Fit:
    """The coefficients, their ridges, and their outputs' mean. The bends leave `left` of a straight fit's loss."""

    linear: Array
    ridges: Array
    mean: Array
    left: float


def first_ridges(shape: Shape) -> Array:
    """The first is shared. Each column's waves have one of their own, so that a straight column stays straight."""
    return np.append(1.0, np.full(len(shape.numbers) * bool(shape.bends), _FIRST_WAVES_RIDGE))


def fitted(pictures: Array, forest: Forest, rows: float, ridges: Array) -> Fit:
    """From a weighted sum of pictures. The ridges follow MacKay's (1992) evidence rule, from their last values."""
    shape, sums, groups = forest.shape, pictures * (rows / pictures[0]), ridge_groups(forest.shape)
    pulls, upper = (part.reshape(shape.outputs, -1) for part in np.split(sums[2:], [forest.linear.size]))
    hessians = whole(upper, shape.inputs)
    totals = hessians[:, :1, 0] + (np.inf if shape.task == "survival" else 1e-6)
    centres, means = hessians[:, 0, 1:] / totals, pulls[:, :1] / totals
    hessians = hessians[:, 1:, 1:] - centres[:, :, None] * hessians[:, None, 0, 1:]
    flat_loss, pulls = sums[1] - np.sum(means * pulls[:, :1]) / 2, pulls[:, 1:] - centres * pulls[:, :1]
    noise, is_shared = _MANY_CLASSES if shape.outputs > 1 else _TWO_CLASSES if shape.classes else 1.0, groups == 0

    def solved(each: Array) -> tuple[Array, Array, float]:
        """With these ridges: the slopes, how many of each group the data settle, and the loss."""
        spread = np.linalg.inv(hessians + np.diag(each))
        slopes, free = np.einsum("kij,kj->ki", spread, pulls), (1 - each * spread.diagonal(0, 1, 2)).clip(0, 1)
        return slopes, np.bincount(groups, free.sum(axis=0)), flat_loss - np.sum(slopes * (pulls + each * slopes)) / 2

    slopes, free, loss = solved(ridges[groups])
    for _ in range(_REFITS):
        if shape.task == "regression":
            noise = max(2 * loss, 1e-9 * rows) / max(1.0, rows - 1 - free.sum())
        squares = np.bincount(groups, np.sum(slopes**2, axis=0)) / noise + 1e-30
        waves = np.where(free > 1e-6, _WAVES_CAUTION * (free + _WAVES_SPARE) / squares, ridges)
        ridges = np.append((free[0] + 1) / (squares[0] + 1), waves[1:]).clip(0.01, 1e4)
        slopes, free, loss = solved(ridges[groups])
    straight = solved(np.where(is_shared, ridges[0], 1e9))[2] if shape.bends else 0
    left = float(np.clip((loss + noise * free[1:].sum()) / straight, 0, 1)) if straight > 0 else 1.0
    linear = np.hstack([means - np.sum(centres * slopes, axis=1, keepdims=True), slopes]).T
    return Fit(linear, ridges, means[:, 0], left)


def ridge_groups(shape: Shape) -> Array:
    """Which ridge each input has, after the constant."""
    groups = np.zeros(shape.inputs, np.int64)
    for place, start in enumerate(shape.linear_starts[: len(shape.numbers)], 1):
        groups[start + 2 : start + 1 + shape.bends] = place
    return groups[1:]


def whole(upper: Array, inputs: int) -> Array:
    matrices, (rows, columns) = np.empty((len(upper), inputs, inputs)), np.triu_indices(inputs)
    matrices[:, rows, columns] = matrices[:, columns, rows] = upper
    return matrices


def _convex(hessians: Array) -> Array:
    """What a client withholds can leave a direction without curvature, and the fit would run off along it."""
    try:
        np.linalg.cholesky(hessians + 1e-6 * hessians[:, :1, :1] * np.eye(hessians.shape[1]))
    except np.linalg.LinAlgError:
        strengths, axes = np.linalg.eigh(hessians)
        return np.asarray(axes * np.abs(strengths)[:, None] @ axes.swapaxes(1, 2))
    return hessians
