"""Choose the fastest way to train a model that gives the plain loop's result."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from entire.core.errors import cannot_train, error_context
from entire.core.seeding import seeded
from entire.data.examples import AnyDataset, Examples, batch, share_tensors
from entire.torch.fast import kernel
from entire.torch.fast.compiled import is_quicker
from entire.torch.fast.layers import dense_layers
from entire.torch.fast.replay import ReplayTrainer
from entire.torch.fast.trainer import CompiledTrainer
from entire.torch.losses import Loss, is_plain_cross_entropy, squared_error
from entire.torch.network import Network
from entire.torch.own_loop import OwnLoop
from entire.torch.trainer import PlainTrainer, Trainer


def choose_trainer(
    network: Network, datasets: Sequence[AnyDataset], loss: Loss, own_loop: OwnLoop | None, owner: str = "a client"
) -> Trainer:
    """It tries the model on the first data set, which is that of `owner`."""
    if own_loop is not None:
        return PlainTrainer(network, datasets, loss, own_loop)
    general = ReplayTrainer(network, datasets, loss)
    with seeded(0, network.device):
        with error_context(cannot_train(owner)), torch.no_grad():
            network.module.eval()
            twice = np.zeros(2, int)  # Two examples may differ in length.
            general.objective(batch(datasets[0], twice, network.device)).checked_loss(loss)
        compiled = _compiled(network, cast(Sequence[Examples], datasets), general) if share_tensors(datasets) else None
    return compiled or general


def _compiled(network: Network, datasets: Sequence[Examples], plain: PlainTrainer) -> CompiledTrainer | None:
    inputs, targets, loss = datasets[0].inputs, datasets[0].targets, plain.objective.loss
    if is_plain_cross_entropy(loss):
        suits = targets.dtype == torch.int64 and targets.ndim == 1 and bool(targets.min() >= 0)
    else:
        suits = loss is squared_error and targets.dtype == torch.float32 and targets.shape[1:] == (1,)
    layers = (
        dense_layers(network, inputs[:2].to(network.device)) if suits and kernel.descend and inputs.ndim > 1 else None
    )
    return CompiledTrainer(network, layers, datasets, plain) if layers and is_quicker(network, layers, inputs) else None
