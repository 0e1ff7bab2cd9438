"""What a node trains: the model and the data that its app gives, or else its own table."""

from collections.abc import Callable, Sized
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import LRUCache

from entire.config.resolved import TableTask
from entire.core.errors import InputError
from entire.core.files import given_path, owners_alone
from entire.data.row_digests import marks_file
from entire.flower.node.settings import NodeConfig, NodeSettings
from entire.learning.choice import OWN_MODEL, kind_of
from entire.learning.family import Family
from entire.learning.worker import Worker

if TYPE_CHECKING:  # They load pandas or PyTorch, and Flower's own node starts a process for each message.
    from torch import nn

    from entire.data.examples import AnyDataset, Collate
    from entire.data.tabular.client_table import ClientExamples, ClientTable
    from entire.data.tabular.summary import TableSummary
    from entire.torch.losses import Loss
    from entire.torch.own_loop import OwnLoop


@dataclass
class _Loaded:
    """A table's examples, and a worker on them that can be used again."""

    examples: "ClientExamples"
    worker: Worker | None = None


_loaded: "LRUCache[object, _Loaded]" = LRUCache(1)  # A table is read again only if it has changed.


@dataclass(frozen=True)
class AppParts:
    """What an app passed to `add_handlers`."""

    model: "Callable[[], nn.Module] | None" = None
    data: "Callable[[NodeConfig], AnyDataset] | None" = None
    test: "Callable[[NodeConfig], AnyDataset] | None" = None
    loss: "Loss | None" = None
    own_loop: "OwnLoop | None" = None
    collate: "Collate | None" = None
    code: Path | None = None  # The folder of a table's model, if its owner has approved one of the operator's.

    def worker(self, config: NodeConfig, device: str) -> Worker:
        """Of the app's own model and data."""
        from entire.data.examples import prepared
        from entire.torch.network import Network, device_named
        from entire.torch.worker import NetworkWorker

        def training() -> "AnyDataset":
            assert self.data
            return prepared("This node's data", self.data(config), self.collate)

        def held_out() -> "AnyDataset | None":
            given = self.test(config) if self.test else None
            is_empty = isinstance(given, Sized) and not len(given)
            return None if given is None or is_empty else prepared("This node's test set", given, self.collate)

        assert self.model
        return NetworkWorker(Network(self.model(), device_named(device)), training, held_out, self.loss, self.own_loop)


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

    @property
    def family(self) -> Family:
        return (kind_of(self.table.model) if self.table and not self.app.model else OWN_MODEL).load()

    @cached_property
    def worker(self) -> Worker:
        device = str(self.config.get("device", "cpu"))
        if self.app.model:
            return self.app.worker(self.config, device)
        loaded = self._loaded
        worker = loaded.worker or self.family.worker(self._table, loaded.examples, self.app.code, device)
        loaded.worker = worker if worker.is_reusable else None
        return worker if self.app.own_loop is None else worker.with_loop(self.app.own_loop)

    @property
    def notes(self) -> list[str]:
        """What the owner should know of how its table was read. They may quote cells, so they are never sent."""
        return [] if self.app.data else self._loaded.examples.notes

    def refuse_too_few_examples(self) -> None:
        """An update from a few rows is a figure on them."""
        if self.worker.group_count() < self.min_count:
            raise InputError(
                f"This node has fewer training examples than min_count = {self.min_count}, so it sends no update."
            )

    def note_signed_rows(self, digest: str) -> None:
        """So that they can be found in the table once it has grown. In a read-only folder, only their number tells."""
        if self.app.data is None:
            with (
                suppress(OSError),
                open(marks_file(self._file, digest), "wb", opener=owners_alone) as file,
            ):
                file.writelines(self.worker.marks())

    def signed_worker(self, digest: str, count: int) -> Worker:
        """A count below `min_count` would let a server test its guess of a single row."""
        table = None if self.app.data else self._file
        part = self.worker.signed(digest, max(count, self.min_count), table)
        if part is None or part.group_count() < self.min_count:
            raise InputError("Examples that this node signed with were changed or removed. Put them back, to be paid.")
        return part

    @cached_property
    def summary(self) -> "TableSummary":
        return self._table.summary(self._file)

    @cached_property
    def _loaded(self) -> _Loaded:
        job, file = self._table, self._file
        about = file.stat() if file.exists() else None
        key = file, about and (about.st_mtime_ns, about.st_size), job.data.model_dump_json(), repr(self.table)
        if key not in _loaded:
            _loaded[key] = _Loaded(job.examples(file))
        return _loaded[key]

    @property
    def _file(self) -> Path:
        if "data" not in self.config:
            raise InputError("""This node names no table. Start it with --node-config 'data="/path/to/table.csv"'.""")
        return given_path(str(self.config["data"]))

    @cached_property
    def _table(self) -> "ClientTable":
        from entire.data.tabular.client_table import ClientTable

        if self.table is None or self.app.data:
            raise InputError("Give both entire.flower.serve and add_handlers a model, or neither, to train on tables.")
        return ClientTable(self.table, self.config, self.min_count)
