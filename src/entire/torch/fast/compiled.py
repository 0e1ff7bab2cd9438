"""A stack's steps in the C kernel, one client after another."""

import itertools
import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from entire.core.arrays import Array
from entire.torch.fast import kernel
from entire.torch.fast.layers import Layer
from entire.torch.network import Network

_MOST_WEIGHTS = 2**20  # Larger models were not measured.
# With more channels or larger images, oneDNN is the quicker.
_MOST_PIXELS, _MOST_CHANNELS, _MOST_PAIRS = 4096, 32, 512
_LARGEST_GROUP, _GROUP_WEIGHTS = 64, 2**16  # For a small model, laying out the batches is most of the work.
_AT_ONCE = 4096  # Examples between two chances to hear Ctrl-C.


@dataclass(frozen=True)
class Stack:
    """Clients' batches, for the kernel to take their steps.

    `rows` is by (step, client, place). `labels` and `pulls` are by (step, client, 1, place), a pull being the rate over
    the batch's length, or 0 where a batch is padded. `shifts`, by (client, output, 1), are added to the outputs, and
    `nudges`, by (client, parameter), to the weights after each step.
    """

    steps: Sequence[int]
    rows: Array
    labels: Array
    pulls: Array
    shifts: Array | None
    nudges: Array | None


def is_quicker(network: Network, layers: Sequence[Layer], inputs: Tensor) -> bool:
    filters = [network.shapes[layer.weight] for layer in layers if layer.images]
    return (
        network.device.type == "cpu"
        and len(layers) <= kernel.DEEPEST
        and inputs[0].numel() <= (_MOST_PIXELS if filters else math.inf)
        and all(_is_narrow(*shape[:3]) for shape in filters)
        and sum(map(math.prod, network.shapes.values())) < _MOST_WEIGHTS
    )


def _is_narrow(units: int, channels: int, window: int) -> bool:
    return max(units, channels) <= _MOST_CHANNELS and units * channels <= _MOST_PAIRS and window <= kernel.WIDEST_WINDOW


class CompiledKernel:
    """`inputs` has a flat row for each example.

    It frees Python's lock, and several threads may call it at once. While it is `halted`, they soon give up.
    """

    halted = False

    def __init__(self, network: Network, layers: Sequence[Layer], inputs: Tensor) -> None:
        self._inputs, shapes = inputs.contiguous().numpy(force=True), network.shapes
        starts = dict(zip(shapes, itertools.accumulate(map(math.prod, shapes.values()), initial=0), strict=False))
        forms = []
        for layer in layers:
            (units, features, *window), images = shapes[layer.weight], layer.images
            places = starts[layer.weight], starts[layer.bias] if layer.bias else -1
            extent = (images.height, images.width, window[0], images.padding) if images else (0, 0, 0, 0)
            forms.append((units, *places, layer.relu, features, *extent))
        self._forms = np.array(forms, np.int64)
        self._zeros = np.zeros(sum(map(math.prod, shapes.values())), np.float32)
        self.group_size = 1 if layers[0].images else max(1, min(_LARGEST_GROUP, _GROUP_WEIGHTS // len(self._zeros)))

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
