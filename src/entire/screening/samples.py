"""A secret sample of each client's work, kept with all that is needed to repeat it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.core.randomness import Randomness
from entire.core.state import Scope, State
from entire.core.weights import Assignment, Weights

MODELS_A_SAMPLE = 3  # The model, the correction and the update.


@dataclass(frozen=True)
class Sample:
    """One round's work by one client: what it was sent, and the update that came back."""

    round: int
    weights: Weights
    assignment: Assignment
    update: Weights

    def arrays(self) -> dict[str, Array]:
        correction = self.assignment.correction
        arrays = {"ticket": np.array([self.round, self.assignment.seed, correction is not None], np.int64)}
        for name, weights in (("weights", self.weights), ("update", self.update)):
            arrays[name] = weights.parameters
            arrays |= {f"{name}/{buffer}": array for buffer, array in weights.buffers.items()}
        return arrays if correction is None else arrays | {"correction": correction}

    @classmethod
    def read(cls, state: State, buffers: Sequence[str]) -> "Sample":
        def weights(name: str) -> Weights:
            return Weights(_stored(state, name), {buffer: _stored(state, f"{name}/{buffer}") for buffer in buffers})

        number, seed, corrected = _stored(state, "ticket").tolist()
        assignment = Assignment(seed, _stored(state, "correction") if corrected else None)
        return cls(number, weights("weights"), assignment, weights("update"))


def period_prefix(period: int) -> str:
    """Each period has its own samples, since its examples and its local training may differ from the others'."""
    return "samples/" if period == 1 else f"samples {period}/"


class Reservoir:
    """Keeps `size` of each client's updates in a period since its last ruling, every one with the same chance."""

    def __init__(self, size: int, state: State, secret: Randomness, period: int = 1) -> None:
        self._size, self._state, self._secret = size, Scope(state, period_prefix(period)[:-1]), secret

    def consider(self, index: int, rulings: int, sample: Sample) -> None:
        tally = self._state.get(str(index))
        seen = 0 if tally is None or tally[0] != rulings else int(tally[1])
        self._state[str(index)] = np.array([rulings, seen + 1, min(seen + 1, self._size)], np.int64)
        slot = seen if seen < self._size else self._secret.seed("spot check", index, sample.round) % (seen + 1)
        if slot < self._size:
            for name, array in sample.arrays().items():
                self._state[f"{index}/{slot}/{name}"] = array


def kept_samples(state: State, index: int, buffers: Sequence[str], period: int = 1) -> Iterator[Sample]:
    tally = state.get(f"{period_prefix(period)}{index}")
    for slot in range(0 if tally is None else tally[2]):
        yield Sample.read(Scope(state, f"{period_prefix(period)}{index}/{slot}"), buffers)


def _stored(state: State, name: str) -> Array:
    array = state.get(name)
    if array is None:
        raise KeyError(name)
    return array
