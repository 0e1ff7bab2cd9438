"""From a round's aggregated step to the next model. Each learner has its own way."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from entire.config.resolved import ResolvedTraining
from entire.core.arrays import Array
from entire.core.state import State
from entire.core.weights import Shapes
from entire.server.optimisers.base import ServerOptimiser, parameter_change, with_ridge


@dataclass(frozen=True)
class Setup:
    """What a combiner starts with: each client's fraction of the data, and the number of all their examples.

    All that must outlive a round belongs in `state`, which forgets a round whose step is rejected. It was last emptied
    after the round `restarted`. Retraining gives another `luck`, for other random draws.
    """

    training: ResolvedTraining
    optimiser: ServerOptimiser
    fractions: Array
    examples: float
    state: State
    restarted: int = 0
    luck: int = 0


class Combiner(ABC):
    """The server's part of a learner's round. It is made when a period opens or resumes, and when a client leaves."""

    def hear(self, parameters: Array, index: int, update: Array, chance: float) -> Array:
        """What the aggregator gets of an update that was made from `parameters`. The update may be changed in place.

        `[privacy]` covers only what is returned.
        """
        return update

    @abstractmethod
    def combine(self, parameters: Array, step: Array, round_number: int) -> Array:
        """The new parameters. `step` estimates the mean of what `hear` would return for all clients."""

    def forget(self, index: int) -> None:  # noqa: B027
        """Drop what is stored about a client. It is called between rounds."""

    def reweigh(self) -> None:  # noqa: B027
        """Called before any round, if the fractions have changed. They are 0 for who has left."""


class Descent(Combiner):
    """The step is a direction, along which the server optimiser moves."""

    def __init__(self, setup: Setup, shapes: Shapes) -> None:
        self._setup, self._shapes = setup, shapes
        setup.optimiser.start(shapes, setup.state)

    def combine(self, parameters: Array, step: Array, round_number: int) -> Array:
        setup, training = self._setup, self._setup.training
        step = with_ridge(step, parameters, self._shapes, training.ridge, setup.examples)
        counts = round_number - setup.restarted, round_number - training.rounds_before
        return np.asarray(parameters + parameter_change(setup.optimiser, training, step, *counts))
