"""The prior for tables, whose two strengths follow the number of examples and how well the model fits them."""

import math
from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.server.optimisers.shrinkage.fit import Fit
from entire.server.optimisers.shrinkage.linear_decomposition import LinearDecomposition, Parts

# Chosen on the development tables of docs/benchmarks.md.
_THRESHOLD = 0.27  # Of the length that a gradient has by chance.
_WITHOUT_LANES = 0.3  # The bends must then carry the linear part too.
_LEAST_NOISE = 0.04  # Of the label's variance. With less, idle bends would fade too slowly.
_EASING = 0.45
_SPARSE_SHARE, _SPARSE_WEIGHT, _SMOOTHING = 0.9, 3.0, 0.05
_SMALLEST_SQUARES = {True: 0.02, False: 0.2}  # For regression, and for classes.


@dataclass(frozen=True)
class Prior:
    """The penalty ridge / (2n)·|slope|² + threshold / 2·(|bends|² + |mix|²), on n `examples`. Biases are free.

    The slope is the model's mean derivative in its inputs. For ReLU units the second term is a lasso on whole
    units, so a bend appears only where the residuals show more than chance would. A bend's length is mostly
    measured in the 1-norm, since a table tends to bend along a few of its columns.
    """

    decomposition: LinearDecomposition
    parts: Parts
    examples: float
    fit: Fit
    spectrum: Array

    def gradient(self, ridge: float) -> Parts:
        parts, active = self.parts, self._active()
        pull, threshold = ridge / self.examples * self._slope(), self._threshold(ridge)
        rows = np.zeros_like(parts.rows)
        rows[:, :-1] = np.vstack([pull, (parts.mix * active).T @ pull + threshold * _sparse_pull(parts.bends[:, :-1])])
        return Parts(rows, pull @ parts.bends[:, :-1].T * active + threshold * parts.mix)

    def next_ridge(self, ridge: float) -> float:
        """Half a step, in the logarithm, of MacKay's (1992) update: noise × effective parameters / |slope|².

        It is eased for classes that the model separates well, where the evidence is known to shrink too far.
        """
        fit, is_regression = self.fit, self.decomposition.outputs == 1
        if is_regression:
            noise, easing = self._scatter(ridge) / fit.size, 1.0
        else:
            most = 1 - 1 / self.decomposition.outputs  # The curvature of a model that knows nothing.
            noise, easing = 1.0, min(1, fit.curvature / fit.size / most) ** (_EASING * most)
        squares = float(np.square(self._slope()).sum()) + _SMALLEST_SQUARES[is_regression]
        return max(1e-9, math.sqrt(ridge * noise * (easing * self._effective(ridge) + 1) / squares))

    @property
    def _free_scores(self) -> int:
        return max(1, self.decomposition.outputs - 1)

    def _per_score(self, figure: float) -> float:
        """Two outputs share one score, so a figure that is summed over the outputs counts it twice."""
        return figure / (2 if self.decomposition.outputs == 2 else self._free_scores)

    def _effective(self, ridge: float) -> float:
        """The number of the slope's parameters that the data decides, and not the prior."""
        information = self.examples * self._per_score(self.fit.curvature) * self.spectrum
        return self._free_scores * float((information / (information + ridge)).sum())

    def _scatter(self, ridge: float) -> float:
        """As it would be on new rows: fitting has used up some of the residuals."""
        return self.fit.scatter / max(0.1, 1 - self._effective(ridge) / (self.examples * self._free_scores))

    def _threshold(self, ridge: float) -> float:
        decomposition = self.decomposition
        scatter = max(self._scatter(ridge), self.fit.curvature * (1 if decomposition.outputs > 1 else _LEAST_NOISE))
        by_chance = math.sqrt(self._per_score(scatter) * (1 + self._free_scores / decomposition.inputs) / self.examples)
        return _THRESHOLD * by_chance * (1 if decomposition.lanes else _WITHOUT_LANES)

    def _slope(self) -> Array:
        return np.asarray(self.parts.linear[:, :-1] + self.parts.mix * self._active() @ self.parts.bends[:, :-1])

    def _active(self) -> Array:
        """About the share of standard normal rows on which each bend is active."""
        bends = self.parts.bends
        return np.asarray(0.5 + 0.5 * np.tanh(0.85 * bends[:, -1] / (np.linalg.norm(bends[:, :-1], axis=1) + 1e-9)))


def _sparse_pull(weights: Array) -> Array:
    """The gradient of half a blend of each row's squared 2-norm and its squared, smoothed 1-norm."""
    squares = np.square(weights)
    signs = weights / np.sqrt(squares + _SMOOTHING**2 * squares.mean(axis=1, keepdims=True) + 1e-18)
    sparse = _SPARSE_WEIGHT * (weights * signs).mean(axis=1, keepdims=True) * signs
    return np.asarray(weights + _SPARSE_SHARE * (sparse - weights))
