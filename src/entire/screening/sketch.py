"""Short stand-ins for long vectors. Both kinds are linear, so a mix of vectors has the same mix of sketches."""

import math

import numpy as np

from entire.core.arrays import Array
from entire.core.randomness import Randomness
from entire.core.weights import Shapes

_BLOCK = 2**20
_GRID_ROWS, GRID_CELLS = 20, 1000
_LONGEST_PRODUCT = 2048  # Up to this length, folding by a matrix is quicker than gathering, and takes little memory.


class Sketch:
    """A CountSketch, which keeps angles: every number gets a secret sign, and the vector is folded and summed.

    Folding in order is many times faster than hashing each place. The signs alone make inner products
    unbiased, and a prime `most` keeps the rows of a layer from landing on each other.
    """

    def __init__(self, length: int, most: int, secret: Randomness) -> None:
        self.width = min(length, most)
        blocks = range(0, length, _BLOCK)
        self._signs = np.concatenate([_signs(min(_BLOCK, length - start), secret, "sketch", start) for start in blocks])
        self._whole = length - length % self.width

    def __call__(self, vector: Array) -> Array:
        whole, shape = self._whole, (-1, self.width)
        folded = np.einsum("ij,ij->j", self._signs[:whole].reshape(shape), vector[:whole].reshape(shape))
        folded[: len(vector) - whole] += self._signs[whole:] * vector[whole:]
        return np.asarray(folded, dtype=np.float64)


class _Layer:
    """Where a matrix lies in the vector, and how its shorter side folds into rows and its longer into columns."""

    def __init__(self, start: int, shape: tuple[int, int], grid: tuple[int, int], secret: Randomness) -> None:
        self._place, self._shape = slice(start, start + math.prod(shape)), shape
        short, long = sorted(shape)
        rows = secret.permutation(max(short, grid[0]), "rows", start)[:short] % grid[0]
        self._rows = np.zeros((grid[0], short), np.float32)
        self._rows[rows, np.arange(short)] = _signs(short, secret, "row signs", start)
        self._order, self._signs = secret.permutation(long, "columns", start), _signs(long, secret, "signs", start)
        count = min(long, grid[1])
        self._edges = np.arange(count) * long // count
        self._columns = secret.permutation(grid[1], "places", start)[:count]
        self._fold = None
        if long <= _LONGEST_PRODUCT:
            self._fold = np.zeros((long, grid[1]), np.float32)
            self._fold[self._order, np.repeat(self._columns, np.diff(self._edges, append=long))] = self._signs

    def add_to(self, grid: Array, vector: Array) -> None:
        matrix = vector[self._place].reshape(self._shape)
        rows = self._rows @ (matrix if self._shape[0] <= self._shape[1] else matrix.T)
        if self._fold is not None:
            grid += rows @ self._fold
        else:
            signed = rows.take(self._order, axis=1) * self._signs
            grid[:, self._columns] += np.add.reduceat(signed, self._edges, axis=1)


class Grid:
    """A sketch that keeps the texture of the layers' matrices, by folding whole rows and whole columns in secret.

    A gradient is a sum of outer products, so its rows are alike, and stay so. Noise stays noise. Biases are left out.
    """

    def __init__(self, shapes: Shapes, secret: Randomness) -> None:
        places, start = [], 0
        for shape in shapes.values():
            size = math.prod(shape)
            if len(shape) > 1 and size:
                places.append((start, (shape[0], size // shape[0])))
            start += size
        places = places or [(0, (1, start))]
        rows = min(_GRID_ROWS, max(min(shape) for _, shape in places))
        columns = min(GRID_CELLS // rows, max(max(shape) for _, shape in places))
        self.shape, self.width = (rows, columns), rows * columns
        self._layers = [_Layer(start, shape, self.shape, secret) for start, shape in places]

    def __call__(self, vector: Array) -> Array:
        grid = np.zeros(self.shape)
        for layer in self._layers:
            layer.add_to(grid, vector)
        return grid.ravel()


def _signs(length: int, secret: Randomness, *purpose: str | int) -> Array:
    return np.where(secret.uniform(length, *purpose) < 0.5, np.float32(1), np.float32(-1))
