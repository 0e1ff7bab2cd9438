"""The server optimiser for a budget that buys only a few updates from each client."""

import numpy as np

from entire.core.arrays import Array
from entire.server.optimisers.base import ServerOptimiser
from entire.server.optimisers.muon import layers, polar_factor, write_layer

# Chosen on a validation split.
_AXES = 48
_FLOOR = 0.002  # Of the strongest axis's square. Weaker axes are hardly damped.
_POWER, _FLATTENING = 0.4, 0.84
_WARM_UP_ROUNDS = 3  # The first steps know few clients, and what they get wrong must be undone later.
_LAST_LAYER_SHARE = 0.3
_SCARCE = ((0.1, 3.5), (0.2, 1.5))  # A mean level, and a client's turns in the whole run.


def is_scarce(mean_level: float, rounds: int) -> bool:
    """Whether a round sees a small part of the clients, and the whole run sees each only a few times."""
    return any(mean_level < level and mean_level * rounds < turns for level, turns in _SCARCE)


class Whitened(ServerOptimiser):
    """`Muon`, after damping the directions of each layer's inputs that the steps so far were mostly along.

    A step is a sum of inputs, so its strong directions are theirs, and hold the curvature and the sampling noise.
    `Muon` evens out those of one step. The sum over all steps also knows the clients who are not in this round.
    """

    usual_rate, usual_travel, suits_one_client = 0.7, 0.04, False

    def usual_momentum(self, cohort: float) -> float:
        """It spans at least six updates."""
        return max(0.15, 1 - cohort / 6)

    def direction(self, step: Array, momentum: Array, round_number: int) -> Array:
        direction = momentum.copy()
        pairs = list(zip(layers(direction, self.shapes), layers(step, self.shapes), strict=True))
        matrices = [number for number, (blocks, _) in enumerate(pairs) if blocks[0].shape[1] > 1]
        for number, (blocks, steps) in enumerate(pairs):
            matrix = np.hstack(blocks, dtype=np.float64)
            if number in matrices and matrix.any():
                matrix = _whitened(matrix, self._axes(str(number), np.hstack(steps, dtype=np.float64)))
                write_layer(blocks, matrix * (_LAST_LAYER_SHARE if matrices[0] < number == matrices[-1] else 1))
            else:
                write_layer(blocks, polar_factor(matrix))
        return direction * min(1, round_number / _WARM_UP_ROUNDS)

    def _axes(self, layer: str, step: Array) -> Array:
        """Rows at right angles, whose Gram matrix is the strongest part of the sum of all steps' Gram matrices."""
        before = self.state.get(f"axes/{layer}")
        rows = step if before is None else np.vstack([before, step])
        if len(rows) <= rows.shape[1]:
            axes = np.linalg.eigh(rows @ rows.T)[1][:, -_AXES:].T @ rows
        else:
            squares, units = np.linalg.eigh(rows.T @ rows)
            axes = (units * np.sqrt(np.abs(squares))).T[-_AXES:]
        self.state[f"axes/{layer}"] = axes
        return np.asarray(axes)


def _whitened(matrix: Array, axes: Array) -> Array:
    """It has the length that the polar factor of a matrix of full rank has."""
    squares = np.einsum("ij,ij->i", axes, axes) + 1e-300
    damping = ((1 + squares / (_FLOOR * squares.max())) ** -_POWER - 1) / squares

    def damped(rows: Array) -> Array:
        return np.asarray(rows + (rows @ axes.T * damping) @ axes)

    result = damped(polar_factor(damped(matrix), _FLATTENING))
    return np.asarray(result * np.sqrt(min(matrix.shape)) / np.linalg.norm(result))
