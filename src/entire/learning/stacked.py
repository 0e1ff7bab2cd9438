"""The fast path for dense networks: clients' steps are laid out for a kernel, with no autograd."""

from collections.abc import Callable, Sequence

import numpy as np
from cachetools import LRUCache

from entire.arrays import Array
from entire.data.examples import Examples
from entire.learning.batched import BatchedKernel
from entire.learning.compiled import CompiledKernel, is_quicker
from entire.learning.dense import Layer
from entire.learning.glance import glances
from entire.learning.local import PlainTrainer, Turn, shuffles
from entire.learning.network import Network
from entire.learning.stack import Kernel, Stack
from entire.settings.resolved import LocalTraining
from entire.weights import Weights

_PATTERNS = 16


class StackedTrainer:
    """Plain SGD on the cross-entropy or, for one output, the squared error.

    The data sets must be rows of the same two tensors. Another local optimiser takes the plain path.
    """

    def __init__(
        self, network: Network, layers: Sequence[Layer], datasets: Sequence[Examples], plain: PlainTrainer
    ) -> None:
        self._plain, self._datasets = plain, datasets
        self._rows, self._targets = [dataset.rows for dataset in datasets], datasets[0].targets.numpy(force=True)
        kind = CompiledKernel if is_quicker(network, layers, datasets[0].inputs) else BatchedKernel
        self.kernel: Kernel = kind(network, layers, datasets[0].inputs.flatten(1))
        self.forward, self.group_size = plain.forward, self.kernel.group_size
        self._local: LocalTraining | None = None
        self._patterns = LRUCache[tuple[int, int], tuple[Array, Array]](_PATTERNS)

    @property
    def compiled(self) -> CompiledKernel | None:
        return self.kernel if isinstance(self.kernel, CompiledKernel) else None

    def train(self, weights: Weights, local: LocalTraining, turns: Sequence[Turn]) -> list[Weights]:
        if local.local_optimiser != "sgd":
            return self._plain.train(weights, local, turns)
        return self.planned(weights, local, turns)()

    def planned(self, weights: Weights, local: LocalTraining, turns: Sequence[Turn]) -> Callable[[], list[Weights]]:
        """What is left to do once the batches are laid out. It touches nothing but the kernel and `weights`."""
        order = sorted(range(len(turns)), key=lambda place: -len(self._rows[turns[place].dataset]))
        turns = [turns[place] for place in order]
        datasets = [self._datasets[turn.dataset] for turn in turns]
        steps = [local.steps(len(own)) for own in datasets]
        rows, pulls = self._batches(turns, local, steps[0])
        labels = self._targets[rows].reshape(pulls.shape)
        if local.class_weights:
            pulls *= np.array(local.class_weights, np.float32)[labels]
        seen = glances(self._plain.objective, weights, datasets, local)
        travels = [local.rate(len(own)) * count for own, count in zip(datasets, steps, strict=True)]
        cautions = np.array([[one.caution(travel)] for one, travel in zip(seen, travels, strict=True)], np.float32)
        if local.reports_fit:
            pulls *= cautions[:, :, None]
        shifts = np.array([one.intercept for one in seen])[:, :, None] if local.personalise else None
        nudges = None
        if turns[0].assignment.correction is not None:
            nudges = np.empty((len(turns), len(weights.parameters)), np.float32)
            for nudge, turn, count, (caution,) in zip(nudges, turns, steps, cautions, strict=True):
                np.divide(np.asarray(turn.assignment.correction), count / caution, out=nudge)
        stack, places = (
            Stack(steps, rows, labels, pulls, shifts, nudges),
            sorted(range(len(order)), key=order.__getitem__),
        )

        def updates() -> list[Weights]:
            changes = self.kernel.changes(weights.parameters, stack)
            if local.reports_fit:
                changes /= cautions
            return [self._plain.update(Weights(changes[place]), seen[place], datasets[place]) for place in places]

        return updates

    def _batches(self, turns: Sequence[Turn], local: LocalTraining, steps: int) -> tuple[Array, Array]:
        """A stack's rows and pulls."""
        width = min(local.batch_size, len(self._rows[turns[0].dataset]))
        padded = -(-width // self.kernel.lanes) * self.kernel.lanes
        rows = np.zeros((steps, len(turns), padded), dtype=np.int64)
        pulls = np.zeros((steps, len(turns), 1, padded), dtype=np.float32)
        for column, turn in enumerate(turns):
            own = self._rows[turn.dataset]
            places, own_pulls = self._pattern(len(own), width, local)
            shuffled = shuffles(len(own), local.local_epochs, turn.assignment.seed)
            rows[: len(places), column, :width] = own.take(shuffled.take(places))
            pulls[: len(places), column, 0, :width] = own_pulls
        if padded > width:
            rows[:, :, width:] = rows[:, :, :1]
        return rows, pulls

    def _pattern(self, examples: int, width: int, local: LocalTraining) -> tuple[Array, Array]:
        """By step, the places in a client's shuffles and their pulls, which clients of one size share."""
        if local is not self._local:
            self._local = local
            self._patterns.clear()
        if (pattern := self._patterns.get((examples, width))) is None:
            places = np.arange(local.steps(examples) // local.local_epochs * width).reshape(-1, width)
            real, epochs = places < examples, np.arange(local.local_epochs)[:, None, None]
            lengths = real.sum(axis=1, keepdims=True)
            pulls = real * local.rate(examples) / lengths * local.batch_weight(lengths, examples)
            pattern = (places % examples + examples * epochs).reshape(-1, width), np.tile(pulls, (len(epochs), 1))
            self._patterns[examples, width] = pattern
        return pattern
