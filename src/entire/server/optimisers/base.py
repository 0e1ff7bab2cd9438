"""Server optimisers: from the aggregated step u to the change in the parameters."""

import math
from typing import Any, Protocol

import numpy as np

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.state import State
from entire.core.weights import Shapes

_SQUARES_DECAY = 0.99


class ServerOptimiser:
    """Plain SGD with momentum. Subclass it, and override `direction`, for an optimiser of your own.

    Whatever must outlive a round belongs in `self.state`, which is what makes resuming exact.
    """

    #: For a direction whose size does not follow the step's: the rate that suits a large cohort.
    usual_rate: float | None = None
    #: The local rate × local steps that goes with it.
    usual_travel = 0.015
    #: Whether a client's own model, which is a federation of one, can be trained with it.
    suits_one_client = True

    def usual_momentum(self, cohort: float) -> float:
        return 0.3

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


class Rates(Protocol):
    """The settings that turn an optimiser's direction into a change."""

    @property
    def rounds(self) -> int: ...
    @property
    def server_learning_rate(self) -> float: ...
    @property
    def server_momentum(self) -> float: ...
    @property
    def server_decay(self) -> float: ...


def with_ridge(step: Array, parameters: Array, shapes: Shapes, ridge: float, examples: float) -> Array:
    """Weights, but no biases, are pulled to 0. The pull falls as a gradient's sampling noise does."""
    if not ridge:
        return step
    is_weight = np.repeat([len(shape) > 1 for shape in shapes.values()], list(map(math.prod, shapes.values())))
    return np.asarray(step - ridge / math.sqrt(examples) * is_weight * parameters, step.dtype)


def parameter_change(
    optimiser: ServerOptimiser, training: Rates, step: Array, round_number: int, in_period: int | None = None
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


def like_parameters(key: str, returned: Any, like: Array) -> Array:
    """What a part returned, in the parameters' type. NumPy would broadcast a wrong shape in silence."""
    if np.shape(returned) != like.shape:
        raise InputError(
            f"training.{key} returned a {type(returned).__name__} of shape {np.shape(returned)}. "
            f"Return a flat array of the model's {len(like):,} parameters."
        )
    return np.asarray(returned, like.dtype)
