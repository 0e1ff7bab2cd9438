"""How many examples a model can be given at once, and how its outputs on several batches are joined."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from entire.core.seeding import seeded
from entire.data.batches import parts_of, rebuilt, tensors_of
from entire.data.examples import AnyDataset, batch, has_own_collate, size
from entire.torch.objective import Objective, evaluating

_ROOM = 2**25  # Bytes, for the outputs of the widest layer.
_MOST_PADDED = 64  # A padded batch is as long as its longest example, which may be far longer than those tried.
_TRIED = 3
_DEEPEST = 8


@torch.no_grad()
def eval_batch_size(objective: Objective, dataset: AnyDataset, most: int) -> int:
    """It follows from the shapes alone, so that it is the same on every machine."""
    module, device, widest = objective.network.module, objective.network.device, [1]

    def note(_: object, __: object, outputs: Any) -> None:
        widest[0] = max([widest[0], *(one.numel() * one.element_size() for _, one in tensors_of(outputs))])

    layers = [part for part in module.modules() if not isinstance(part, torch.jit.ScriptModule)]
    hooks = [part.register_forward_hook(note) for part in layers if type(part).__module__.startswith("torch.nn.")]
    try:
        with evaluating(module), seeded(0, device):
            for row in np.unique(np.linspace(0, size(dataset) - 1, _TRIED).astype(int)):
                # Some models cannot take one example alone.
                note(None, None, objective(batch(dataset, np.full(2, row), device)).outputs)
    finally:
        for hook in hooks:
            hook.remove()
    return max(1, min(most, 2 * _ROOM // widest[0], _MOST_PADDED if has_own_collate(dataset) else most))


def joined(values: Sequence[Any], lengths: Sequence[int], padding: int, depth: int = 0) -> Any:
    """As if the batches, of these `lengths`, had been one. Whole numbers are padded with `padding`, others with 0.

    A single number becomes the mean, and a tensor that has no row for each example becomes None.
    """
    first = values[0]
    if len(values) == 1:
        return first
    if isinstance(first, Tensor):
        if not first.ndim:
            return sum(value * length for value, length in zip(values, lengths, strict=True)) / sum(lengths)
        if len({len(value) for value in values}) == 1 < len(set(lengths)):
            return None
        return _padded(values, 0 if first.is_floating_point() or first.dtype == torch.bool else padding)
    each = [parts_of(value) for value in values]
    if each[0] is None or depth == _DEEPEST:
        return first
    if isinstance(first, list | tuple) and not any(True for _ in tensors_of(first)):
        return [item for value in values for item in value]
    if any(parts is None or parts.keys() != each[0].keys() for parts in each):
        return None
    columns = {key: [parts[key] for parts in each if parts] for key in each[0]}
    return rebuilt(first, {key: joined(column, lengths, padding, depth + 1) for key, column in columns.items()})


def _padded(tensors: Sequence[Tensor], padding: int) -> Tensor | None:
    if len({tensor.ndim for tensor in tensors}) > 1:
        return None
    shape = np.max([tensor.shape for tensor in tensors], axis=0)
    gaps = [[end for gap in (shape - tensor.shape)[:0:-1].tolist() for end in (0, gap)] for tensor in tensors]
    return torch.cat(
        [
            nn.functional.pad(one, gap, value=padding) if any(gap) else one
            for one, gap in zip(tensors, gaps, strict=True)
        ]
    )
