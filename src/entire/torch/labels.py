"""What class weights and personal intercepts need to know of a model's outputs and of the labels."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from entire.core.errors import InputError
from entire.core.seeding import seeded
from entire.data.examples import AnyDataset, Examples, batch, size
from entire.evaluation.predictions import told_apart
from entire.torch.eval_totals import are_class_scores
from entire.torch.losses import is_plain_cross_entropy, is_squared_error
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
        counts = np.bincount(labels[told_apart(labels, min_count)], minlength=classes)
        total += counts + (counts == 0) * (len(labels) - counts.sum()) / max(1, np.count_nonzero(counts == 0))
    return list(np.ceil(total).astype(int).tolist())


def _labels(objective: Objective, dataset: AnyDataset) -> np.ndarray:
    if isinstance(dataset, Examples):
        return np.asarray(dataset.targets.numpy()[dataset.rows])
    batches = np.split(np.arange(size(dataset)), range(_BATCH, size(dataset), _BATCH))
    with seeded(0, device := objective.network.device):
        return np.concatenate(
            [objective.split_batch(batch(dataset, own, device)).targets.numpy(force=True) for own in batches]
        )
