"""Make the updates of the simulated clients that cheat."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.core.randomness import Randomness
from entire.core.state import Scope, State
from entire.core.weights import Weights
from entire.evaluation.assessment import Request
from entire.evaluation.readout import ClientSums
from entire.learning.simulation import Simulation
from entire.server.fleet import Round
from entire.server.learner import Turn
from entire.simulation.cheats import CHEATS, CheatContext, fitted


@dataclass(frozen=True)
class Cast:
    """Who cheats in which way, by the clients' places, and in what share of their rounds."""

    kinds: Mapping[int, str]
    faked_share: float
    randomness: Randomness


class Cheaters:
    """The cheats among the clients. They share what they overhear, and remember it in the run's `state`."""

    state: State

    def __init__(self, cast: Cast, simulation: Simulation) -> None:
        self._cast, self._learner, sizes = cast, simulation.learner, list(simulation.examples.values())
        self._cheats = {place: CHEATS[kind] for place, kind in cast.kinds.items()}
        self._substitutes = {place: number for number, place in enumerate(self._cheats)}
        substitutes = [
            cheat.substitute(place, sizes, simulation.config.training.batch_size, self._rng("substitute", place))
            for place, cheat in self._cheats.items()
        ]
        self._stand_in = simulation.work_on(substitutes)

    def fakes(self, place: int, round_number: int) -> bool:
        cast = self._cast
        return place in self._cheats and cast.randomness.uniform(1, "faking", place, round_number)[0] < cast.faked_share

    def value_sums(self, place: int, weights: Weights, request: Request) -> ClientSums | None:
        """A cheat sums the examples that it trains on."""
        if place not in self._cheats:
            return None
        return self._stand_in.value_sums(self._substitutes[place], weights, request)

    def forge(self, current: Round, turns: Iterable[Turn], overheard: Array | None) -> Iterator[Weights]:
        """Call it in every round, with the last honest change that was made in it."""
        model, zeros = current.weights.parameters, self._learner.zero_update(current.weights)
        earlier = zeros if (stored := self.state.get("overheard")) is None else fitted(stored, zeros)
        if self._learner.layout.grows:
            last_step = earlier
        else:
            last_step = zeros if (before := self.state.get("model")) is None else model - before
            self.state["model"] = model
        if overheard is not None:
            self.state["overheard"] = overheard
        for turn in turns:
            yield self._forged(current, turn, last_step, earlier if overheard is None else overheard)

    def _forged(self, current: Round, turn: Turn, last_step: Array, overheard: Array) -> Weights:
        place, sent, buffers = turn.dataset, turn.assignment.correction, dict(current.weights.buffers)
        correction = np.zeros_like(last_step) if sent is None else sent

        def train() -> Array:
            own = Turn(self._substitutes[place], turn.assignment)
            update = self._stand_in.work(current.weights, current.local, own)
            buffers.update(update.buffers)
            return np.asarray(update.parameters - correction)

        memory, rng = Scope(self.state, str(place)), self._rng("fake", place, current.number)
        change = self._cheats[place].fake(CheatContext(train, last_step, overheard, correction, memory, rng))
        return Weights((change + correction).astype(last_step.dtype), buffers)

    def _rng(self, *purpose: str | int) -> np.random.Generator:
        return np.random.default_rng(self._cast.randomness.seed(*purpose))
