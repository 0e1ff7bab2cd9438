"""The server optimiser for tables: a regularised linear model, which bends only where the data shows it must."""

import math

import numpy as np

from entire.core.arrays import Array
from entire.core.state import Scope, State
from entire.core.weights import Shapes
from entire.server.optimisers.base import ServerOptimiser
from entire.server.optimisers.shrinkage.axes import Axes
from entire.server.optimisers.shrinkage.fit import Fit, FitPool
from entire.server.optimisers.shrinkage.linear_decomposition import LinearDecomposition, Parts
from entire.server.optimisers.shrinkage.prior import Prior

# Chosen on the development tables of docs/benchmarks.md.
_SQUARES_MEMORY = 0.85
_LINEAR_RATE, _MIX_RATE, _REGRESSION_RATE = 0.5, 0.15, 0.5
_FLOOR = 1e-4  # Of a row's largest gradient. It keeps rounding errors from being blown up.
_SETTLING_ROUNDS = 10  # The slope says nothing of the data before it has grown.


class Shrinkage(ServerOptimiser):
    """Adam along the inputs' principal axes, on the clients' mean loss plus a `Prior`.

    It takes a linear model or one with a single ReLU layer, on standardised inputs, with cross-entropy or, for one
    output, the squared error.
    """

    usual_rate, usual_travel = 0.1, 0.004  # An update stands for a gradient, so a client's steps are short.

    def usual_momentum(self, cohort: float) -> float:
        return 0.6

    def start(self, shapes: Shapes, state: State) -> None:
        super().start(shapes, state)
        self._decomposition = LinearDecomposition(shapes)
        self._axes = Axes(self._decomposition.inputs + 1, Scope(state, "axes"))
        self.fits = FitPool(self._decomposition.inputs, Scope(state, "fit"))

    @staticmethod
    def first_parameters(shapes: Shapes, seed: int) -> Array:
        """A model that predicts next to nothing. A lane that is exactly zero would get no gradient."""
        decomposition, rng = LinearDecomposition(shapes), np.random.default_rng(seed)
        rows = rng.normal(
            0,
            0.5 / math.sqrt(decomposition.inputs),
            (decomposition.scores + decomposition.bends, decomposition.inputs + 1),
        )
        rows[:, -1] = rng.normal(0, 0.25, len(rows))
        rows[: decomposition.scores] *= 0.01
        return decomposition.model(Parts(rows, rng.normal(0, 0.05, (decomposition.scores, decomposition.bends))))

    def with_prior(self, descent: Array, parameters: Array, examples: float, round_number: int) -> Array:
        """From the negative gradient of the mean loss on so many `examples`, the step that `direction` works on."""
        decomposition = self._decomposition
        self._parts = parts = decomposition.of_model(parameters)
        data = decomposition.of_gradient(
            descent / 2 if decomposition.outputs == 1 else descent
        )  # As a Gaussian's log-likelihood.

        sizes = np.concatenate([np.ones(decomposition.scores), np.linalg.norm(parts.mix, axis=0) + 1e-12])
        squares = self._stored("squares/rows", np.zeros_like(parts.rows))
        self._row_squares = self._axes.learn(data.rows / sizes[:, None], round_number, squares)

        fit, ridge = self.fits.finish(), float(self._stored("ridge", np.ones(1))[0])
        prior = Prior(decomposition, parts, examples, fit or self._unreported(), self._axes.spectrum)
        if fit and round_number > _SETTLING_ROUNDS:
            ridge = prior.next_ridge(ridge)
            self.state["ridge"] = np.array([ridge])
        penalty = prior.gradient(ridge)
        return decomposition.change(Parts(data.rows - penalty.rows, data.mix - penalty.mix)).astype(parameters.dtype)

    def direction(self, step: Array, momentum: Array, round_number: int) -> Array:
        decomposition, axes = self._decomposition, self._axes
        newest, mean = decomposition.of_change(step), decomposition.of_change(momentum)
        sizes = self._root_mean_square("rows", self._row_squares, axes.along(newest.rows), round_number)
        rows = axes.along(mean.rows) / (sizes + _FLOOR * sizes.max(axis=1, keepdims=True))
        # A coefficient's pace grows with its size, so that one on a narrow axis can go far.
        rows[: decomposition.scores] *= _LINEAR_RATE + np.abs(axes.along(self._parts.linear))
        rows[decomposition.scores :] /= math.sqrt(decomposition.inputs + 1)
        squares = self._stored("squares/mix", np.zeros_like(newest.mix))
        mix = _MIX_RATE * mean.mix / self._root_mean_square("mix", squares, newest.mix, round_number)
        return decomposition.change(Parts(axes.back(rows), mix)) * (
            _REGRESSION_RATE if decomposition.outputs == 1 else 1
        )

    def _root_mean_square(self, name: str, before: Array, newest: Array, count: int) -> Array:
        squares = self.state[f"squares/{name}"] = _SQUARES_MEMORY * before + (1 - _SQUARES_MEMORY) * newest**2
        return np.asarray(np.sqrt(squares / (1 - _SQUARES_MEMORY**count)) + 1e-12)

    def _stored(self, name: str, first: Array) -> Array:
        stored = self.state.get(name)
        return first if stored is None else stored

    def _unreported(self) -> Fit:
        """The fit of a model that knows nothing, on standardised rows."""
        size, outputs = float(self._decomposition.inputs), self._decomposition.outputs
        spread = size if outputs == 1 else size * (1 - 1 / outputs)
        return Fit(size=size, curvature=spread, scatter=spread)
