"""Server optimisers: from the aggregated step u to the change in the parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from entire.aggregation.aggregators import State
from entire.arrays import Array
from entire.weights import Shapes, split

_SQUARES_DECAY = 0.99
_LONE_VECTOR_SHARE = 0.25


@dataclass(frozen=True)
class Optimiser:
    """`sgd`, `adam` or `muon`. The rate falls linearly to 0 over the last `decay` share of the rounds."""

    name: str
    learning_rate: float
    momentum: float
    decay: float
    rounds: int

    def change(self, step: Array, round_number: int, shapes: Shapes, state: State) -> Array:
        direction = _running_mean(state, "optimiser/momentum", step, self.momentum, round_number)
        if self.name == "adam":
            squares = np.square(step, dtype=np.float64)
            squares = _running_mean(state, "optimiser/squares", squares, _SQUARES_DECAY, round_number)
            direction = (direction / (np.sqrt(squares) + 1e-12)).astype(step.dtype)
        elif self.name == "muon":
            direction = _orthogonalised(direction, shapes)
        left = (self.rounds - round_number + 1) / self.rounds
        return self.learning_rate * (min(1, left / self.decay) if self.decay else 1) * direction


def _running_mean(state: State, name: str, value: Array, memory: float, count: int) -> Array:
    """An exponential mean, corrected for starting at zero."""
    if not memory:
        return value
    before = state.get(name)
    mean = state[name] = (1 - memory) * value + (0 if before is None else memory * before)
    return np.asarray(mean / (1 - memory**count))


def _orthogonalised(direction: Array, shapes: Shapes) -> Array:
    """Set each layer's singular values to 1 (after Muon).

    Sampling noise and curvature both sit in a few strong directions, which otherwise cap the rate
    for all the others.
    """
    direction = direction.copy()
    for blocks in _layers(split(direction, shapes)):
        matrix = np.hstack(blocks, dtype=np.float64)
        if not matrix.any():
            continue
        wide = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
        squares, axes = np.linalg.eigh(wide @ wide.T)
        # The floor keeps rounding errors, in directions that hold nothing else, from being blown up.
        wide[...] = (axes / np.sqrt(np.abs(squares) + 1e-7 * squares[-1])) @ axes.T @ wide
        if matrix.shape[1] == 1:
            matrix *= _LONE_VECTOR_SHARE
        for block, part in zip(blocks, np.hsplit(matrix, [blocks[0].shape[1]]), strict=False):
            block[...] = part
    return direction


def _layers(parameters: dict[str, Array]) -> Iterator[list[Array]]:
    """Each parameter as a view with one row an output; a bias joins its weight as one more column."""
    for name in list(parameters):
        parameter = parameters.pop(name, None)
        if parameter is None or not parameter.size:
            continue
        blocks = [parameter.reshape(len(parameter) if parameter.ndim else 1, -1)]
        bias = name.removesuffix("weight") + "bias"
        if parameter.ndim > 1 and bias in parameters and parameters[bias].shape == parameter.shape[:1]:
            blocks.append(parameters.pop(bias)[:, None])
        yield blocks
