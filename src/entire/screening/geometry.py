"""Sketches as directions: what is left of one beside others, and those that the screen keeps of a client's work."""

import math
from typing import NamedTuple

import numpy as np

from entire.core.arrays import Array

_RIDGE = 1e-10  # Directions that only rounding tells apart count as one.
_FULL_SCALE = 32767
_BLOCK_PIVOTS, _MOST_PIVOTS = 6, 200
# Which rows hold what. Each run of rows keeps its newest first.
_FIRST, _USED, _FAILED = slice(0, 1), slice(1, 9), slice(9, 12)
_JOURNEYS, _CORRECTIONS = slice(12, 15), slice(15, 17)
_ROWS = _CORRECTIONS.stop


class Remainder(NamedTuple):
    """What is left of an update outside the span of what needed no new work. NaN where it was not measured."""

    share: float = math.nan  # Of the update's length.
    nearest: float = math.nan  # The share that is left beside the one vector that is most like it.
    texture: float = math.nan  # How far it is from noise, in standard deviations of noise.


def norm(vector: Array) -> float:
    return math.sqrt(vector @ vector)


def outside(span: Array, vectors: Array) -> Array:
    """What is left of a vector, or of each row, when the span of the rows of `span` is projected out."""
    return np.asarray(vectors - np.linalg.solve(_gram(span), span @ vectors.T).T @ span)


def remainders(grid: Array, shape: tuple[int, int], *spans: Array) -> list[Remainder]:
    """What is left of a grid outside the rows of the first span, of the first two, and so on."""
    rows = np.concatenate(spans, dtype=np.float64)
    gram, products, energy = _gram(rows), rows @ grid, grid @ grid
    explained = products * products / (gram.diagonal() * energy)
    found, end = [], 0
    for span in spans:
        end += len(span)
        left = grid - np.linalg.solve(gram[:end, :end], products[:end]) @ rows[:end]
        nearest = math.sqrt(max(0, 1 - explained[:end].max()))
        found.append(Remainder(math.sqrt(left @ left / energy), nearest, texture(left.reshape(shape))))
    return found


def _gram(rows: Array) -> Array:
    gram = rows @ rows.T
    diagonal = gram.reshape(-1)[:: len(gram) + 1]
    diagonal += _RIDGE * diagonal + (diagonal == 0)
    return np.asarray(gram)


def direction(vector: Array) -> Array:
    """A vector in 16 bits, without its length."""
    largest = np.abs(vector).max()
    return np.asarray(np.rint(vector * (_FULL_SCALE / largest if largest else 0)), dtype=np.int16)


def texture(grid: Array) -> float:
    """How alike the rows are, in standard deviations above what any noise with independent signs would give."""
    pairs = len(grid) * (len(grid) - 1) // 2
    # Evened out, or a few large rows and columns would be all that counts.
    even = grid / (np.sqrt(np.einsum("ij,ij->j", grid, grid)) + 1e-100)
    even /= np.sqrt(np.einsum("ij,ij->i", even, even))[:, None] + 1e-100
    squares, products = even * even, even @ even.T
    columns = squares.sum(axis=0)
    by_chance = columns @ columns - np.vdot(squares, squares)
    if not pairs or by_chance < 1e-9:
        return math.nan
    alike = np.vdot(products, products) - products.trace()  # Each row has length 1 or 0.
    return float(alike / by_chance - 1) * math.sqrt(pairs / 2)


class Cone:
    """The sums of some directions with weights that are not negative."""

    def __init__(self, directions: Array) -> None:
        self._units = directions / np.linalg.norm(directions, axis=1, keepdims=True).clip(min=1e-100)
        self._gram = self._units @ self._units.T + 1e-4 * np.eye(len(directions))

    def cosine(self, vector: Array) -> float:
        """Of the vector with the sum that is nearest to it.

        Least squares by principal pivoting, since SciPy's `nnls` takes longer to import than all of a run's fits.
        """
        products = self._units @ vector / norm(vector)
        used = products > 0
        for step in range(_MOST_PIVOTS):
            weights = np.zeros(len(used))
            weights[used] = np.linalg.solve(self._gram[used][:, used], products[used])
            wrong = np.flatnonzero(np.where(used, weights < 0, self._gram @ weights < products - 1e-9))
            if not len(wrong):
                break
            used[wrong if step < _BLOCK_PIVOTS else wrong[:1]] ^= True  # One at a time cannot go round in circles.
        return float(weights @ products) / (norm(weights @ self._units) or 1)


class Trail:
    """A client's first and last updates, how the model moved between them, and the corrections that it was sent.

    It is a view of one block of bytes. Only the rows' directions matter, so they are kept in 16 bits.
    """

    def __init__(self, width: int, stored: Array | None = None) -> None:
        self._width = width
        self.block = np.zeros((8 + 2 * _ROWS) * width, np.uint8) if stored is None else stored.copy()

    @property
    def rows(self) -> Array:
        return self.block[8 * self._width :].view("<i2").reshape(_ROWS, -1)

    def note_round(self, model: Array, correction: Array | None) -> None:
        last_model = self.block[: 8 * self._width].view("<f8")
        self._push(_JOURNEYS, model - last_model)
        last_model[:] = model
        if correction is not None:
            self._push(_CORRECTIONS, correction)

    def note_update(self, sketch: Array, *, failed: bool) -> None:
        """Failed updates have rows of their own, so that they cannot push real ones out of memory."""
        self._push(_FIRST if not self.rows[_FIRST].any() else _FAILED if failed else _USED, sketch)

    def _push(self, run: slice, newest: Array) -> None:
        rows = self.rows[run]
        rows[1:] = rows[:-1]
        rows[0] = direction(newest)
