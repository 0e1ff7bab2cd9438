"""Server optimisers: from the aggregated step u to the change in the parameters."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from entire.aggregation.parts import like_parameters
from entire.arrays import Array
from entire.state import State
from entire.weights import Shapes, split

_SQUARES_DECAY = 0.99
_LONE_VECTOR_SHARE = 0.25


class ServerOptimiser:
    """Plain SGD with momentum. Subclass it, and override `direction`, for an optimiser of your own.

    Whatever must outlive a round belongs in `self.state`, which is what makes resuming exact.
    """

    #: For a direction whose size does not follow the step's: the rate that suits a large cohort.
    usual_rate: float | None = None

    def start(self, shapes: Shapes, state: State) -> None:
        """Called when a run starts or resumes, with the shapes of the parameters that a flat array holds."""
        self.shapes, self.state = shapes, state

    def direction(self, step: Array, momentum: Array, round_number: int) -> Array:
        """Where to move, before the rate. `momentum` is the running mean of the aggregated steps."""
        return momentum


class Adam(ServerOptimiser):
    """The momentum over the root of the steps' mean square (Kingma and Ba 2015)."""

    usual_rate = 0.008

    def direction(self, step: Array, momentum: Array, round_number: int) -> Array:
        squares = _running_mean(self.state, "squares", np.square(step, dtype=np.float64), _SQUARES_DECAY, round_number)
        return np.asarray(momentum / (np.sqrt(squares) + 1e-12))


class Muon(ServerOptimiser):
    """The momentum with each layer's singular values set to 1 (after Muon).

    Sampling noise and curvature both sit in a few strong directions, which otherwise cap the rate
    for all the others.
    """

    usual_rate = 0.2

    def direction(self, step: Array, momentum: Array, round_number: int) -> Array:
        return _orthogonalised(momentum, self.shapes)


class Pace(Protocol):
    """The settings that turn an optimiser's direction into a change."""

    @property
    def rounds(self) -> int: ...
    @property
    def server_learning_rate(self) -> float: ...
    @property
    def server_momentum(self) -> float: ...
    @property
    def server_decay(self) -> float: ...


def parameter_change(
    optimiser: ServerOptimiser, training: Pace, step: Array, round_number: int, in_period: int | None = None
) -> Array:
    """The direction at the round's rate, which falls linearly to 0 over the last `server_decay` of a period's rounds.

    `round_number` counts from the optimiser's start, and `in_period` from the period's, if that was later.
    """
    momentum = _running_mean(optimiser.state, "momentum", step, training.server_momentum, round_number)
    direction = like_parameters("server_optimiser", optimiser.direction(step, momentum, round_number), step)
    left, decay = (training.rounds - (in_period or round_number) + 1) / training.rounds, training.server_decay
    return training.server_learning_rate * (min(1, left / decay) if decay else 1) * direction


def _running_mean(state: State, name: str, value: Array, memory: float, count: int) -> Array:
    """An exponential mean, corrected for starting at zero."""
    if not memory:
        return value
    before = state.get(name)
    mean = state[name] = (1 - memory) * value + (0 if before is None else memory * before)
    return np.asarray(mean / (1 - memory**count))


def _orthogonalised(direction: Array, shapes: Shapes) -> Array:
    direction = direction.copy()
    for blocks in layers(direction, shapes):
        write_layer(blocks, polar_factor(np.hstack(blocks, dtype=np.float64)))
    return direction


def polar_factor(matrix: Array, flattening: float = 1) -> Array:
    """In place: each singular value s becomes s^(1 − flattening). A lone vector gets less than its full length."""
    if matrix.any():
        wide = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
        squares, axes = np.linalg.eigh(wide @ wide.T)
        # The floor keeps rounding errors, in directions that hold nothing else, from being blown up.
        wide[...] = (axes / np.sqrt(np.abs(squares) + 1e-7 * squares[-1]) ** flattening) @ axes.T @ wide
        if matrix.shape[1] == 1:
            matrix *= _LONE_VECTOR_SHARE
    return matrix


def write_layer(blocks: list[Array], matrix: Array) -> None:
    for block, part in zip(blocks, np.hsplit(matrix, [blocks[0].shape[1]]), strict=False):
        block[...] = part


def layers(vector: Array, shapes: Shapes) -> Iterator[list[Array]]:
    """Each parameter as a view with one row an output; a bias joins its weight as one more column."""
    parameters = split(vector, shapes)
    for name in list(parameters):
        parameter = parameters.pop(name, None)
        if parameter is None or not parameter.size:
            continue
        blocks = [parameter.reshape(len(parameter) if parameter.ndim else 1, -1)]
        bias = name.removesuffix("weight") + "bias"
        if parameter.ndim > 1 and bias in parameters and parameters[bias].shape == parameter.shape[:1]:
            blocks.append(parameters.pop(bias)[:, None])
        yield blocks
