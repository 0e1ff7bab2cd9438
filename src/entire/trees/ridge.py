"""The linear part, by Newton's method on a running mean of the clients' quadratic pictures of their losses.

A picture stays good while the coefficients stay near, so the mean comes to hold every client, whoever was there last.
"""

from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.trees.forest import Forest
from entire.trees.message import LINE_LOSS, Message

_COUPLING = 1.5  # Many classes' Hessians leave out how the classes act on each other, which can double them.
_TWO_CLASSES, _MANY_CLASSES = 0.8, 0.5  # Times the evidence's ridge, which is too strong where classes separate.


def picture(message: Message, forest: Forest) -> Array:
    """A 1, c, b and H, for a mean loss near c − b·w + w·H·w / 2. Pictures can be averaged."""
    shape, at = forest.shape, forest.linear.T
    hessians = _convex(whole(message.curvatures, shape.inputs)) * (_COUPLING if shape.outputs > 1 else 1)
    if shape.task == "survival":  # Each site has a baseline of its own.
        hessians -= hessians[:, :, :1] * hessians[:, :1] / (hessians[:, :1, :1] + 1e-30)
    pulls = np.einsum("kij,kj->ki", hessians, at) - message.slopes
    constant = message.heading[LINE_LOSS] + np.sum((pulls - message.slopes) * at) / 2
    upper = hessians[:, *np.triu_indices(shape.inputs)]
    return np.concatenate([[message.rows, constant], pulls.ravel(), upper.ravel()]) / message.rows


@dataclass(frozen=True)
class Fit:
    """The coefficients, their ridge, and the mean of their outputs."""

    linear: Array
    ridge: float
    mean: Array


def fitted(pictures: Array, forest: Forest, rows: float, ridge: float) -> Fit:
    """From a weighted sum of pictures. The ridge follows MacKay's (1992) evidence rule, from its last value."""
    shape, sums = forest.shape, pictures * (rows / pictures[0])
    pulls, upper = (part.reshape(shape.outputs, -1) for part in np.split(sums[2:], [forest.linear.size]))
    hessians = whole(upper, shape.inputs)
    totals = hessians[:, :1, 0] + (np.inf if shape.task == "survival" else 1e-6)
    centres, means = hessians[:, 0, 1:] / totals, pulls[:, :1] / totals
    strengths, axes = np.linalg.eigh(hessians[:, 1:, 1:] - centres[:, :, None] * hessians[:, None, 0, 1:])
    strengths, along = np.abs(strengths), np.einsum("kij,ki->kj", axes, pulls[:, 1:] - centres * pulls[:, :1])
    noise = _MANY_CLASSES if shape.outputs > 1 else _TWO_CLASSES if shape.classes else 1.0
    for _ in range(20 if shape.task == "regression" else 2):
        slopes, free = along / (strengths + ridge), np.sum(strengths / (strengths + ridge))
        if shape.task == "regression":
            left = 2 * sums[1] - np.sum(means * pulls[:, :1]) - np.sum(slopes * (2 * along - strengths * slopes))
            noise = max(left, 1e-9 * rows) / max(1.0, rows - 1 - free)
        ridge = float(np.clip(noise * (free + 1) / (np.sum(slopes**2) + noise), 0.01, 1e4))
    slopes = np.einsum("kij,kj->ki", axes, along / (strengths + ridge))
    return Fit(np.hstack([means - np.sum(centres * slopes, axis=1, keepdims=True), slopes]).T, ridge, means[:, 0])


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
