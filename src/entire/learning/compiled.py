"""A stack's steps in the C kernel, one client after another."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from entire.arrays import Array
from entire.learning import kernel
from entire.learning.dense import RELU, Layer
from entire.learning.network import Network
from entire.learning.stack import Stack

# PyTorch is as quick for a smaller model, of which it multiplies many at once. Larger ones were not measured.
_INPUTS, _WEIGHTS = range(256, 2**16), range(2**12, 2**20)


def is_quicker(network: Network, layers: Sequence[Layer], inputs: Tensor) -> bool:
    return (
        kernel.descend is not None
        and network.device.type == "cpu"
        and len(layers) <= kernel.DEEPEST
        and all(layer.activation in (None, RELU) for layer in layers)
        and all(network.shapes[layer.weight][-1] <= kernel.WIDEST_WINDOW for layer in layers if layer.images)
        and inputs[0].numel() in _INPUTS
        and sum(map(math.prod, network.shapes.values())) in _WEIGHTS
    )


class CompiledKernel:
    """`inputs` has a flat row for each example. Several threads may call it at once, and it frees Python's lock."""

    lanes = 1

    def __init__(self, network: Network, layers: Sequence[Layer], inputs: Tensor) -> None:
        self._inputs, shapes = inputs.contiguous().numpy(force=True), network.shapes
        starts = dict(zip(shapes, itertools.accumulate(map(math.prod, shapes.values()), initial=0), strict=False))
        forms = []
        for layer in layers:
            (units, features, *window), images = shapes[layer.weight], layer.images
            places = starts[layer.weight], starts[layer.bias] if layer.bias else -1
            extent = (images.height, images.width, window[0], images.padding) if images else (0, 0, 0, 0)
            forms.append((units, *places, layer.activation is RELU, features, *extent))
        self._forms, self.group_size = np.array(forms, np.int64), 1 if layers[0].images else 8

    def changes(self, parameters: Array, stack: Stack) -> Array:
        assert kernel.descend is not None
        changes, start = np.empty((len(stack.steps), len(parameters)), np.float32), _floats(parameters)
        regression, batch = stack.labels.dtype.kind == "f", stack.rows.shape[-1]
        for client, steps in enumerate(stack.steps):
            nudge, shift = (None if one is None else _floats(one[client]) for one in (stack.nudges, stack.shifts))
            labels, pulls = (_floats(one[:steps, client]) for one in (stack.labels, stack.pulls))
            batches = self._inputs, np.ascontiguousarray(stack.rows[:steps, client], np.int64), labels, pulls
            kernel.descend(self._forms, start, nudge, *batches, shift, changes[client], batch, regression)
        return changes


def _floats(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float32)
