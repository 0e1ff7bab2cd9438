"""The examples that a simulated cheat trains on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from entire.core.errors import InputError
from entire.data.examples import AnyDataset, Collated, Examples, subset_of
from entire.learning.simulation import Substitute
from entire.torch.batch_calls import TARGET_NAMES


def dataset_of(substitute: Substitute, everyone: Sequence[AnyDataset]) -> AnyDataset:
    dataset = everyone[substitute.client]
    if substitute.labels_from is None:
        return dataset if substitute.rows is None else subset_of(dataset, substitute.rows)
    drawn = [everyone[donor][row] for donor, row in substitute.labels_from]
    targets = [example[_target_place(example)] for example in drawn]
    if isinstance(dataset, Examples):
        return Examples(dataset.inputs[dataset.rows], torch.stack(targets))
    relabelled = _Relabelled(dataset, targets)
    return Collated(relabelled, dataset.collate, relabelled) if isinstance(dataset, Collated) else relabelled


@dataclass(frozen=True)
class _Relabelled(Dataset[Any]):
    """A data set's inputs with other targets."""

    dataset: AnyDataset
    targets: Sequence[object]

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> Any:
        example, target = self.dataset[index], self.targets[index]
        return {**example, _target_place(example): target} if isinstance(example, Mapping) else (*example[:-1], target)


def _target_place(example: Any) -> str | int:
    if isinstance(example, list | tuple) and len(example) > 1:
        return -1
    for name in TARGET_NAMES if isinstance(example, Mapping) else ():
        if name in example and np.ndim(example[name]) == 0:
            return name
    raise InputError("The cheat random-labels needs pairs (input, target), or dicts with one label. Choose another.")
