"""The global model, and how one round's updates change it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from entire.aggregation.aggregators import AGGREGATORS, State
from entire.aggregation.optimisers import Optimiser
from entire.arrays import Array
from entire.randomness import Randomness
from entire.weights import Shapes, Weights

NOT_FINITE = "values that are not finite"
WRONG_FORM = "wrong names, shapes or types"


@dataclass(frozen=True)
class StepRule:
    """`noise` is the deviation of the Gaussian noise on every step; it also freezes the buffers."""

    aggregator: str
    optimiser: Optimiser
    model_average: float = 0
    max_update_norm: float | None = None
    noise: float = 0


def initial_state(weights: Weights) -> dict[str, Array]:
    buffers = {f"model/buffers/{name}": buffer for name, buffer in weights.buffers.items()}
    return {"model/parameters": weights.parameters, **buffers}


class Server:
    """`weights` is what clients train from, and `released` what is evaluated and saved."""

    def __init__(
        self,
        rule: StepRule,
        shapes: Shapes,
        like: Weights,
        shares: Array,
        state: State,
        randomness: Randomness,
    ) -> None:
        self._rule, self._shapes, self._shares = rule, shapes, shares
        self._state, self._randomness = state, randomness
        stored = {name: np.asarray(state.get(f"model/buffers/{name}")) for name in like.buffers}
        self.weights = Weights(np.asarray(state.get("model/parameters")), stored)
        average = state.get("model/average")
        self.released = self.weights if average is None else Weights(average, stored)
        self.aggregator = AGGREGATORS[rule.aggregator](shares, like.parameters, state)
        self._buffers = _BufferMean(stored)

    def flaw(self, update: Weights) -> str | None:
        """Why an update must be rejected, if it must."""
        own = self.weights
        if update.buffers.keys() != own.buffers.keys() or not _same_form(update.parameters, own.parameters):
            return WRONG_FORM
        if not np.isfinite(update.parameters).all():
            return NOT_FINITE
        for name, buffer in update.buffers.items():
            if not _same_form(buffer, own.buffers[name]):
                return WRONG_FORM
            if not (np.isfinite(buffer) | (buffer == own.buffers[name])).all():  # Masks may hold -inf.
                return NOT_FINITE
            if name.endswith("running_var") and (buffer < 0).any():
                return "a negative variance"
        return None

    def add(self, client: int, update: Weights, chance: float) -> None:
        """Take in a flawless update: the change in the parameters, and the client's buffers."""
        change, correction = update.parameters, self.aggregator.correction(client)
        with np.errstate(over="ignore", invalid="ignore"):
            if correction is not None:
                change = change - correction
            if self._rule.max_update_norm is not None:
                change = _clipped(change, self._rule.max_update_norm)
            self.aggregator.add(client, change, chance)
        if not self._rule.noise:
            self._buffers.add(update.buffers, float(self._shares[client]))

    def advance(self, round_number: int, is_sound: Callable[[Weights], bool]) -> bool:
        """Apply the round's step, unless the result is not finite or not sound. Say which."""
        rule = self._rule
        with np.errstate(over="ignore", invalid="ignore"):
            step = self.aggregator.finish()
            if rule.noise:
                noise = rule.noise * self._randomness.normal(len(step), "noise", round_number)
                step = (step + noise).astype(step.dtype)
            if not np.isfinite(step).all():
                return False
            change = rule.optimiser.change(step, round_number, self._shapes, self._state)
            released = weights = Weights(self.weights.parameters + change, self._buffers.finish())
            if rule.model_average:
                newest, before = max(1 - rule.model_average, 1 / round_number), self.released.parameters
                released = Weights(before + newest * (weights.parameters - before), weights.buffers)
        if not np.isfinite(released.parameters).all() or not is_sound(released):
            return False
        self._state["model/parameters"] = weights.parameters
        for name, buffer in weights.buffers.items():
            if not np.array_equal(buffer, self.weights.buffers[name]):
                self._state[f"model/buffers/{name}"] = buffer
        if rule.model_average:
            self._state["model/average"] = released.parameters
        self.weights, self.released = weights, released
        return True


def _same_form(array: Array, like: Array) -> bool:
    return isinstance(array, np.ndarray) and array.shape == like.shape and array.dtype == like.dtype


def _clipped(change: Array, bound: float) -> Array:
    wide = change.astype(np.float64)  # Squares of a faulty client's values overflow in 32 bits.
    norm = math.sqrt(wide @ wide)
    return change if norm <= bound else (wide * (bound / norm)).astype(change.dtype)


class _BufferMean:
    """Buffers skip 1/π and the optimiser, which could make a variance negative.

    Floats take the plain weighted mean. Integers, such as counters, take the largest value.
    """

    def __init__(self, buffers: Mapping[str, Array]) -> None:
        self._current = buffers
        self._totals: dict[str, Array] = {}
        self._weight = 0.0

    def add(self, buffers: Mapping[str, Array], weight: float) -> None:
        self._weight += weight
        for name, buffer in buffers.items():
            if buffer.dtype.kind == "f":
                self._totals[name] = self._totals.get(name, 0) + weight * buffer.astype(np.float64)
            else:
                self._totals[name] = np.maximum(self._totals.get(name, buffer), buffer)

    def finish(self) -> Mapping[str, Array]:
        if self._totals:
            self._current = {
                name: np.asarray(total / self._weight if total.dtype.kind == "f" else total, old.dtype)
                for name, old in self._current.items()
                for total in [self._totals[name]]
            }
        self._totals, self._weight = {}, 0.0
        return self._current
