"""The fast path for dense networks: clients' steps are laid out for the C kernel, with no autograd."""

from collections.abc import Callable, Sequence

import numpy as np
from cachetools import LRUCache

from entire.config.resolved import LocalTraining
from entire.core.arrays import Array
from entire.core.weights import Weights
from entire.data.examples import Examples
from entire.server.learner import Turn
from entire.torch.fast.compiled import CompiledKernel, Stack
from entire.torch.fast.layers import Layer
from entire.torch.network import Network
from entire.torch.personal import stacked_intercepts
from entire.torch.trainer import PlainTrainer, shuffles

_PATTERNS = 16


class CompiledTrainer:
    """Plain SGD on the cross-entropy or, for one output, the squared error.

    The data sets must be rows of the same two tensors. Another local optimiser takes the plain path.
    """

    def __init__(
        self, network: Network, layers: Sequence[Layer], datasets: Sequence[Examples], plain: PlainTrainer
    ) -> None:
        self._plain, self.datasets = plain, datasets
        self._rows, self._targets = [dataset.rows for dataset in datasets], datasets[0].targets.numpy(force=True)
        self.kernel = CompiledKernel(network, layers, datasets[0].inputs.flatten(1))
        self.group_size = self.kernel.group_size
        self._local: LocalTraining | None = None
        self._patterns = LRUCache[tuple[int, int], tuple[Array, Array]](_PATTERNS)

    def train(self, weights: Weights, local: LocalTraining, turns: Sequence[Turn]) -> list[Weights]:
        if local.local_optimiser != "sgd":
            return self._plain.train(weights, local, turns)
        return self.planned(weights, local, turns)()

    def planned(self, weights: Weights, local: LocalTraining, turns: Sequence[Turn]) -> Callable[[], list[Weights]]:
        """What is left to do once the batches are laid out. It touches nothing but the kernel and `weights`."""
        datasets = [self.datasets[turn.dataset] for turn in turns]
        steps = [local.steps(len(own)) for own in datasets]
        rows, pulls = self._batches(turns, local, max(steps))
        labels = self._targets[rows].reshape(pulls.shape)
        if local.class_weights:
            pulls *= np.array(local.class_weights, np.float32)[labels]
        shifts = None
        if local.personalise:
            shifts = stacked_intercepts(self._plain.objective, weights, datasets, local)[:, :, None]
        nudges = None
        if turns[0].assignment.correction is not None:
            nudges = np.empty((len(turns), len(weights.parameters)), np.float32)
            for nudge, turn, count in zip(nudges, turns, steps, strict=True):
                np.divide(np.asarray(turn.assignment.correction), count, out=nudge)
        stack = Stack(steps, rows, labels, pulls, shifts, nudges)
        return lambda: list(map(Weights, self.kernel.changes(weights.parameters, stack)))

    def _batches(self, turns: Sequence[Turn], local: LocalTraining, steps: int) -> tuple[Array, Array]:
        """A stack's rows and pulls."""
        width = min(local.batch_size, max(len(self._rows[turn.dataset]) for turn in turns))
        rows = np.zeros((steps, len(turns), width), dtype=np.int64)
        pulls = np.zeros((steps, len(turns), 1, width), dtype=np.float32)
        for column, turn in enumerate(turns):
            own = self._rows[turn.dataset]
            places, own_pulls = self._pattern(len(own), width, local)
            shuffled = shuffles(len(own), local.local_epochs, turn.assignment.seed)
            rows[: len(places), column] = own.take(shuffled.take(places))
            pulls[: len(places), column, 0] = own_pulls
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
            pulls = real * local.rate(examples) / lengths
            pattern = (places % examples + examples * epochs).reshape(-1, width), np.tile(pulls, (len(epochs), 1))
            self._patterns[examples, width] = pattern
        return pattern
