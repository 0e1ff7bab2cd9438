"""A model's last layer on some rows, and the sums over them from which each client's value is worked out."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from entire.core.arrays import Array
from entire.core.groups import count_groups, groups_at
from entire.evaluation.assessment import Request
from entire.evaluation.differences import by_group
from entire.evaluation.predictions import Classified, Estimated, Predictions, Timed
from entire.evaluation.unrelated import is_explained

_MOST_NUMBERS = 2**18  # In the matrices of all outputs.
_ROWS_AT_ONCE, _MOST_MIXES = 1024, 2048
_LEAST_CURVATURE = 0.4  # Times the gradient's square, since a confident mistake has none of its own.
_COUPLING = 1.5  # Each of many classes has its own matrices, which leave out how the classes act on each other.
_LARGEST = 1e15
_MOST_OF_A_FEW = 0.8  # Of an output's squared gradients. Beyond it, the sums would show those rows' inputs.


@dataclass(frozen=True)
class Readout:
    """`units_at` gives the last layer's inputs for some of the rows, by (row, 1, unit).

    `owners` names each row's client, where that is known. If it `obeys_min_count`, no unit shows a few rows.
    """

    predictions: Predictions
    units_at: Callable[[Array], Array]
    groups: Array | None = None
    owners: Array | None = None
    obeys_min_count: bool = False

    @cached_property
    def losses(self) -> Array:
        return self.predictions.losses()

    @cached_property
    def terms(self) -> tuple[Array, Array]:
        """The loss's gradient and curvature, by (row, output). Two classes have one output."""
        told = self.predictions
        if isinstance(told, Estimated):
            return 2 * (told.predictions - told.labels)[:, None], np.full((len(told.labels), 1), 2.0)
        if isinstance(told, Timed):
            expected = told.cox(told.risks)[1][:, None]
            gradients = expected - told.events[:, None]
            return gradients, np.maximum(expected, _LEAST_CURVATURE * gradients**2)
        classes = np.arange(told.chances.shape[1])[int(told.chances.shape[1] == 2) :]
        chances = told.chances[:, classes]
        gradients = chances - (told.labels[:, None] == classes)
        return gradients, np.maximum(chances * (1 - chances), _LEAST_CURVATURE * gradients**2)


def row_weights(told: Predictions, class_weights: Sequence[float] | None) -> Array:
    """A value is measured in the loss that the model was trained for."""
    if class_weights and isinstance(told, Classified):
        return np.asarray(np.array(class_weights)[told.labels])
    return np.ones(len(told.risks if isinstance(told, Timed) else told.labels))


def most_units(outputs: int) -> int:
    return math.isqrt(_MOST_NUMBERS // outputs) - 1


def narrowed(units: Array, most: int) -> Array:
    """Too many units are mixed into fewer, in the same way everywhere."""
    return units if units.shape[-1] <= most else np.asarray(units @ random_mixes(units.shape[-1], most))


@lru_cache(2)
def random_mixes(width: int, most: int) -> Array:
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (width, most))
    return np.asarray(signs / math.sqrt(most))


@dataclass(frozen=True)
class Sums:
    """Over some `examples`, for each output: the loss's `gradient` in the last layer, and its `curvature`.

    Held-out ones have the `scatter` of their gradients too, and their `loss`. Training ones are `explained` unless
    the labels seem unrelated to the predictions. Each matrix is told by rows, as the R of RᵀR.
    """

    examples: int
    gradient: Array
    curvature: Array
    scatter: Array
    explained: bool = True
    loss: float = 0.0

    def arrays(self) -> dict[str, Array]:
        return {name: np.asarray(part) for name, part in vars(self).items()}

    @classmethod
    def read(cls, told: Mapping[str, Array]) -> "Sums | None":
        """They may be a stranger's."""
        if told.keys() != cls.__dataclass_fields__.keys() or not all(_is_sound(part) for part in told.values()):
            return None
        examples, gradient, curvature, scatter, explained, loss = (told[name] for name in cls.__dataclass_fields__)
        if examples.shape or explained.shape or loss.shape or examples < 1 or gradient.ndim != 2 or not gradient.size:
            return None
        outputs, units = gradient.shape
        fit = (
            one.ndim == 3 and one.shape[::2] == gradient.shape and len(one[0]) <= units for one in (curvature, scatter)
        )
        if units > most_units(outputs) + 1 or not all(fit):
            return None
        wide = gradient.astype(float), curvature.astype(float), scatter.astype(float)
        return cls(int(examples), *wide, bool(explained), float(loss))


def _is_sound(array: Array) -> bool:
    return array.dtype.kind in "bif" and bool((np.abs(array.astype(float)) < _LARGEST).all())


@dataclass(frozen=True)
class ClientSums:
    """All that a client tells about its value. `line` is of the first units, if they are fitted before the rest."""

    training: Sums | None = None
    held_out: Sums | None = None
    line: Sums | None = None


@dataclass(frozen=True)
class Summing:
    """How a holder of rows sums them. With a `personal` intercept, only what varies within the holder counts."""

    min_count: int = 1
    class_weights: Sequence[float] | None = None
    personal: bool = False
    tells_held_out: bool = True

    @classmethod
    def of(cls, request: Request) -> "Summing":
        return cls(request.min_count, request.local.class_weights, request.local.personalise, request.evaluate)

    def client(self, training: Readout | None, held_out: Readout | None) -> ClientSums:
        """Held-out rows show unrelated labels best, since the model has not learnt them by heart."""
        if sums := self.sums(training) if training else None:
            sums = replace(sums, explained=is_explained(*(one.predictions for one in (training, held_out) if one)))
        return ClientSums(sums, self.sums(held_out, is_held_out=True) if held_out and self.tells_held_out else None)

    def sums(self, readout: Readout, rows: Array | None = None, *, is_held_out: bool = False) -> Sums | None:
        """None if the rows are too few, or the model has diverged."""
        told, rows = readout.predictions, np.arange(len(readout.terms[0])) if rows is None else rows
        groups, is_timed = groups_at(readout.groups, rows), isinstance(told, Timed)
        people = count_groups(groups, np.ones(len(rows), bool))
        if (count_groups(groups, told.events[rows]) if isinstance(told, Timed) else people) < self.min_count:
            return None
        weights = row_weights(told, self.class_weights)[rows]
        gradients, curvatures = (weights[:, None] * part[rows] for part in readout.terms)
        loss = float(weights @ readout.losses[rows]) if is_held_out else 0.0
        if self.personal and is_held_out:  # Less what an intercept of its own takes off.
            loss -= float(np.sum(gradients.sum(axis=0) ** 2 / (2 * curvatures.sum(axis=0) + 1e-30)))
        if is_held_out and not (is_told := self._is_spread(gradients, groups)).all():
            if not is_told.any():
                return None
            gradients, curvatures = is_told * gradients, is_told * curvatures
        outputs, pieces = gradients.shape[1], _pieces(len(rows), groups)
        kept, gradient, curvature, scatter = self._kept(readout, rows, pieces), np.zeros(()), _Rows(), _Rows()
        for piece in pieces:
            units = readout.units_at(rows[piece])
            units = units if kept is None else np.where(kept[0], units, kept[1])
            units = np.concatenate([np.ones((*units.shape[:2], 1)), units], axis=2)
            each = gradients[piece, :, None] * units
            gradient = gradient + each.sum(axis=0)
            curvature.add(np.sqrt(curvatures[piece, :, None]) * units)
            if is_held_out:
                scatter.add(by_group(each, groups_at(groups, piece)))
        if not _is_sound(gradient) or not _is_sound(curvature.rows):
            return None
        parts = [gradient[:, None], curvature.rows, scatter.rows if is_held_out else curvature.rows[:, :0]]
        if self.personal or is_timed:
            moments = np.einsum("kr,kru->ku", parts[1][:, :, 0], parts[1])
            parts = [part - part[:, :, :1] * (moments / (moments[:, :1] + 1e-30))[:, None] for part in parts]
        parts[1:] = [self._blurred(part, people) * math.sqrt(_COUPLING if outputs > 1 else 1) for part in parts[1:]]
        narrow = [part.astype(np.float32) for part in parts]
        return Sums(len(rows), narrow[0][:, 0], narrow[1], narrow[2], loss=loss)

    def _is_spread(self, gradients: Array, groups: Array | None) -> Array:
        """For each output, whether enough rows have a part in its sums. A rare class's few would not be hidden."""
        squares = np.sort(by_group(gradients, groups) ** 2, axis=0)[::-1]
        return np.asarray(squares[: self.min_count - 1].sum(axis=0) <= _MOST_OF_A_FEW * squares.sum(axis=0))

    def _kept(self, readout: Readout, rows: Array, pieces: Sequence[Array]) -> tuple[Array, Array] | None:
        """Which units may be told, and each one's usual value. One in which few rows stand out would show those."""
        if self.min_count == 1 or readout.obeys_min_count:
            return None
        usual, unusual = np.median(readout.units_at(rows[pieces[0]]), axis=0), 0
        for piece in pieces:
            differs = (readout.units_at(rows[piece]) != usual).astype(np.int32)
            unusual += (by_group(differs, groups_at(readout.groups, rows[piece])) > 0).sum(axis=0)
            if np.all(unusual >= self.min_count):
                return None
        return np.asarray(unusual >= self.min_count), usual

    def _blurred(self, rows: Array, people: int) -> Array:
        """An exact matrix of few rows would give them away. This one is of a random mix of all for each `min_count`.

        It is right on average. The mix follows from the rows, so nobody else knows it, and asking again gives the same.
        """
        if self.min_count == 1 or not rows.size:
            return rows
        rng = np.random.default_rng(list(hashlib.sha256(rows.tobytes()).digest()))
        mixes = min(people // self.min_count, _MOST_MIXES)
        return np.asarray(np.linalg.qr(rng.standard_normal((mixes, rows.shape[1])) @ rows / math.sqrt(mixes), "r"))


class _Rows:
    """Rows for each output. Once they outnumber the units, fewer with the same RᵀR stand for them."""

    def __init__(self) -> None:
        self._few, self._products = list[Array](), np.zeros(())

    def add(self, rows: Array) -> None:
        self._few.append(rows.swapaxes(0, 1))
        if self._products.ndim or sum(one.shape[1] for one in self._few) > rows.shape[2]:
            self._products, self._few = self._products + sum(map(products, self._few)), []

    @cached_property
    def rows(self) -> Array:
        return np.concatenate(self._few, axis=1) if self._few else root(self._products)


def products(rows: Array) -> Array:
    """RᵀR, for each output."""
    rows = np.ascontiguousarray(rows, float)
    return np.asarray(rows.swapaxes(1, 2) @ rows)


def newton_step(curvature: Array, gradient: Array) -> Array:
    """By (output, unit, 1). It is NaN if a client's false sums are so large that the prior is lost in rounding."""
    try:
        return np.linalg.solve(curvature, gradient[:, :, None])
    except np.linalg.LinAlgError:
        return np.full((*gradient.shape, 1), np.nan)


def root(matrices: Array) -> Array:
    """An R for each RᵀR."""
    if not np.isfinite(matrices).all():
        return matrices
    strengths, axes = np.linalg.eigh(matrices)
    return np.asarray(np.sqrt(strengths.clip(min=0))[:, :, None] * axes.swapaxes(1, 2))


def _pieces(count: int, groups: Array | None) -> list[Array]:
    """No group is split."""
    if groups is None:
        return np.split(np.arange(count), range(_ROWS_AT_ONCE, count, _ROWS_AT_ONCE))
    order = np.argsort(groups, kind="stable")
    cuts = np.unique(np.searchsorted(groups[order], groups[order][::_ROWS_AT_ONCE]))
    return np.split(order, cuts[1:])
