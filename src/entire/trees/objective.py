"""The loss on one client's labels, with its gradient and curvature in each row's outputs."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from entire.core.arrays import Array
from entire.evaluation.predictions import softmax
from entire.evaluation.survival import RiskSets, cox_terms
from entire.trees.shape import Shape

# Times the gradient's square. A confident mistake has no curvature, and Newton's step for it would have no bound.
LEAST_CURVATURE = 0.4


class Terms(NamedTuple):
    """The loss is summed over the rows. The arrays are by (row, output)."""

    loss: float
    gradients: Array
    curvatures: Array


class Objective:
    """Cross-entropy, half the squared error, or Cox's partial likelihood."""

    def __init__(self, shape: Shape, targets: Array, class_weights: Sequence[float] | None = None) -> None:
        self._shape, self._weights = shape, np.array(class_weights)[targets, None] if class_weights else None
        if shape.classes:
            self._labels = (targets[:, None] == np.arange(shape.classes)[-shape.outputs :]).astype(np.float32)
        else:
            self._labels = targets[:, -1:].astype(np.float64)
        self._risk_sets = RiskSets(*targets.T) if shape.task == "survival" else None

    def terms(self, outputs: Array) -> Terms:
        if self._shape.task == "regression":
            errors = outputs - self._labels
            return Terms(float(np.vdot(errors, errors)) / 2, errors, np.ones_like(errors))
        if self._risk_sets:
            loss, gradient, curvature = cox_terms(outputs, self._risk_sets)
            return Terms(loss, gradient[:, None], np.maximum(curvature, LEAST_CURVATURE * gradient**2)[:, None])
        chances = softmax(outputs) if self._shape.outputs > 1 else 1 / (1 + np.exp(-outputs.clip(-50, 50)))
        gradients = chances - self._labels
        curvatures = np.maximum(chances * (1 - chances), LEAST_CURVATURE * gradients**2)
        losses = -np.log1p(-np.abs(gradients).max(axis=1, keepdims=True).clip(max=1 - 1e-12))
        if self._weights is not None:
            losses, gradients, curvatures = (self._weights * part for part in (losses, gradients, curvatures))
        return Terms(float(losses.sum()), gradients, curvatures)

    def agreement(self, outputs: Array) -> float:
        """How far the labels run with the outputs, in deviations of what shuffled labels would give.

        It ignores their means, which differ between honest clients.
        """
        scores = softmax(outputs) if self._shape.outputs > 1 else outputs
        scores, labels = scores - scores.mean(axis=0), self._centred_labels
        variance = float(np.vdot(scores.T @ scores, labels.T @ labels)) / len(scores)
        return float(np.vdot(scores, labels) / np.sqrt(variance)) if variance > 1e-12 else 0.0

    @cached_property
    def _centred_labels(self) -> Array:
        labels = -self.terms(0 * self._labels).gradients if self._risk_sets else self._labels.astype(np.float64)
        return np.asarray(labels - labels.mean(axis=0))
