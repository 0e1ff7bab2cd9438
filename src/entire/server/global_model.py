"""The global model, and how one round's updates change it."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from entire.config.resolved import ResolvedTraining
from entire.core.arrays import Array
from entire.core.randomness import Randomness
from entire.core.state import Draft, Scope, State
from entire.core.weights import Weights
from entire.server.combiners import Setup
from entire.server.learner import NOT_FINITE, WRONG_FORM, Learner
from entire.server.method import Method
from entire.server.optimisers.base import like_parameters
from entire.server.privacy.policy import keyed

RESTARTED = "restarted"  # The round after which the optimiser's state was dropped, if it ever was.


def initial_state(weights: Weights) -> dict[str, Array]:
    buffers = {f"model/buffers/{name}": buffer for name, buffer in weights.buffers.items()}
    return {"model/parameters": weights.parameters, **buffers}


def released_weights(state: State, buffer_names: Iterable[str]) -> Weights:
    """The model that is evaluated and saved: the running average, if the run keeps one."""
    buffers = {name: np.asarray(state.get(f"model/buffers/{name}")) for name in buffer_names}
    average = state.get("model/average")
    return Weights(np.asarray(state.get("model/parameters") if average is None else average), buffers)


class GlobalModel:
    """The server's model. `weights` is what clients train from, and `released` what is evaluated and saved."""

    def __init__(
        self, method: Method, training: ResolvedTraining, learner: Learner, examples: Array, state: State, luck: int = 0
    ) -> None:
        self._method, self._training, self._learner, self._state = method, training, learner, state
        self.released = released_weights(state, learner.layout.buffers)
        self.weights = Weights(np.asarray(state.get("model/parameters")), self.released.buffers)
        self._fractions = method.privacy.fractions(examples)
        self._norm_bound = method.privacy.norm_bound(training)
        self._buffers, self._draft = _BufferMean(self.weights.buffers), Draft(Scope(state, "optimiser"))
        self._expect(learner.zero_update(self.weights))
        restarted = 0 if (stored := state.get(RESTARTED)) is None else int(stored)
        self._combiner = learner.combiner(
            Setup(training, method.optimiser, self._fractions, float(examples.sum()), self._draft, restarted, luck)
        )

    def _expect(self, zeros: Array) -> None:
        """Updates of this form."""
        self._zeros, zeros.flags.writeable = zeros, False
        self._method.aggregator.start(self._fractions, zeros, Scope(self._state, "memory"))

    def correction(self, index: int) -> Array | None:
        correction = self._method.aggregator.correction(index)
        return None if correction is None else like_parameters("aggregator", correction, self._zeros)

    def forget(self, index: int) -> None:
        self._method.aggregator.forget(index)
        self._combiner.forget(index)
        self._draft.keep()

    def reweigh(self) -> None:
        self._method.aggregator.reweigh()
        self._combiner.reweigh()
        self._draft.keep()

    def flaw(self, update: Weights) -> str | None:
        """Why an update must be rejected, if it must."""
        own = self.weights
        if update.buffers.keys() != own.buffers.keys() or not _same_form(update.parameters, self._zeros):
            return WRONG_FORM
        if not _is_finite(update.parameters):
            return NOT_FINITE
        for name, buffer in update.buffers.items():
            if not _same_form(buffer, own.buffers[name]):
                return WRONG_FORM
            if not (np.isfinite(buffer) | (buffer == own.buffers[name])).all():  # Masks may hold -inf.
                return NOT_FINITE
        return self._learner.flaw(update, own)

    def add(self, index: int, update: Weights, chance: float, scale: float = 1) -> None:
        """Take in a client's own change, times `scale`. Its array may be changed, and kept."""
        with np.errstate(over="ignore", invalid="ignore"):
            change = update.parameters if scale == 1 else update.parameters * scale
            change = self._combiner.hear(self.weights.parameters, index, change, chance)
            if self._norm_bound is not None:
                change = _clipped(change, self._norm_bound)
            self._method.aggregator.add(index, change, chance)
        if scale and self._method.privacy.averages_buffers:
            self._buffers.add(update.buffers, float(self._fractions[index]))

    def advance(self, round_number: int, draws: Randomness, *, by_step: bool = False) -> bool:
        """Take the round's step if its result is finite, and say whether. `keep` or `take_back` must follow.

        With `by_step`, no other step or model ever gets the same noise, which their difference would cancel.
        """
        self._before = self.weights, self.released
        stepped = self._stepped(round_number, draws, by_step=by_step)
        if stepped is None or not _is_finite(stepped[1].parameters):
            return False
        self.weights, self.released = stepped
        return True

    def take_back(self) -> None:
        self.weights, self.released = self._before
        self._draft.discard()

    def keep(self) -> None:
        self._draft.keep()
        self._state["model/parameters"] = self.weights.parameters
        for name, buffer in self.weights.buffers.items():
            if not np.array_equal(buffer, self._before[0].buffers[name]):
                self._state[f"model/buffers/{name}"] = buffer
        if self._training.model_average:
            self._state["model/average"] = self.released.parameters
        if self._learner.layout.grows:
            self._expect(self._learner.zero_update(self.weights))

    @np.errstate(over="ignore", invalid="ignore")
    def _stepped(self, round_number: int, draws: Randomness, *, by_step: bool) -> tuple[Weights, Weights] | None:
        """The next `weights` and `released`, if the step is finite."""
        step = like_parameters("aggregator", self._method.aggregator.finish(), self._zeros)
        if by_step:
            draws = keyed(draws, self.weights.parameters.tobytes() + step.tobytes())
        step = self._method.privacy.noised(step, draws, round_number)
        if not _is_finite(step):
            return None
        weights = Weights(self._combiner.combine(self.weights.parameters, step, round_number), self._buffers.finish())
        if not (decay := self._training.model_average):
            return weights, weights
        newest, before = max(1 - decay, 1 / (round_number - self._training.rounds_before)), self.released.parameters
        return weights, Weights(before + newest * (weights.parameters - before), weights.buffers)


@np.errstate(over="ignore", invalid="ignore")
def _is_finite(vector: Array) -> bool:
    return math.isfinite(vector @ vector) or bool(np.isfinite(vector).all())  # The first is several times quicker.


def _same_form(array: Array, like: Array) -> bool:
    return isinstance(array, np.ndarray) and array.shape == like.shape and array.dtype == like.dtype


def _clipped(change: Array, bound: float) -> Array:
    wide = change.astype(np.float64)  # Squares of a faulty client's values overflow in 32 bits.
    norm = math.sqrt(wide @ wide)
    return change if norm <= bound else (wide * (bound / norm)).astype(change.dtype)


class _BufferMean:
    """The mean of a round's buffers. They skip 1/π and the optimiser, which could make a variance negative.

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
        self._current = dict(self._current)
        for name, total in self._totals.items():
            mean = total / self._weight if total.dtype.kind == "f" else total
            self._current[name] = np.asarray(mean, self._current[name].dtype)
        self._totals, self._weight = {}, 0.0
        return self._current
