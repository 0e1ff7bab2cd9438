"""What class weights, personal intercepts and Cox's loss need to know of a model's outputs and of the labels."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.seeding import seeded
from entire.data.examples import AnyDataset, Examples, batch, groups_of, size
from entire.evaluation.predictions import told_apart
from entire.torch.eval_totals import are_class_scores
from entire.torch.losses import is_plain_cross_entropy, is_squared_error, times_and_events
from entire.torch.objective import Objective

_BATCH = 256


@torch.no_grad()
def count_outputs(objective: Objective, dataset: AnyDataset) -> int | None:
    """The number of classes, or None if the loss is not for classes. It refuses outputs that are no flat rows."""
    network, loss = objective.network, objective.loss
    if not (is_plain_cross_entropy(loss) or is_squared_error(loss)):
        return None
    with seeded(0, network.device):
        network.module.eval()
        applied = objective(batch(dataset, np.arange(1), network.device))
    outputs, targets = applied.scores, applied.targets
    if outputs is not None and is_plain_cross_entropy(loss) and are_class_scores(outputs, targets):
        return int(outputs.shape[1])
    if is_squared_error(loss) and isinstance(outputs, Tensor) and outputs.ndim <= 2 and outputs.shape == targets.shape:
        return None
    raise InputError(
        "personalise and class_weights need one row of outputs for each example, with one class number or a row of "
        "the same shape as its target. Change the model or the targets, or leave the setting out."
    )


def count_classes(objective: Objective, datasets: Iterable[AnyDataset], classes: int, min_count: int) -> list[int]:
    """The sum of what each client may tell. The rows that it holds back are shared among the classes that it omits."""
    total = np.zeros(classes)
    for dataset in datasets:
        labels = _labels(objective, dataset)
        if not 0 <= labels.min() <= labels.max() < classes:
            raise InputError(f"personalise and class_weights need labels from 0 to {classes - 1}. Correct the labels.")
        counts = np.bincount(labels[told_apart(labels, min_count, groups_of(dataset))], minlength=classes)
        total += counts + (counts == 0) * (len(labels) - counts.sum()) / max(1, np.count_nonzero(counts == 0))
    return list(np.ceil(total).astype(int).tolist())


def compared_rows(objective: Objective, dataset: AnyDataset) -> Array:
    """An event and an example that outlasts it, or none. Cox's loss learns from such pairs. It checks every target."""
    times, events = _labels(objective, dataset, times_and_events).T
    order = np.lexsort((-events, times))
    first, last = order[events[order].argmax()], order[-1]
    return np.array([first, last] if events[first] and (times[last] > times[first] or not events[last]) else [], int)


def _labels(
    objective: Objective, dataset: AnyDataset, read: Callable[[Any], Array] = lambda targets: targets.numpy(force=True)
) -> Array:
    if isinstance(dataset, Examples):
        return read(dataset.targets[dataset.rows])
    batches = np.split(np.arange(size(dataset)), range(_BATCH, size(dataset), _BATCH))
    with seeded(0, device := objective.network.device):
        return np.concatenate([read(objective.split_batch(batch(dataset, own, device)).targets) for own in batches])
