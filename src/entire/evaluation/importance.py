"""Which columns matter: by how much the held-out loss rises when one column's values are shuffled among the rows."""

from collections.abc import Callable, Sequence

import numpy as np

from entire.core.arrays import Array
from entire.core.groups import count_groups, groups_at
from entire.core.text import spread
from entire.evaluation.differences import Rise
from entire.evaluation.outputs import LARGEST_OUTPUT, predictions_of

MOST_COLUMNS = 300
_CELLS, _FEWEST_ROWS, _MOST_ROWS, _MOST_SHUFFLES = 3_000_000, 200, 2000, 4


def shuffled_columns(
    outputs_of: Callable[[Array], Array],
    inputs: Array,
    targets: Array,
    widths: Sequence[int],
    min_count: int,
    groups: Array | None = None,
    owners: Array | None = None,
) -> list[Rise]:
    """One for each column, which has so many of the `inputs`. A rise that would rest on too few rows is told as 0.

    Of many rows it uses a sample, and scales the sums up. Few rows are shuffled several times.
    """
    wanted = int(np.clip(_CELLS // (len(widths) * inputs.shape[1]), _FEWEST_ROWS, _MOST_ROWS))
    rows, scale = spread(len(inputs), wanted), max(1, len(inputs) / wanted)
    inputs, targets, groups, owners = inputs[rows], targets[rows], groups_at(groups, rows), groups_at(owners, rows)
    if len(widths) > MOST_COLUMNS or (
        targets.shape[1:] == (2,) and count_groups(groups, targets[:, 1] > 0) < min_count
    ):
        return []
    rng, shuffles, found = np.random.default_rng(0), min(_MOST_SHUFFLES, wanted // len(rows)), []
    donors = np.concatenate([_others(len(rows), rng) for _ in range(shuffles)])
    stacked = np.tile(inputs, (shuffles, 1))
    outputs = outputs_of(stacked).reshape(shuffles, len(rows), -1)
    losses = predictions_of(outputs[0], targets, owners).losses()
    for end, width in zip(np.cumsum(widths), widths, strict=True):
        own, changed = inputs[:, end - width : end], stacked.copy()
        changed[:, end - width : end] = own[donors]
        others = outputs_of(changed).reshape(outputs.shape)
        if not (np.abs([outputs, others]) < LARGEST_OUTPUT).all():
            return []
        if min(count_groups(groups, one) for one in (_unusual(own), (others != outputs).any(axis=(0, 2)))) < min_count:
            found.append(Rise())
            continue
        rises = np.mean([predictions_of(one, targets, owners).losses() for one in others], axis=0) - losses
        found.append(Rise.of(scale * rises, groups))
    return found


def _others(count: int, rng: np.random.Generator) -> Array:
    """For each row another, and each of them once."""
    order = rng.permutation(count)
    return np.roll(order, 1)[np.argsort(order)]


def _unusual(inputs: Array) -> Array:
    """The rows that lack the column's most common value."""
    kinds = np.unique(
        inputs[:, 0] if inputs.shape[1] == 1 else inputs @ np.arange(1, 1 + inputs.shape[1]), return_inverse=True
    )[1]
    return np.asarray(kinds != np.bincount(kinds).argmax())
