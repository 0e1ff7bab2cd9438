"""Repeat a client's sampled work, and say whether it comes out as it was sent."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from entire.config.resolved import LocalTraining
from entire.core.arrays import Array
from entire.core.weights import Assignment, Weights
from entire.screening.samples import Sample

Work: TypeAlias = Callable[[Weights, LocalTraining, Assignment], Weights]
Distance: TypeAlias = Callable[[Weights, Weights, Weights], float | None]  # As `ModelForm.distance`.

# Distances are shares of the length of the client's own change.
_PLAINLY_SAME = 1e-4


_OTHER_PROCESSOR = 0.01


_SPREADS = 3


_STEADY_SHARE = 0.8


_WIDEST = 0.75  # Sending nothing is at a distance of 1.


@dataclass(frozen=True)
class Repeat:
    """How far one round's update lies from its repetition, and how far it may, as shares of the update's length."""

    round: int
    distance: float
    tolerance: float

    @property
    def match(self) -> bool:
        return self.distance <= self.tolerance


def repeat_all(
    work: Work, local: LocalTraining, samples: Iterable[Sample], exact: Distance = lambda *_: None
) -> list[Repeat]:
    return [_Repetition(work, local, sample).repeat(exact) for sample in samples]


@dataclass(frozen=True)
class _Repetition:
    """One sample, with the means to do its work again."""

    work: Work
    local: LocalTraining
    sample: Sample

    def repeat(self, exact: Distance) -> Repeat:
        """The tolerance is measured on the work itself: above what rounding does to it, below a skipped epoch."""
        sample = self.sample
        again = self._trained(sample.weights, self.local)
        is_alike = again.parameters.shape == sample.update.parameters.shape
        if is_alike and (distance := exact(sample.weights, again, sample.update)) is not None:
            return Repeat(sample.round, distance, _PLAINLY_SAME)
        distance = self._distance(again, sample.update)
        if distance <= _PLAINLY_SAME or distance > _WIDEST:
            return Repeat(sample.round, distance, _PLAINLY_SAME if distance <= _PLAINLY_SAME else _WIDEST)
        shorter = self._trained(sample.weights, self.local.less_one_epoch())
        first, *others = (self._trained(_rounded_otherwise(sample.weights, seed), self.local) for seed in range(3))

        def among(part: Array | None) -> Repeat:
            skipped, spread = (
                self._distance(again, shorter, part),
                max(self._distance(again, one, part) for one in others),
            )
            usual = min(_OTHER_PROCESSOR, skipped / 2) if skipped else _OTHER_PROCESSOR  # A loop may ignore its epochs.
            tolerance = min(_WIDEST, max(_PLAINLY_SAME, usual, _SPREADS * spread))
            return Repeat(sample.round, self._distance(again, sample.update, part), tolerance)

        # Under Adam, rounding alone steers a parameter without a gradient, and that would hide a skipped epoch.
        moved = np.abs(first.parameters - again.parameters)
        whole, steady = among(None), among(moved <= np.quantile(moved, _STEADY_SHARE))
        return steady if whole.match and not steady.match else whole

    def _trained(self, weights: Weights, local: LocalTraining) -> Weights:
        update = self.work(weights, local, self.sample.assignment)
        return Weights(update.parameters.astype(np.float64), update.buffers)

    def _distance(self, true: Weights, other: Weights, part: Array | None = None) -> float:
        """In a part of the parameters; or in all of them or a buffer, whichever is larger."""
        start, correction = self.sample.weights.parameters, self.sample.assignment.correction
        if true.parameters.shape != other.parameters.shape:
            return math.inf
        own = true.parameters if correction is None else true.parameters - correction
        rounding = float(np.finfo(start.dtype).eps) * _length(start)  # A change that small counts as none.
        apart = true.parameters - other.parameters
        shares = [_length(apart if part is None else apart[part]) / (max(_length(own), 100 * rounding) or 1)]
        for name, buffer in true.buffers.items() if part is None else ():
            differs = buffer != other.buffers[name]  # Masks may hold -inf.
            gap = buffer[differs].astype(np.float64) - other.buffers[name][differs]
            shares.append(_length(gap) / max(1, _length(buffer[np.isfinite(buffer)])))
        return max(shares) if np.isfinite(shares).all() else math.inf


def _length(array: Array) -> float:
    return float(np.linalg.norm(array.astype(np.float64)))


def _rounded_otherwise(weights: Weights, seed: int) -> Weights:
    parameters = weights.parameters
    directions = np.random.default_rng(seed).choice(np.array([-np.inf, np.inf], parameters.dtype), len(parameters))
    return replace(weights, parameters=np.nextafter(parameters, directions))
