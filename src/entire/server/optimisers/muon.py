"""The default server optimiser, which evens out each layer's step."""

from collections.abc import Iterator

import numpy as np

from entire.core.arrays import Array
from entire.core.weights import Shapes, split
from entire.server.optimisers.base import ServerOptimiser

_LONE_VECTOR_SHARE = 0.25


class Muon(ServerOptimiser):
    """The momentum with each layer's singular values set to 1 (after Muon).

    Sampling noise and curvature both sit in a few strong directions, which otherwise cap the rate
    for all the others.
    """

    usual_rate = 0.2

    def direction(self, step: Array, momentum: Array, round_number: int) -> Array:
        return _orthogonalised(momentum, self.shapes)


def _orthogonalised(direction: Array, shapes: Shapes) -> Array:
    direction = direction.copy()
    for blocks in layers(direction, shapes):
        write_layer(blocks, polar_factor(np.hstack(blocks, dtype=np.float64)))
    return direction


def polar_factor(matrix: Array, flattening: float = 1) -> Array:
    """In place: each singular value s becomes s^(1 − flattening). A lone vector gets less than its full length."""
    if matrix.any():
        wide = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
        squares, axes = np.linalg.eigh(wide @ wide.T)
        # The floor keeps rounding errors, in directions that hold nothing else, from being blown up.
        wide[...] = (axes / np.sqrt(np.abs(squares) + 1e-7 * squares[-1]) ** flattening) @ axes.T @ wide
        if matrix.shape[1] == 1:
            matrix *= _LONE_VECTOR_SHARE
    return matrix


def write_layer(blocks: list[Array], matrix: Array) -> None:
    for block, part in zip(blocks, np.hsplit(matrix, [blocks[0].shape[1]]), strict=False):
        block[...] = part


def layers(vector: Array, shapes: Shapes) -> Iterator[list[Array]]:
    """Each parameter as a view with one row an output; a bias joins its weight as one more column."""
    parameters = split(vector, shapes)
    for name in list(parameters):
        parameter = parameters.pop(name, None)
        if parameter is None or not parameter.size:
            continue
        blocks = [parameter.reshape(len(parameter) if parameter.ndim else 1, -1)]
        bias = name.removesuffix("weight") + "bias"
        if parameter.ndim > 1 and bias in parameters and parameters[bias].shape == parameter.shape[:1]:
            blocks.append(parameters.pop(bias)[:, None])
        yield blocks
