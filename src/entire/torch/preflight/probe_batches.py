"""Read all of the clients' examples, and pick the few batches on which a model is likeliest to fail.

Those hold the least and the greatest of every whole number, such as a label or a token, and of every length.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from entire.core.arrays import Array
from entire.core.errors import InputError, error_context
from entire.data.batches import tensors_of
from entire.data.examples import AnyDataset, Examples, batch, has_own_collate, packed, share_tensors, size
from entire.torch.batch_calls import form_of

_CPU = torch.device("cpu")
_MOST_BATCHES = 40
_PAD_THEM = (
    "If they differ in length, pass collate=, a function that pads a list of them into one batch, as a DataLoader's "
    "collate_fn does."
)


@dataclass(frozen=True)
class ProbeBatch:
    """A batch of one client's examples."""

    owner: str
    rows: Array


@dataclass(frozen=True)
class BatchScanner:
    """`labels` takes the targets out of a batch, in which `ignored` stands for none.

    If it `minds_gaps`, a batch with a value that is not finite is a probe too.
    """

    batch_size: int
    labels: Callable[[str, Any], Any]
    ignored: int
    minds_gaps: bool = False

    def probes(self, datasets: Mapping[str, AnyDataset]) -> list[ProbeBatch]:
        """The most suspect first. It refuses examples that make no batch, and a client without any label."""
        if share_tensors(list(datasets.values())):
            return self._of_tensors(cast(Mapping[str, Examples], datasets))
        records: dict[object, tuple[float, ProbeBatch]] = {}
        for owner, dataset in datasets.items():
            for rows, examples in self._batches(owner, packed([dataset])[0]):
                for feature, value in self._features(examples, padded=has_own_collate(dataset)):
                    if feature not in records or value > records[feature][0]:
                        records[feature] = value, ProbeBatch(owner, rows)
        ranked = sorted(records, key=lambda feature: cast(tuple[int], feature)[0])
        distinct = {(records[one][1].owner, int(records[one][1].rows[0])): records[one][1] for one in ranked}
        return list(distinct.values())[:_MOST_BATCHES]

    def _batches(self, owner: str, dataset: AnyDataset) -> Iterator[tuple[Array, Any]]:
        first_shapes, tried_mixing, labelled = None, self.batch_size == 1, False
        for rows in np.split(np.arange(size(dataset)), range(self.batch_size, size(dataset), self.batch_size)):
            examples = _batch_of(owner, dataset, rows)
            shapes = [tensor.shape[1:] for _, tensor in tensors_of(examples)]
            if not tried_mixing and first_shapes not in (None, shapes):  # Shuffling will bring them together.
                tried_mixing = True
                _batch_of(owner, dataset, np.array([0, rows[0]]))
            first_shapes = shapes if first_shapes is None else first_shapes
            labelled = labelled or self._has_label(self.labels(owner, examples))
            yield rows, examples
        if not labelled:
            raise self._unlabelled(owner)

    def _features(self, examples: Any, *, padded: bool) -> Iterator[tuple[tuple[object, ...], float]]:
        """What a batch may hold the record in. Each starts with its rank."""
        form = form_of(examples)
        yield (3, form), 0
        for path, tensor in tensors_of(examples):
            place, length = (form, path, tensor.dtype), tensor.shape[1:].numel()
            yield from (((2, sign, place), sign * length) for sign in (1, -1))
            if not padded:
                yield (4, place, tensor.shape[1:]), 0
            if _is_whole(tensor):
                yield (0, 1, place), int(tensor.max())
                yield (1, -1, place), -int(tensor.masked_fill(tensor == self.ignored, 0).min())
            elif self.minds_gaps and not tensor.is_sparse and not tensor.isfinite().all():
                yield (0, "gap"), 0

    def _of_tensors(self, datasets: Mapping[str, Examples]) -> list[ProbeBatch]:
        owners, first = list(datasets), next(iter(datasets.values()))
        rows = np.concatenate([dataset.rows for dataset in datasets.values()])
        starts = np.cumsum([0, *map(len, datasets.values())])
        places, targets = [0], first.targets.reshape(len(first.targets), -1)
        if _is_whole(targets):
            counted = np.add.reduceat((targets != self.ignored).sum(1).numpy()[rows], starts[:-1])
            if not counted.all():
                raise self._unlabelled(owners[int(counted.argmin())])
        for tensor in (first.inputs.reshape(len(first.inputs), -1), targets):
            if _is_whole(tensor):
                least = tensor.masked_fill(tensor == self.ignored, 0) if tensor is targets else tensor
                places += [int(least.amin(1).numpy()[rows].argmin()), int(tensor.amax(1).numpy()[rows].argmax())]
            elif self.minds_gaps:
                places.append(int(tensor.isfinite().all(1).numpy()[rows].argmin()))
        probes = []
        for place in dict.fromkeys(reversed(places)):
            client = int(np.searchsorted(starts, place, "right")) - 1
            examples = starts[client + 1] - starts[client]
            own = (place - starts[client] + np.arange(min(2, self.batch_size, examples))) % examples
            probes.append(ProbeBatch(owners[client], own))
        return probes

    def _has_label(self, targets: Any) -> bool:
        return not (isinstance(targets, Tensor) and _is_whole(targets)) or bool((targets != self.ignored).any())

    def _unlabelled(self, owner: str) -> InputError:
        return InputError(
            f"Every label of {owner} is {self.ignored}, which stands for none, so nothing can be learnt from its "
            "examples. Label them, or leave that client out."
        )


def _batch_of(owner: str, dataset: AnyDataset, rows: Array) -> Any:
    remedy = "Check those examples, and the function given as collate." if has_own_collate(dataset) else _PAD_THEM
    with error_context(f"The examples {rows[0]} to {rows[-1]} of {owner} do not make a batch", remedy):
        return batch(dataset, rows, _CPU)


def _is_whole(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.int64, torch.int32) and tensor.numel() > 0 and not tensor.is_sparse
