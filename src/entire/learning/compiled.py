"""A stack's steps in the C kernel, one client after another."""

import itertools
import math
from collections.abc import Sequence
from concurrent.futures import CancelledError

import numpy as np
from torch import Tensor

from entire.arrays import Array
from entire.learning import kernel
from entire.learning.dense import RELU, Layer
from entire.learning.network import Network
from entire.learning.stack import Stack

# PyTorch is as quick for a smaller model, of which it multiplies many at once. Larger ones were not measured.
_FEWEST_INPUTS, _WEIGHTS = 256, range(2**12, 2**20)
# With more channels or larger images, oneDNN is the quicker.
_MOST_PIXELS, _MOST_CHANNELS, _MOST_PAIRS = 4096, 32, 512
_AT_ONCE = 4096  # Examples between two chances to hear Ctrl-C.


def is_quicker(network: Network, layers: Sequence[Layer], inputs: Tensor) -> bool:
    filters = [network.shapes[layer.weight] for layer in layers if layer.images]
    return (
        kernel.descend is not None
        and network.device.type == "cpu"
        and len(layers) <= kernel.DEEPEST
        and all(layer.activation in (None, RELU) for layer in layers)
        and _FEWEST_INPUTS <= inputs[0].numel() <= (_MOST_PIXELS if filters else math.inf)
        and all(_is_narrow(*shape[:3]) for shape in filters)
        and sum(map(math.prod, network.shapes.values())) in _WEIGHTS
    )


def _is_narrow(units: int, channels: int, window: int) -> bool:
    return max(units, channels) <= _MOST_CHANNELS and units * channels <= _MOST_PAIRS and window <= kernel.WIDEST_WINDOW


class CompiledKernel:
    """`inputs` has a flat row for each example.

    It frees Python's lock, and several threads may call it at once. While it is `halted`, they soon give up.
    """

    lanes, halted = 1, False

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
        self._zeros = np.zeros(sum(map(math.prod, shapes.values())), np.float32)

    def changes(self, parameters: Array, stack: Stack) -> Array:
        assert kernel.descend is not None
        changes, start = np.empty((len(stack.steps), len(parameters)), np.float32), _floats(parameters)
        regression, batch = stack.labels.dtype.kind == "f", stack.rows.shape[-1]
        stride = max(1, _AT_ONCE // batch)
        for client, (steps, result) in enumerate(zip(stack.steps, changes, strict=True)):
            nudge, shift = (None if one is None else _floats(one[client]) for one in (stack.nudges, stack.shifts))
            for first in range(0, steps, stride):
                if self.halted:
                    raise CancelledError
                part = slice(first, min(first + stride, steps)), client
                rows = np.ascontiguousarray(stack.rows[part], np.int64)
                batches = self._inputs, rows, _floats(stack.labels[part]), _floats(stack.pulls[part]), shift
                origin = start if first + stride >= steps else self._zeros
                kernel.descend(
                    self._forms, result if first else start, nudge, *batches, origin, result, batch, regression
                )
        return changes


def _floats(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float32)
