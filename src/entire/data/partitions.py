"""Deal a data set's rows out to clients, and hold some back."""

import re
from collections.abc import Sequence

import numpy as np

from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.groups import rows_by_owner


def partition(
    name: str, labels: Array, clients: int, concentration: float, rng: np.random.Generator, groups: Array | None = None
) -> list[Array]:
    """Each client's rows. `sorted` gives the first client the lowest labels; only `dirichlet` is unequal.

    Each of the `groups` is dealt whole, by the label of its first row.
    """
    if groups is not None:
        _, first, own = np.unique(groups, return_index=True, return_inverse=True)
        owners = np.empty(len(first), dtype=int)
        for client, dealt in enumerate(partition(name, labels[first], clients, concentration, rng)):
            owners[dealt] = client
        return rows_by_owner(owners[own])[1]
    if clients > len(labels):
        raise InputError(
            f"market.clients is {clients:,}, but the data has only {len(labels):,} training examples or groups. "
            "Every client needs one: use fewer clients or more data."
        )
    rows = rng.permutation(len(labels))
    if name != "iid":
        rows = rows[np.argsort(labels[rows], kind="stable")]
    if name != "dirichlet":
        return np.array_split(rows, clients)
    if labels.dtype.kind == "f":
        bands = np.array_split(rows, 10)
    else:
        bands = np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)
    owners = np.empty(len(labels), dtype=int)
    for band in bands:
        owners[band] = rng.choice(clients, len(band), p=rng.dirichlet(np.full(clients, concentration)))
    owners[rng.choice(len(labels), clients, replace=False)] = np.arange(clients)  # Nobody is left empty.
    return rows_by_owner(owners)[1]


def held_out(rows: int, share: float, rng: np.random.Generator) -> Array:
    """A mask of about `share` of the rows."""
    mask = np.zeros(rows, dtype=bool)
    mask[rng.permutation(rows)[rows - round(share * rows) :]] = True
    return mask


def is_dealt(names: Sequence[str]) -> bool:
    """Whether these are the numbered clients that are made up for data that names none."""
    return all(re.fullmatch(r"client-\d+", name) for name in names)
