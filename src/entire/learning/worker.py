"""The client's side of a learner: what a node, or an auditor, does with one client's examples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from entire.config.resolved import LocalTraining
from entire.config.training import LocalSection
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.groups import count_groups, groups_at
from entire.core.weights import Assignment, Weights
from entire.data import row_digests
from entire.data.rows import Rows
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.readout import ClientSums
from entire.server.model_form import ModelForm


class Worker(ModelForm, ABC):
    """One client's examples, and a model to work on them with. The weights that it is given may be a stranger's."""

    #: Whether a node may keep it from one message to the next, since nothing that it does shows in what it does later.
    is_reusable = False

    @abstractmethod
    def work(self, weights: Weights, local: LocalTraining, assignment: Assignment) -> Weights:
        """The update. A `PersonalUpdate` brings the client's intercept too."""

    @abstractmethod
    def assess(self, weights: Weights, request: Request) -> Assessment:
        """Its findings on its held-out examples."""

    @abstractmethod
    def rehearse(self, asked: LocalSection) -> tuple[float, list[str]]:
        """Raise if the work cannot be done. Returns about how many seconds a round takes, and warnings."""

    @abstractmethod
    def count(self) -> int:
        """Of its training examples."""

    @abstractmethod
    def group_count(self) -> int:
        """What `min_count` is held against."""

    @abstractmethod
    def commitment(self, *, checked: bool = False) -> str:
        """The digest of its training examples. If they will be `checked`, it refuses any that cannot be."""

    @abstractmethod
    def marks(self) -> list[bytes]:
        """One for each of a table's rows, by which they are found again."""

    @abstractmethod
    def signed(self, digest: str, count: int, table: Path | None) -> "Worker | None":
        """With only those examples that have the `digest`, if they can be found."""

    def value_sums(self, weights: Weights, request: Request) -> ClientSums:
        """What it tells about its value."""
        return ClientSums()

    def weights_in(self, file: bytes) -> Weights:
        """Of a saved model."""
        arrays, layout = safetensors.numpy.load(file), self.layout
        parameters = np.concatenate([arrays[name].ravel() for name in layout.shapes])
        return Weights(parameters, {name: arrays[name] for name in layout.buffers})

    def with_loop(self, own_loop: Any) -> "Worker":
        """With a client's `local_train` in place of the built-in work."""
        raise InputError("This model takes no local_train. Remove it from add_handlers.")

    def load_frozen(self, arrays: Mapping[str, Array]) -> None:
        """Take the run's frozen weights."""

    def caution(self, local: LocalTraining) -> str:
        """Why honest work might not repeat here, in sentences."""
        return ""


class RowsWorker(Worker):
    """A worker on a table's `Rows`."""

    is_reusable = True

    def __init__(self, rows: Rows) -> None:
        self.rows, self._signed = rows, dict[tuple[str, int], Worker]()

    @abstractmethod
    def on(self, rows: Rows) -> Self:
        """A new one like this, with other training rows."""

    def count(self) -> int:
        return len(self.rows)

    def group_count(self) -> int:
        return count_groups(groups_at(self.rows.groups, self.rows.rows), np.ones(len(self.rows), bool))

    def commitment(self, *, checked: bool = False) -> str:
        return row_digests.commitment(self.rows)

    def marks(self) -> list[bytes]:
        return row_digests.marks(self.rows)

    def signed(self, digest: str, count: int, table: Path | None) -> Worker | None:
        if (digest, count) not in self._signed:
            if (part := row_digests.signed_part(self.rows, digest, count, table)) is None:
                return None
            self._signed = {(digest, count): self if part is self.rows else self.on(part)}
        return self._signed[digest, count]
