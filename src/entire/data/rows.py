"""Clients' rows as NumPy arrays, which every learner starts from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from entire.core.arrays import Array
from entire.core.groups import count_groups, groups_at

if TYPE_CHECKING:  # It loads pandas.
    from entire.data.tabular.column_readings import ColumnReading

PIECE = 256  # Rows that are hashed at once. Stored digests depend on it.


class Rows:
    """Some `rows` of arrays that many clients share. `groups` numbers each shared row's group from 0, if there are any.

    A table's `inputs` have a column for each feature: a number in its own units with NaN for a gap, or a category's
    place with −1 for none. `targets` are the places of classes, a column of standardised amounts,
    or for survival two columns: the time, and 1 for an event or else 0.
    """

    def __init__(self, inputs: Array, targets: Array, rows: Array | None = None, groups: Array | None = None) -> None:
        self.inputs, self.targets, self.groups = inputs, targets, groups
        self.rows = np.arange(len(targets)) if rows is None else rows

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def own_groups(self) -> Array | None:
        return groups_at(self.groups, self.rows)

    @property
    def group_count(self) -> int:
        """What `min_count` is held against. Without groups, each row is one."""
        return count_groups(self.own_groups, np.ones(len(self), bool))

    def subset(self, indices: Array) -> "Rows":
        return Rows(self.inputs, self.targets, self.rows[indices], self.groups)

    def where(self, mask: Array) -> "Rows | None":
        return self.subset(np.flatnonzero(mask)) if mask.any() else None

    def pieces(self) -> Iterator[list[Array]]:
        """Its inputs and targets in order, a few rows at a time."""
        for start in range(0, len(self), PIECE):
            rows = self.rows[start : start + PIECE]
            yield [self.inputs[rows], self.targets[rows]]


@dataclass(frozen=True)
class Corpus:
    """A data set before it is dealt out. `classes` is None for regression and survival.

    `owners` names the client of each row of `train`, and `test_owners` of each row of `test`, where the data says it.
    A test row may have the owner "", which is no client. `keys` has a word for each row of `train`, which decides
    whether it is set aside. `columns` tells how a table was read.
    """

    train: Rows
    test: Rows | None
    classes: int | None
    preprocessing: dict[str, Any]
    owners: Array | None = None
    test_owners: Array | None = None
    keys: Array | None = None
    columns: "Sequence[ColumnReading]" = ()
    label_deviation: float = 1
    reference: Rows | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def shares(self) -> list[float] | None:
        """Of a table's classes, if one is rare."""
        shares: list[float] | None = self.preprocessing.get("label", {}).get("shares")
        return shares

    @property
    def task(self) -> str:
        is_timed = "time" in self.preprocessing.get("label", {})
        return "survival" if is_timed else "classification" if self.classes else "regression"
