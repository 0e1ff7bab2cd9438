"""A stack's steps in PyTorch, on any device: all of its clients share each call."""

from collections.abc import Sequence

import torch
from torch import Tensor

from entire.arrays import Array
from entire.learning.dense import Layer
from entire.learning.network import Network
from entire.learning.stack import Stack
from entire.seeding import deterministic
from entire.weights import split

# Enough clients to spread the cost of each call, few enough that their weights stay in the cache.
_STACK_FLOATS = {"cpu": 400_000, "cuda": 2**24}
_MAX_STACK = 128


class BatchedKernel:
    """`inputs` has a flat row for each example."""

    lanes = 8  # Whole vector registers: 32 examples multiply faster than 30.

    def __init__(self, network: Network, layers: Sequence[Layer], inputs: Tensor) -> None:
        self._shapes, self._device, self._layers = network.shapes, network.device, layers
        self._inputs = inputs.to(self._device)
        parameters = sum(parameter.numel() for parameter in network.trainable.values())
        self.group_size = min(_MAX_STACK, max(1, _STACK_FLOATS[self._device.type] // parameters))

    def changes(self, parameters: Array, stack: Stack) -> Array:
        with torch.inference_mode(), deterministic(self._device):
            start = self._matrices(parameters[None])
            weights = {name: part.expand(len(stack.steps), *part.shape[1:]).clone() for name, part in start.items()}
            nudges = {} if stack.nudges is None else self._matrices(stack.nudges)
            shifts = None if stack.shifts is None else self._tensor(stack.shifts)
            tables = [self._tensor(table) for table in (stack.rows, stack.labels, stack.pulls)]
            for active, steps in stack.stretches():
                parts = {name: part[:active] for name, part in weights.items()}
                nudged = [(parts[name], nudge[:active]) for name, nudge in nudges.items()]
                for batch in zip(*(table[steps, :active] for table in tables), strict=True):
                    self._step(parts, None if shifts is None else shifts[:active], *batch)
                    for part, nudge in nudged:
                        part.add_(nudge)
            return torch.cat([part.sub_(start[name]).flatten(1) for name, part in weights.items()], 1).cpu().numpy()

    def _step(
        self, parts: dict[str, Tensor], shifts: Tensor | None, rows: Tensor, labels: Tensor, pulls: Tensor
    ) -> None:
        """Values are laid out as (client, feature, example), so that vector units run along the batch."""
        values = [self._inputs.index_select(0, rows.reshape(-1)).view(*rows.shape, -1).mT]
        for layer in self._layers:
            output = torch.bmm(parts[layer.weight], values[-1])
            if layer.bias:
                output.add_(parts[layer.bias])
            values.append(layer.activation.apply(output) if layer.activation else output)
        outputs = values[-1] if shifts is None else values[-1] + shifts
        # With the rate already in it, each backward product is the update itself.
        if labels.is_floating_point():
            gradient = (labels - outputs).mul_(2 * pulls)
        else:
            gradient = outputs.softmax(1).mul_(-pulls).scatter_add_(1, labels, pulls)
        for depth, layer in reversed(list(enumerate(self._layers))):
            if layer.activation:
                gradient = layer.activation.backward(gradient, values[depth + 1])
            earlier = torch.bmm(parts[layer.weight].mT, gradient) if depth else gradient
            parts[layer.weight].baddbmm_(gradient, values[depth].mT)
            if layer.bias:
                parts[layer.bias].add_(gradient.sum(2, keepdim=True))
            gradient = earlier

    def _matrices(self, vectors: Array) -> dict[str, Tensor]:
        """Each parameter of each vector as a matrix, a bias being one column."""
        parts = split(vectors, self._shapes)
        return {name: self._tensor(part).reshape(*part.shape[:2], -1) for name, part in parts.items()}

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self._device)
