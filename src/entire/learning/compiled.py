"""A stack's steps in `_descent.c`, one client after another."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from entire.arrays import Array
from entire.learning.dense import RELU, Layer
from entire.learning.network import Network
from entire.learning.stack import Stack
from entire.weights import split

try:
    from entire.learning import _descent
except ImportError:  # It is built only where there is a C compiler, and loads only on a processor with AVX2.
    IS_BUILT = False
else:
    IS_BUILT = True

# PyTorch is as quick for a smaller model, of which it multiplies many at once. Larger ones were not measured.
_FEWEST_FEATURES, _WEIGHTS = 256, range(2**12, 2**20)


def is_quicker(network: Network, layers: Sequence[Layer]) -> bool:
    return (
        IS_BUILT
        and network.device.type == "cpu"
        and len(layers) <= _descent.DEEPEST
        and all(layer.activation in (None, RELU) for layer in layers)
        and network.shapes[layers[0].weight][1] >= _FEWEST_FEATURES
        and sum(map(math.prod, network.shapes.values())) in _WEIGHTS
    )


class CompiledKernel:
    """`inputs` has a flat row for each example."""

    group_size, lanes = 8, 1

    def __init__(self, network: Network, layers: Sequence[Layer], inputs: Tensor) -> None:
        self._shapes, self._layers, self._inputs = network.shapes, layers, inputs.contiguous().numpy(force=True)
        forms, self._padded_shapes = [], dict[str, tuple[int, int]]()
        for layer in layers:
            units, features = network.shapes[layer.weight]
            forms.append((features, units, layer.bias is not None, layer.activation is RELU))
            self._padded_shapes[layer.weight] = _padded(units, _descent.UNITS), _padded(features + 1, _descent.BLOCK)
        self._forms, size = np.array(forms, np.int64), sum(map(math.prod, self._padded_shapes.values()))
        # PyTorch's memory starts on a cache line.
        self._weights, self._nudges = torch.zeros(2, size, dtype=torch.float32, device="cpu").numpy()

    def changes(self, parameters: Array, stack: Stack) -> Array:
        changes = np.empty((len(stack.steps), len(parameters)), np.float32)
        regression, width = stack.labels.dtype.kind == "f", stack.rows.shape[-1]
        for client, steps in enumerate(stack.steps):
            self._pad(parameters, self._weights)
            nudges = None if stack.nudges is None else self._pad(stack.nudges[client], self._nudges)
            shift = None if stack.shifts is None else np.ascontiguousarray(stack.shifts[client], np.float32)
            rows = np.ascontiguousarray(stack.rows[:steps, client], np.int64)
            labels, pulls = (
                np.ascontiguousarray(one[:steps, client], np.float32) for one in (stack.labels, stack.pulls)
            )
            _descent.descend(
                self._forms, self._weights, nudges, self._inputs, rows, labels, pulls, shift, width, regression
            )
            for part, padded in self._pairs(changes[client], self._weights):
                part[...] = padded
        changes -= parameters
        return changes

    def _pad(self, vector: Array, memory: Array) -> Array:
        memory.fill(0)  # A client whose weights overflowed has spoilt the padding.
        for part, padded in self._pairs(vector, memory):
            padded[...] = part
        return memory

    def _pairs(self, vector: Array, memory: Array) -> Iterator[tuple[Array, Array]]:
        """Each parameter of a vector, with its place among the padded rows."""
        parts, matrices = split(vector, self._shapes), split(memory, self._padded_shapes)
        for layer in self._layers:
            (units, features), matrix = self._shapes[layer.weight], matrices[layer.weight]
            yield parts[layer.weight], matrix[:units, :features]
            if layer.bias:
                yield parts[layer.bias], matrix[:units, features]


def _padded(count: int, whole: int) -> int:
    return -(-count // whole) * whole
