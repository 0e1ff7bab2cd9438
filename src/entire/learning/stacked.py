"""The fast path for dense networks: clients' steps are laid out for a kernel, with no autograd."""

from collections.abc import Sequence

import numpy as np

from entire.aggregation.fit import FittedUpdate
from entire.arrays import Array
from entire.data.examples import Examples
from entire.learning.batched import BatchedKernel
from entire.learning.compiled import CompiledKernel, is_quicker
from entire.learning.dense import Layer
from entire.learning.glance import glances
from entire.learning.local import PlainTrainer, Turn, shuffles
from entire.learning.losses import Loss
from entire.learning.network import Network
from entire.learning.objective import Forward
from entire.learning.stack import Kernel, Stack
from entire.seeding import deterministic
from entire.settings.resolved import LocalTraining
from entire.weights import Weights


class StackedTrainer:
    """Plain SGD on the cross-entropy or, for one output, the squared error.

    The data sets must be rows of the same two tensors. Another local optimiser takes the plain path.
    """

    def __init__(self, network: Network, layers: Sequence[Layer], datasets: Sequence[Examples], loss: Loss) -> None:
        self._plain, self._datasets, self._device = PlainTrainer(network, datasets, loss), datasets, network.device
        self._rows, self._targets = [dataset.rows for dataset in datasets], datasets[0].targets.numpy(force=True)
        kind = CompiledKernel if is_quicker(network, layers) else BatchedKernel
        self.kernel: Kernel = kind(network, layers, datasets[0].inputs.flatten(1))
        self.forward: Forward = network.module
        self.group_size = self.kernel.group_size

    def train(self, weights: Weights, local: LocalTraining, turns: Sequence[Turn]) -> list[Weights]:
        if local.local_optimiser != "sgd":
            return self._plain.train(weights, local, turns)
        order = sorted(range(len(turns)), key=lambda place: -len(self._rows[turns[place].dataset]))
        turns = [turns[place] for place in order]
        datasets = [self._datasets[turn.dataset] for turn in turns]
        steps = [local.steps(len(own)) for own in datasets]
        rows, pulls = self._batches(turns, local, steps[0])
        labels = self._targets[rows].reshape(pulls.shape)
        if local.class_weights:
            pulls *= np.array(local.class_weights, np.float32)[labels]
        with deterministic(self._device):
            seen = glances(self._plain.objective, weights, datasets, local)
        travels = [local.rate(len(own)) * count for own, count in zip(datasets, steps, strict=True)]
        cautions = np.array([[one.caution(travel)] for one, travel in zip(seen, travels, strict=True)], np.float32)
        if local.reports_fit:
            pulls *= cautions[:, :, None]
        shifts = np.array([one.intercept for one in seen])[:, :, None] if local.personalise else None
        nudges = None
        if turns[0].assignment.correction is not None:
            corrections = np.stack([np.asarray(turn.assignment.correction) for turn in turns])
            nudges = np.divide(corrections, np.array(steps, dtype=np.float32)[:, None] / cautions, out=corrections)
        changes = self.kernel.changes(weights.parameters, Stack(steps, rows, labels, pulls, shifts, nudges))
        if local.reports_fit:
            changes /= cautions
        return [FittedUpdate(changes[place], fit=seen[place].fit) for place in np.argsort(order)]

    def _batches(self, turns: Sequence[Turn], local: LocalTraining, steps: int) -> tuple[Array, Array]:
        """A stack's rows and pulls."""
        width = min(local.batch_size, len(self._rows[turns[0].dataset]))
        padded = -(-width // self.kernel.lanes) * self.kernel.lanes
        rows = np.zeros((steps, len(turns), padded), dtype=np.int64)
        pulls = np.zeros((steps, len(turns), 1, padded), dtype=np.float32)
        for column, turn in enumerate(turns):
            own = self._rows[turn.dataset]
            own_steps = local.steps(len(own))
            places = np.arange(own_steps // local.local_epochs * width)
            real = (places < len(own)).reshape(-1, width)
            shuffled = own[shuffles(len(own), local.local_epochs, turn.assignment.seed)]
            rows[:own_steps, column, :width] = shuffled[:, places % len(own)].reshape(-1, width)
            lengths = real.sum(axis=1, keepdims=True)
            pull = real * local.rate(len(own)) / lengths * local.batch_weight(lengths, len(own))
            pulls[:own_steps, column, 0, :width] = np.tile(pull, (local.local_epochs, 1))
        rows[:, :, width:] = rows[:, :, :1]
        return rows, pulls
