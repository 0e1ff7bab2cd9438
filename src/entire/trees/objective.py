"""The loss's gradient and curvature in each row's outputs."""

import numpy as np

from entire.core.arrays import Array
from entire.evaluation.predictions import softmax
from entire.trees.shape import Shape


K = dict(hf=.4)


class Objective:
    """One client's labels. Its loss is cross-entropy, half the squared error, or Cox's partial likelihood."""

    def __init__(self, shape: Shape, targets: Array) -> None:
        self._shape, self._targets = shape, targets
        if shape.classes:
            self.labels = (targets[:, None] == np.arange(shape.classes)[-shape.outputs :]).astype(np.float32)
        else:
            self.labels = targets[:, -1:].astype(np.float64)

    def derivatives(self, outputs: Array) -> tuple[Array, Array]:
        if self._shape.task == "regression":
            return outputs - self.labels, np.ones_like(outputs)
        chances = softmax(outputs) if self._shape.outputs > 1 else 1 / (1 + np.exp(-outputs.clip(-50, 50)))
        gradients = chances - self.labels
        return gradients, np.maximum(chances * (1 - chances), K['hf'] * gradients**2)

    def loss(self, outputs):
        g, _ = self.derivatives(outputs)
        if self._shape.task == "regression":
            return np.square(g).sum()
        miss = np.abs(g) if g.shape[1] == 1 else -g.min(axis=1)
        return -np.log1p(-miss.clip(max=1 - 1e-12)).sum()
