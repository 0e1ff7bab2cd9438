"""What a node trains: the model and the data that its app gives, or else its own table."""

import os
from collections.abc import Callable, Sized
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import LRUCache
from torch import nn

from entire.config.resolved import TableTask
from entire.core.errors import InputError
from entire.core.files import given_path
from entire.data.commitments import signed_part
from entire.data.examples import AnyDataset, Collate, group_count, prepared
from entire.data.row_digests import marks, marks_file
from entire.flower.node.settings import NodeConfig, NodeSettings
from entire.torch.losses import Loss
from entire.torch.network import Network, device_named
from entire.torch.own_loop import OwnLoop

if TYPE_CHECKING:  # They load pandas, and Flower's own node starts a process for each message.
    from entire.data.tabular.client_table import ClientExamples
    from entire.data.tabular.summary import TableSummary
    from entire.torch.table_job import TableJob

_loaded: "LRUCache[object, ClientExamples]" = LRUCache(1)  # A table is read again only if it has changed.


@dataclass(frozen=True)
class AppParts:
    """What an app passed to `add_handlers`."""

    model: Callable[[], nn.Module] | None
    data: Callable[[NodeConfig], AnyDataset] | None
    test: Callable[[NodeConfig], AnyDataset] | None
    loss: Loss
    own_loop: OwnLoop | None
    collate: Collate | None = None
    code: Path | None = None  # The folder of a table's model, if its owner has approved one of the operator's.


@dataclass
class NodeJob:
    """A node's job for one message. Each part is made when it is first needed.

    `asked` is the server's `min_count`, where a message has one beside that of its `table`.
    """

    app: AppParts
    config: NodeConfig
    table: TableTask | None
    asked: int = 1

    @property
    def min_count(self) -> int:
        """The fewest rows that anything sent may rest on. The server can raise the node's own, and never lower it."""
        own = NodeSettings.of(self.config).min_count
        return max(own, self.asked, self.table.data.min_count if self.table else 1)

    @cached_property
    def network(self) -> Network:
        model = self.app.model() if self.app.model else self._table_job.model(self.app.code)
        return Network(model, device_named(str(self.config.get("device", "cpu"))))

    @cached_property
    def dataset(self) -> AnyDataset:
        if self.app.data is None:
            return prepared("This node's data", self._table_job.tensors(self._examples.train))
        return prepared("This node's data", self.app.data(self.config), self.app.collate)

    @property
    def held_out(self) -> AnyDataset | None:
        if self.app.data is None:
            return self._table_job.tensors(self._examples.held_out)
        given = self.app.test(self.config) if self.app.test else None
        is_empty = isinstance(given, Sized) and not len(given)
        return None if given is None or is_empty else prepared("This node's test set", given, self.app.collate)

    @property
    def loss(self) -> Loss:
        return self.app.loss if self.app.data else self._table_job.loss

    @property
    def notes(self) -> list[str]:
        """What the owner should know of how its table was read. They may quote cells, so they are never sent."""
        return [] if self.app.data else self._examples.notes

    def refuse_too_few_examples(self) -> None:
        """An update from a few rows is a figure on them."""
        if group_count(self.dataset) < self.min_count:
            raise InputError(
                f"This node has fewer training examples than min_count = {self.min_count}, so it sends no update."
            )

    def note_signed_rows(self, digest: str) -> None:
        """So that they can be found in the table once it has grown. In a read-only folder, only their number tells."""
        if self.app.data is None:
            with (
                suppress(OSError),
                open(marks_file(self._file, digest), "wb", opener=partial(os.open, mode=0o600)) as file,
            ):
                file.writelines(marks(self._table_job.tensors(self._examples.train).as_rows()))

    def signed_examples(self, digest: str, count: int) -> AnyDataset:
        """A count below `min_count` would let a server test its guess of a single row."""
        table = None if self.app.data else self._file
        part = signed_part(self.dataset, digest, max(count, self.min_count), table)
        if part is None or group_count(part) < self.min_count:
            raise InputError("Examples that this node signed with were changed or removed. Put them back, to be paid.")
        return part

    def summary(self) -> "TableSummary":
        return self._table_job.summary(self._file)

    @cached_property
    def _examples(self) -> "ClientExamples":
        job, file = self._table_job, self._file
        about = file.stat() if file.exists() else None
        key = file, about and (about.st_mtime_ns, about.st_size), job.data.model_dump_json(), repr(self.table)
        if key not in _loaded:
            _loaded[key] = job.examples(file)
        return _loaded[key]

    @property
    def _file(self) -> Path:
        if "data" not in self.config:
            raise InputError("""This node names no table. Start it with --node-config 'data="/path/to/table.csv"'.""")
        return given_path(str(self.config["data"]))

    @cached_property
    def _table_job(self) -> "TableJob":
        from entire.torch.table_job import TableJob

        if self.table is None or self.app.data:
            raise InputError("Give both entire.flower.serve and add_handlers a model, or neither, to train on tables.")
        return TableJob(self.table, self.config, self.min_count)
