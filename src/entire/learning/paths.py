"""Choose the fastest way to train a model that gives the plain loop's result."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from entire.data.examples import AnyDataset, Examples, batch, share_tensors
from entire.learning import kernel
from entire.learning.apart import apart
from entire.learning.blame import blaming, cannot_train
from entire.learning.compiled import is_quicker
from entire.learning.convolutions import blocked_forward
from entire.learning.dense import dense_layers
from entire.learning.local import OwnLoop, PlainTrainer, Trainer, Turn
from entire.learning.losses import Loss, is_plain_cross_entropy, squared_error
from entire.learning.network import Network
from entire.learning.objective import Objective
from entire.learning.stacked import StackedTrainer
from entire.seeding import seeded
from entire.settings.resolved import LocalTraining
from entire.weights import Weights


def choose_trainer(
    network: Network,
    datasets: Sequence[AnyDataset],
    loss: Loss,
    own_loop: OwnLoop | None,
    owner: str = "a client",
    min_count: int = 1,
) -> Trainer:
    """It tries the model on the first data set, which is that of `owner`."""
    if own_loop is not None:
        return PlainTrainer(network, datasets, loss, own_loop, min_count=min_count)
    with seeded(0, network.device):
        with blaming(cannot_train(owner)), torch.no_grad():
            network.module.eval()
            Objective(network, loss)(_trial_batch(network, datasets[0])).checked_loss(loss)
        forward = blocked_forward(network)
        if forward and not apart(partial(_trains, Objective(network, loss, forward), datasets[0]), network.device):
            forward = None
        plain = PlainTrainer(network, datasets, loss, forward=forward, min_count=min_count)
        if share_tensors(datasets) and (stacked := _stacked(network, cast(Sequence[Examples], datasets), plain)):
            return stacked if is_plain_cross_entropy(loss) else _Regression(stacked, plain)
    return plain


def kernel_of(trainer: Trainer, network: Network, *, sgd: bool) -> str:
    """What does the arithmetic, in words. Each rounds in its own way."""
    stacked = trainer.stacked if isinstance(trainer, _Regression) else trainer
    if sgd and isinstance(stacked, StackedTrainer) and stacked.compiled:
        return f"the compiled kernel for {kernel.build}"
    unit = torch.backends.cpu.get_cpu_capability() if network.device.type == "cpu" else network.device.type
    return f"PyTorch {torch.__version__} for {unit.lower()}"


def _stacked(network: Network, datasets: Sequence[Examples], plain: PlainTrainer) -> StackedTrainer | None:
    inputs, targets, loss = datasets[0].inputs, datasets[0].targets, plain.objective.loss
    if is_plain_cross_entropy(loss):
        suits = targets.dtype == torch.int64 and targets.ndim == 1 and bool(targets.min() >= 0)
    else:
        suits = loss is squared_error and targets.dtype == torch.float32 and targets.shape[1:] == (1,)
    layers = dense_layers(network, inputs[:2].to(network.device)) if suits and inputs.ndim > 1 else None
    if not layers or (layers[0].images and not is_quicker(network, layers, inputs)):  # Only the C kernel convolves.
        return None
    return StackedTrainer(network, layers, datasets, plain)


class _Regression:
    """The stacked path for `shrinkage` alone: `muon` magnifies rounding, and its stored runs must resume exactly."""

    def __init__(self, stacked: StackedTrainer, plain: PlainTrainer) -> None:
        self.stacked, self._plain = stacked, plain
        self.group_size, self.forward = stacked.group_size, plain.forward

    def train(self, weights: Weights, local: LocalTraining, turns: Sequence[Turn]) -> list[Weights]:
        return (self.stacked if local.reports_fit else self._plain).train(weights, local, turns)


def _trial_batch(network: Network, dataset: AnyDataset) -> Any:
    """One example twice, since two may differ in length."""
    return batch(dataset, np.zeros(2, int), network.device)


def _trains(objective: Objective, dataset: AnyDataset) -> bool:
    """oneDNN may be absent, or lack a layer's option. It runs on the CPU, where evaluation mode has gradients."""
    objective.network.module.eval()
    with suppress(RuntimeError, TypeError, AttributeError), torch.enable_grad():
        torch.autograd.backward(objective(_trial_batch(objective.network, dataset)).loss(objective.loss))
        objective.network.module.zero_grad()
        return True
    return False
