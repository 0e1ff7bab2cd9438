"""The linear part, from each client's latest quadratic picture of its own loss (incremental Newton).

A picture stays good while the coefficients stay near, so the fit ends at the pooled one whoever takes part how often.
"""

from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.trees.forest import Forest
from entire.trees.message import Message
from entire.trees.shape import Shape

K = dict(c2=.8, cm=.5, coupling=1.5, least=0.01, evidence=True)


def picture_size(shape: Shape) -> int:
    return 3 + shape.outputs * shape.inputs * (shape.inputs + 3) // 2


def picture(message: Message, forest: Forest) -> Array:
    """A 1, c, b and H, for a mean loss near (c − 2·b·w + w·H·w) / 2. Pictures can be averaged."""
    shape, at = forest.shape, forest.linear.T
    curvatures = message.curvatures.astype(np.float64) * (K["coupling"] if shape.outputs > 1 else 1)
    hessians = _convex(_whole(curvatures, shape.inputs))
    curvatures, pulls = hessians[:, *np.triu_indices(shape.inputs)], np.einsum("kij,kj->ki", hessians, at) - message.slopes
    constant = message.heading[2] + np.sum((pulls - message.slopes) * at)
    return np.concatenate([[message.rows, constant], pulls.ravel(), curvatures.ravel(), message.heading[2:]]) / message.rows


@dataclass(frozen=True)
class Fit:
    """The coefficients, their ridge, and the share of the rows that was heard. `gain` is the last step's, in nats."""

    linear: Array
    ridge: float
    heard: float
    gain: float
    loss: float


def fitted(mean: Array, forest: Forest, rows: float, ridge: float) -> Fit:
    """From the mean of all pictures. The ridge follows MacKay's (1992) evidence rule."""
    shape, (heard, constant) = forest.shape, mean[:2]
    pulls, upper = (rows * part.reshape(shape.outputs, -1) for part in np.split(mean[2:-1], [forest.linear.size]))
    hessians = _whole(upper, shape.inputs)
    totals = hessians[:, :1, 0] + 1e-6
    centres, levels = hessians[:, 0, 1:] / totals, pulls[:, :1] / totals
    strengths, axes = np.linalg.eigh(hessians[:, 1:, 1:] - centres[:, :, None] * hessians[:, None, 0, 1:])
    strengths = np.abs(strengths)
    along = np.einsum("kij,ki->kj", axes, pulls[:, 1:] - centres * pulls[:, :1])
    variance = 1.0
    for _ in range(20 if shape.task == "regression" else 2):
        slopes = along / (strengths + ridge)
        free = np.sum(strengths / (strengths + ridge))
        if shape.task == "regression":
            left = rows * constant - np.sum(levels * pulls[:, :1]) - np.sum(slopes * (2 * along - strengths * slopes))
            variance = max(left, 1e-9 * rows) / max(1.0, heard * rows - 1 - free)
        if K["evidence"]:
            ridge = float(np.clip((1 if not shape.classes else K['c2'] if shape.outputs == 1 else K['cm']) * variance * (free + 1) / (np.sum(slopes**2) + variance), K["least"], 1e4))
    slopes = np.einsum("kij,kj->ki", axes, along / (strengths + ridge))
    linear = np.hstack([levels - np.sum(centres * slopes, axis=1, keepdims=True), slopes])
    change = linear - forest.linear.T
    gain = abs(np.einsum("ki,kij,kj", change, hessians, change)) / (2 * variance)
    loss = variance if shape.task == 'regression' else mean[-1] / heard
    return Fit(linear.T, ridge, float(heard), float(gain), float(loss))


def _whole(upper: Array, inputs: int) -> Array:
    whole, (rows, columns) = np.empty((len(upper), inputs, inputs)), np.triu_indices(inputs)
    whole[:, rows, columns] = whole[:, columns, rows] = upper
    return whole


def _convex(hessians: Array) -> Array:
    """What a client withholds can leave a direction without curvature, and the fit would run off along it."""
    try:
        np.linalg.cholesky(hessians + 1e-6 * hessians[:, :1, :1] * np.eye(hessians.shape[1]))
    except np.linalg.LinAlgError:
        strengths, axes = np.linalg.eigh(hessians)
        return np.asarray(axes * np.abs(strengths)[:, None] @ axes.mT)
    return hessians
