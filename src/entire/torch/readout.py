"""A network's last layer on some examples."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from entire.core.arrays import Array
from entire.core.weights import Weights
from entire.data.examples import AnyDataset, size
from entire.evaluation.assessment import Request
from entire.evaluation.readout import ClientSums, Readout, Summing, most_units, narrowed
from entire.torch.evaluation import Evaluator
from entire.torch.losses import Loss
from entire.torch.network import Network
from entire.torch.objective import scores_of

_MOST_UNITS = 256


def readout(
    network: Network, weights: Weights, dataset: AnyDataset | None, loss: Loss, owners: Array | None = None
) -> Readout | None:
    """Its units are the inputs of the last `Linear` layer that is called, or else the scores themselves.

    None unless each example has one class, amount or time.
    """
    if dataset is None or isinstance(network.module, torch.jit.ScriptModule):
        return None
    seen, batches = list[Tensor](), list[Array]()

    def note_layer(_: nn.Module, inputs: Any, __: Any) -> None:
        seen[:] = inputs[:1]

    def note_batch(_: nn.Module, __: Any, outputs: Any) -> None:
        if (scores := scores_of(outputs)) is not None and scores.ndim < 3 and len(scores):
            last = seen.pop() if seen else scores
            units = (last if last.ndim == 2 and len(last) == len(scores) else scores).reshape(len(scores), 1, -1)
            batches.append(
                narrowed(units.float().numpy(force=True), min(_MOST_UNITS, most_units(scores[0].numel()))).copy()
            )

    layers = [part for part in network.module.modules() if isinstance(part, nn.Linear)]
    hooks = [layer.register_forward_hook(note_layer) for layer in layers]
    hooks.append(network.module.register_forward_hook(note_batch))
    try:
        result = Evaluator(network, dataset, loss, owners=owners).examine(weights)
    finally:
        for hook in hooks:
            hook.remove()
    if not result.predictions or result.examples != size(dataset) or len({one.shape[1:] for one in batches}) != 1:
        return None
    units = np.concatenate(batches)[-size(dataset) :]  # The model is tried out first.
    return Readout(result.predictions, units.__getitem__, result.groups, owners)


def value_sums(
    network: Network, weights: Weights, training: AnyDataset, held_out: AnyDataset | None, loss: Loss, request: Request
) -> ClientSums:
    return Summing.of(request).client(*(readout(network, weights, own, loss) for own in (training, held_out)))
