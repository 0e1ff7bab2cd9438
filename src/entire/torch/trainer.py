"""Local training on the plain path, which takes any module."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from entire.config.resolved import LocalTraining
from entire.core.arrays import Array
from entire.core.seeding import seeded
from entire.core.weights import Assignment, PersonalUpdate, Weights
from entire.data.batches import moved
from entire.data.examples import AnyDataset, Examples, as_given, batch, size
from entire.server.learner import Turn
from entire.torch.losses import Loss, class_weighted
from entire.torch.network import Network
from entire.torch.objective import Objective
from entire.torch.own_loop import LocalSettings, LoopRunner, OwnLoop
from entire.torch.personal import own_part


class Trainer(Protocol):
    """Trains up to `group_size` clients from the same weights, and returns their updates in order."""

    group_size: int

    @property
    def datasets(self) -> Sequence[AnyDataset]: ...
    def train(self, weights: Weights, local: LocalTraining, turns: Sequence[Turn]) -> list[Weights]: ...


def shuffles(examples: int, epochs: int, seed: int) -> Array:
    """The order of a client's examples in each epoch, the same on every path."""
    return np.random.default_rng(seed).permuted(np.tile(np.arange(examples), (epochs, 1)), axis=1)


def batch_norms(model: nn.Module) -> dict[str, nn.Module]:
    """TorchScript keeps only the name of a layer's class."""
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.modules.batchnorm._BatchNorm) or "BatchNorm" in getattr(module, "original_name", "")
    }


def learnt_norms(model: nn.Module) -> list[str]:
    """The BatchNorm layers whose statistics are no longer those that they were made with."""
    variances = {name: getattr(norm, "running_var", None) for name, norm in batch_norms(model).items()}
    return [name for name, variance in variances.items() if variance is not None and bool((variance != 1).any())]


class Step(NamedTuple):
    """A batch of `length` examples, and the personal part that is added to its outputs.

    If it is a pair of rows of two tensors, `source` has the shapes and types of their rows.
    """

    examples: Any
    length: int
    shift: Tensor | None = None
    source: object = None


def steps_of(
    dataset: AnyDataset, orders: Array, length: int, shift: Tensor | None, device: torch.device
) -> Iterator[Step]:
    if isinstance(dataset, Examples):  # For a small model, what `batch` does besides is a tenth of a step.
        inputs, targets, is_here = dataset.inputs, dataset.targets, device.type == "cpu"
        source = inputs.shape[1:], inputs.dtype, targets.shape[1:], targets.dtype
        for epoch in torch.from_numpy(dataset.rows[orders]):
            for rows in epoch.split(length):
                pair = [inputs.index_select(0, rows), targets.index_select(0, rows)]
                yield Step(pair if is_here else moved(pair, device), rows.numel(), shift, source)
        return
    for order in orders:
        for rows in np.split(order, range(length, len(order), length)):
            with torch.enable_grad():
                examples = batch(dataset, rows, device)
            yield Step(examples, len(rows), shift)


class PlainTrainer:
    """One client at a time, with autograd or with the user's own loop."""

    group_size = 1

    def __init__(
        self, network: Network, datasets: Sequence[AnyDataset], loss: Loss, own_loop: OwnLoop | None = None
    ) -> None:
        self.objective = Objective(network, loss)
        self.loop = None if own_loop is None else LoopRunner(network, own_loop)
        self._network, self.datasets, self._batch_norms = network, datasets, batch_norms(network.module)

    def train(self, weights: Weights, local: LocalTraining, turns: Sequence[Turn]) -> list[Weights]:
        network, updates = self._network, list[Weights]()
        for turn in turns:
            dataset, assignment = self.datasets[turn.dataset], turn.assignment
            network.load(weights)
            intercept = own_part(self.objective, dataset, local) if local.personalise else None
            rate = local.rate(size(dataset))
            self.put_in_training(local)
            with seeded(assignment.seed, network.device), torch.enable_grad():
                if self.loop is None:
                    self._descend(dataset, local, assignment, intercept)
                    trained = network.read()
                else:
                    settings = LocalSettings(local.local_epochs, local.batch_size, rate, network.device)
                    trained = self.loop(as_given(dataset), settings)
            change = trained.parameters
            if change.shape == weights.parameters.shape:  # Or the server will reject it.
                change -= weights.parameters
            updates.append(PersonalUpdate(change, trained.buffers, intercept))
        return updates

    def work(self, weights: Weights, local: LocalTraining, assignment: Assignment) -> Weights:
        """The update from the first data set."""
        return self.train(weights, local, [Turn(0, assignment)])[0]

    def put_in_training(self, local: LocalTraining) -> None:
        self._network.module.train().zero_grad()
        for name in self._batch_norms.keys() & local.fixed_statistics:
            self._batch_norms[name].eval()

    def loss_on(self, dataset: AnyDataset, indices: Array, local: LocalTraining, *, checked: bool = False) -> Tensor:
        return self._loss(Step(batch(dataset, indices, self._network.device), len(indices)), local, checked=checked)

    def gradients(self, step: Step, local: LocalTraining) -> Sequence[Tensor | None]:
        """Of the trainable parameters, which keep none."""
        with torch.enable_grad():
            torch.autograd.backward(self._loss(step, local))
        gradients = [parameter.grad for parameter in self._network.trainable.values()]
        for parameter in self._network.trainable.values():
            parameter.grad = None
        return gradients

    def _loss(self, step: Step, local: LocalTraining, *, checked: bool = False) -> Tensor:
        parts = self.objective.split_batch(step.examples)
        # One example has no batch statistics, so it is normalised by the running ones.
        paused = [norm.eval() for norm in self._batch_norms.values() if norm.training] if step.length == 1 else []
        applied = self.objective.apply(parts)
        for norm in paused:
            norm.train()
        if step.shift is not None:
            applied = applied.shifted(step.shift)
        if local.class_weights:
            return class_weighted(local.class_weights, self._network.device)(applied.scores, applied.targets)
        return (applied.checked_loss if checked else applied.loss)(self.objective.loss)

    def _descend(
        self, dataset: AnyDataset, local: LocalTraining, assignment: Assignment, intercept: Array | None
    ) -> None:
        network, examples = self._network, size(dataset)
        parameters, rate = list[Tensor](network.trainable.values()), local.rate(examples)
        adamw = torch.optim.AdamW(parameters, rate, fused=True) if local.local_optimiser == "adamw" else None
        shift = None if intercept is None else torch.tensor(intercept, device=network.device)
        nudges = []
        if assignment.correction is not None:
            nudges = network.tensors(assignment.correction / local.steps(examples))
        orders = shuffles(examples, local.local_epochs, assignment.seed)
        with torch.no_grad():
            for step in steps_of(dataset, orders, local.batch_size, shift, network.device):
                gradients = self.gradients(step, local)
                if adamw:
                    _adamw_step(adamw, parameters, gradients)
                else:
                    _sgd_step(parameters, gradients, rate)
                if nudges:
                    torch._foreach_add_(parameters, nudges)


def _sgd_step(parameters: list[Tensor], gradients: Sequence[Tensor | None], rate: float) -> None:
    given = [gradient for gradient in gradients if gradient is not None]
    if len(given) < len(parameters):
        parameters = [one for one, gradient in zip(parameters, gradients, strict=True) if gradient is not None]
    if given:
        torch._foreach_add_(parameters, given, alpha=-rate)


def _adamw_step(
    optimiser: torch.optim.Optimizer, parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]
) -> None:
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.to_dense() if gradient is not None and gradient.is_sparse else gradient
    optimiser.step()
    optimiser.zero_grad()
