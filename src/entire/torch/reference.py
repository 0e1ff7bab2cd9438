"""The server's own examples, and the direction in which each group of them would move a model."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from entire.core.arrays import Array
from entire.core.errors import EntireError, InputError
from entire.core.randomness import Randomness
from entire.core.seeding import seeded
from entire.core.weights import Weights
from entire.data.examples import AnyDataset, batch, size
from entire.torch.eval_batches import eval_batch_size
from entire.torch.losses import Loss, cox_loss
from entire.torch.network import Network
from entire.torch.objective import Objective, SplitBatch, evaluating

_MOST_EXAMPLES = 640  # More add little power.
_LARGE_MODEL, _MOST_FOR_LARGE = 1_000_000, 192  # Parameters, and examples.
_MOST_SORTED = 2000
_ENOUGH_EXAMPLES = 100
_FEWEST_EXAMPLES = 20
_USUAL_GROUPS, _MOST_GROUPS = 8, 16
_GROUP_EXAMPLES = 12  # A group is split further only while its parts have about this many.
_TARGET_BANDS = 4
_CLUSTER_FEATURES, _CLUSTER_STEPS = 256, 10
_BATCH = 64


class ReferenceExamples:
    """Examples that no client sees, in groups of like ones.

    `groups` is 0 if they are too few to use. `gaps` says, in sentences, what they cannot show. Only a secret
    sample of a large reference is used, since each example is worked through in many rounds.
    """

    def __init__(self, network: Network, dataset: AnyDataset, loss: Loss, secret: Randomness) -> None:
        self._network, self._dataset, self._secret = network, dataset, secret
        self._objective = Objective(network, loss)
        self._groups: list[list[SplitBatch]] = []
        self.gaps: list[str] = []
        rows = secret.permutation(size(dataset), "reference order")[:_MOST_SORTED]
        parameters = sum(parameter.numel() for parameter in network.module.parameters())
        most = _MOST_EXAMPLES if parameters < _LARGE_MODEL else _MOST_FOR_LARGE
        try:
            self._batch_size = max(2, eval_batch_size(self._objective, dataset, _BATCH))
            with seeded(secret.seed("reference"), network.device):
                groups = self._divide(rows)
                self._groups = [self._batches(own[: max(2, most // len(groups))]) for own in groups]
            self.directions(network.read(), lambda vector: vector[:1])
        except EntireError:
            raise
        except Exception as error:
            raise InputError(
                f"The model cannot be trained on the reference examples: {error!r}. Give examples "
                "of the same form as the clients', and a loss that suits them."
            ) from error

    @property
    def groups(self) -> int:
        return len(self._groups)

    @property
    def complete(self) -> bool:
        return not self.gaps

    def directions(self, weights: Weights, sketch: Callable[[Array], Array]) -> Array:
        """A sketched descent direction for each group. The network is left as it was found."""
        network = self._network
        with self._evaluating():
            before = network.read()
            try:
                network.load(weights)
                with seeded(self._secret.seed("reference"), network.device), torch.enable_grad():
                    return np.array([sum(sketch(self._descent(part)) for part in group) for group in self._groups])
            finally:
                network.load(before)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        module = self._network.module
        cudnn, threads = torch.backends.cudnn.enabled, torch.get_num_threads()
        try:
            torch.set_num_threads(1)  # Workers are training meanwhile, and threads that wait for a core spin.
            if any(isinstance(part, nn.RNNBase | torch.jit.ScriptModule) for part in module.modules()):
                torch.backends.cudnn.enabled = False  # Its RNNs have no backward pass in eval mode.
            with evaluating(module):
                yield
        finally:
            torch.backends.cudnn.enabled = cudnn
            torch.set_num_threads(threads)

    def _descent(self, examples: SplitBatch) -> Array:
        network, loss = self._network, self._objective.apply(examples).loss(self._objective.loss)
        gradients = torch.autograd.grad(-loss, list(network.trainable.values()), materialize_grads=True)
        return torch.cat([gradient.to_dense().flatten() for gradient in gradients]).float().cpu().numpy()

    def _batches(self, rows: Array) -> list[SplitBatch]:
        return [self._posed(part) for part in np.array_split(rows, math.ceil(len(rows) / self._batch_size))]

    def _posed(self, rows: Array) -> SplitBatch:
        return self._objective.split_batch(batch(self._dataset, rows, self._network.device))

    def _divide(self, rows: Array) -> list[Array]:
        if len(rows) < _FEWEST_EXAMPLES:
            self.gaps.append(
                f"The reference has {len(rows)} examples, too few to use. Give at least {_ENOUGH_EXAMPLES}."
            )
            return []
        if len(rows) < _ENOUGH_EXAMPLES:
            self.gaps.append(
                f"The reference has only {len(rows)} examples, too few to speak against an update. "
                f"Give at least {_ENOUGH_EXAMPLES}."
            )
        singles = [self._posed(rows[place : place + 1]) for place in range(len(rows))]
        inputs = _features([single.inputs for single in singles])
        kinds = self._kinds([single.targets for single in singles], rows[:1])
        present, groups = np.unique(kinds), []
        for kind in present:
            members = np.flatnonzero(kinds == kind)
            count = min(_USUAL_GROUPS // len(present), len(members) // _GROUP_EXAMPLES)
            clusters = np.zeros(len(members)) if inputs is None else _clusters(inputs[members], count)
            for cluster in np.unique(clusters):
                group = rows[members[clusters == cluster]]
                if len(group) > 1:
                    groups.append(group)
        if not groups:
            self.gaps.append("No two reference examples are alike, so they are not used. Give more of each kind.")
        return groups

    def _kinds(self, targets: list[Any], sample: Array) -> Array:
        """Classes, bands of a number, or clusters of whatever else the targets are."""
        # Cox's loss compares early events with late ones, so its groups must mix them.
        values = None if self._objective.loss is cox_loss else _features(targets)
        if values is None:
            return np.arange(len(targets)) % _TARGET_BANDS
        if values.shape[1] > 1:
            return _clusters(values, min(_USUAL_GROUPS, len(values) // _GROUP_EXAMPLES))
        distinct, places = np.unique(values[:, 0], return_inverse=True)
        if not targets[0].is_floating_point():
            self._note_missing_classes(values[:, 0], sample)
        elif len(distinct) > _TARGET_BANDS:
            return np.searchsorted(np.quantile(values, np.arange(1, _TARGET_BANDS) / _TARGET_BANDS), values[:, 0])
        return np.asarray(places * min(len(distinct), _MOST_GROUPS) // len(distinct))

    def _note_missing_classes(self, labels: Array, sample: Array) -> None:
        with self._evaluating(), torch.no_grad():
            outputs = self._objective.apply(self._posed(sample)).scores
        if not isinstance(outputs, Tensor) or outputs.ndim != 2 or outputs.shape[1] < 2:
            return
        if missing := [str(label) for label in range(outputs.shape[1]) if (labels == label).sum() < 2]:
            named = ", ".join(missing[:10]) + (f" and {len(missing) - 10} more" if len(missing) > 10 else "")
            self.gaps.append(
                f"The reference has fewer than two examples of class {named}, so it cannot speak against an "
                "update, which may come from that class. Add some of each class."
            )


def _clusters(points: Array, count: int) -> Array:
    """By k-means from the first distinct points, which come in a secret order. SciPy's is slow to import."""
    nearest = np.zeros(len(points), dtype=int)
    if count < 2:
        return nearest
    centres = points[np.sort(np.unique(points, axis=0, return_index=True)[1])[:count]]
    for _ in range(_CLUSTER_STEPS):
        nearest = ((centres * centres).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        centres = np.array([points[nearest == cluster].mean(axis=0) for cluster in np.unique(nearest)])
    return nearest


def _features(parts: list[Any]) -> Array | None:
    """A row of numbers for each example, if all are tensors of one shape."""
    if not all(isinstance(part, Tensor) and part.shape == parts[0].shape and part.numel() for part in parts):
        return None
    stride = -(-parts[0].numel() // _CLUSTER_FEATURES)
    return np.asarray(
        np.nan_to_num(torch.stack([part.detach().flatten()[::stride] for part in parts]).double().numpy(force=True))
    )
