"""A client's own part of a network. It is not kept between rounds, so resuming and spot checks need nothing more."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import nn

from entire.config.resolved import LocalTraining
from entire.core.arrays import Array
from entire.core.seeding import deterministic, seeded
from entire.core.weights import Weights
from entire.data.examples import AnyDataset, Examples, batch, groups_of, size
from entire.evaluation.personal import personal_part
from entire.torch.network import Network
from entire.torch.objective import Objective

_STACKED_BATCH = 2048


def own_part(
    objective: Objective, dataset: AnyDataset, local: LocalTraining, *, slopes: bool = False, min_count: int = 1
) -> Array:
    """At the weights that the network holds."""
    device = objective.network.device
    with nullcontext() if isinstance(dataset, Examples) else seeded(0, device):  # It may augment at random.
        outputs, targets = _read(objective, dataset, local.batch_size)  # A large model may have room for no more.
        whole = objective.split_batch(batch(dataset, np.arange(size(dataset)), device)) if slopes else None
    inputs = None if whole is None else whole.inputs.numpy(force=True)
    return personal_part(outputs, targets, local.class_weights, inputs, min_count, groups_of(dataset))


def stacked_intercepts(
    objective: Objective, weights: Weights, datasets: Sequence[Examples], local: LocalTraining
) -> Array:
    """Of a small network, for clients whose examples are rows of the same tensors, in one pass."""
    objective.network.load(weights)
    joined = Examples(datasets[0].inputs, datasets[0].targets, np.concatenate([own.rows for own in datasets]))
    ends = np.cumsum([len(own) for own in datasets])[:-1]
    outputs, targets = (np.split(whole, ends) for whole in _read(objective, joined, _STACKED_BATCH))
    return np.array([personal_part(own, true, local.class_weights) for own, true in zip(outputs, targets, strict=True)])


@torch.no_grad()
def _read(objective: Objective, dataset: AnyDataset, length: int) -> tuple[Array, Array]:
    """The outputs and the targets."""
    network, examples, outputs, targets = objective.network, size(dataset), [], []
    network.module.eval()
    with deterministic(network.device):
        for rows in np.split(np.arange(examples), range(length, examples, length)):
            parts = objective.split_batch(batch(dataset, rows, network.device))
            scores = objective.apply(parts).scores
            assert scores is not None
            outputs.append(scores.double().view(len(rows), -1).numpy(force=True))
            targets.append(parts.targets.numpy(force=True))
    return np.concatenate(outputs), np.concatenate(targets)


def shifted(network: Network, weights: Weights, shift: Array) -> Weights | None:
    """With `shift` added to the outputs. None unless the last parameter is the bias of a `Linear` layer as wide."""
    name, shape = list(network.shapes.items())[-1]
    layer, _, kind = name.rpartition(".")
    if kind != "bias" or shape != shift.shape or not isinstance(dict(network.module.named_modules())[layer], nn.Linear):
        return None
    parameters = weights.parameters.copy()
    parameters[-len(shift) :] += shift
    return Weights(parameters, weights.buffers)
