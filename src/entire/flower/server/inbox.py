"""Read replies without ever waiting for one node's upload.

Flower's `pull_messages` blocks from the first object of a reply to its last, which a node can stretch to hours. So
the SuperLink is asked directly here, with the internals of Flower 1.42.
"""

import json
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol, cast

import httpx
from flwr.app import Array, Message, RecordDict
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree, PullObjectRequest
from flwr.proto.runtime_pb2 import PullAppMessagesRequest
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_object import (
    get_object_body,
    get_object_head_values_from_object_content,
    is_valid_sha256_hash,
    iterate_object_tree,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.superlink.grid.http_grid import HttpGrid

from entire.core.errors import InputError
from entire.ledger.paymaster import Failure

GUARD_ROUTE = "/entire/orders"
UNREADABLE = Failure("rejected", "an unreadable reply")
_TOO_LARGE = Failure("rejected", "a reply far larger than the model")
_RECORD_BYTES = 2**23  # What is not an array's values is slow to read, and need not grow with the model.


@dataclass(frozen=True)
class Allowance:
    """The most that one reply may hold."""

    size: int
    objects: int


class Inbox(Protocol):
    """The replies to some messages, by those messages' ids."""

    def whole(self, message_ids: Collection[str]) -> Iterable[str]:
        """Those whose reply has arrived in full, or never will. Take each before asking for the next."""

    def unfinished(self, message_ids: Collection[str]) -> list[str]:
        """Those whose reply is known not to be whole yet. It takes none."""

    def take(self, message_id: str, node_id: int) -> RecordDict | Failure | None: ...
    def abandon(self, message_id: str) -> None: ...

    def withdraw(self, message_id: str) -> None:
        """Drop the message itself, which a node then no longer gets."""


@contextmanager
def unless_the_link_errs() -> Iterator[None]:
    """A node can make the SuperLink fail on a request about its own messages. That must not end the run."""
    try:
        yield
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.INTERNAL_SERVER_ERROR:
            raise


@contextmanager
def inbox_of(grid: Grid, allowance: Allowance, closed_until: float = 0) -> Iterator[Inbox]:
    """No node is handed a message before the time of day `closed_until`."""
    if not isinstance(grid, HttpGrid):
        yield _LocalInbox(grid)
        return
    link = grid._runtime_client
    orders = {"run_id": grid.run.run_id, "closed_until": closed_until, **asdict(allowance)}
    if grid._retry_invoker.invoke(link._client.post, link._base_url + GUARD_ROUTE, params=orders).is_error:
        raise InputError(
            "This SuperLink has no gate, so whoever reaches it could run code on every host. Start it with "
            "`entire superlink`, or use `entire serve`."
        )
    with tempfile.TemporaryDirectory(prefix="entire-replies-") as folder:
        yield _LinkInbox(grid, allowance, Path(folder))


@dataclass
class _Upload:
    """A reply that has begun. `missing` lists its objects that are not on our disk yet."""

    reply_id: str
    sender: int
    missing: list[str]
    folder: Path
    size: int = 0
    failure: Failure | None = None


@dataclass
class _LinkInbox:
    """Replies at a SuperLink. Their objects wait on disk, so that memory holds one reply at a time."""

    grid: HttpGrid
    allowance: Allowance
    folder: Path
    uploads: dict[str, _Upload] = field(default_factory=dict)

    def whole(self, message_ids: Collection[str]) -> list[str]:
        return [message_id for message_id in message_ids if self._look(message_id)]

    def unfinished(self, message_ids: Collection[str]) -> list[str]:
        return [message_id for message_id in message_ids if not self._look(message_id)]

    def take(self, message_id: str, node_id: int) -> RecordDict | Failure | None:
        upload = self.uploads[message_id]
        try:
            return upload.failure or (self._content(upload) if upload.sender == node_id else None)
        finally:
            self.abandon(message_id)

    def abandon(self, message_id: str) -> None:
        """The SuperLink then drops the reply's objects, and refuses the rest of them."""
        if upload := self.uploads.pop(message_id, None):
            for file in upload.folder.iterdir():
                file.unlink()
            self.withdraw(upload.reply_id)

    def withdraw(self, message_id: str) -> None:
        done = ConfirmMessageReceivedRequest(
            node=self.grid.node, run_id=self.grid.run.run_id, message_object_id=message_id
        )
        with unless_the_link_errs():
            self.grid._runtime_client.ConfirmMessageReceived(done)

    def _look(self, message_id: str) -> bool:
        """One message at a time, so that a reply on which the SuperLink fails costs only its sender."""
        with unless_the_link_errs():
            if message_id not in self.uploads:
                begun = self.grid._runtime_client.PullMessages(PullAppMessagesRequest(message_ids=[message_id]))
                for reply, tree in zip(begun.messages_list, begun.message_object_trees, strict=True):
                    if reply.metadata.reply_to_message_id == message_id:  # Flower adds what nobody asked for.
                        upload = self._begin(reply.metadata.message_id, reply.metadata.src_node_id, tree)
                        if reply.HasField("error"):
                            upload.failure = Failure("missed", f"Flower error {reply.error.code}")
                        self.uploads[message_id] = upload
            return message_id in self.uploads and self._fetch(self.uploads[message_id])
        return False

    def _begin(self, reply_id: str, sender: int, tree: ObjectTree) -> _Upload:
        objects = list(dict.fromkeys(part.object_id for part in iterate_object_tree(tree)))
        upload = _Upload(reply_id, sender, objects[::-1], Path(tempfile.mkdtemp(dir=self.folder)))
        if len(objects) > self.allowance.objects:
            upload.failure = _TOO_LARGE
        elif not all(map(is_valid_sha256_hash, objects)):  # They name files.
            upload.failure = UNREADABLE
        return upload

    def _fetch(self, upload: _Upload) -> bool:
        """Get what has arrived, and say whether anything is left to wait for."""
        while upload.missing and not upload.failure:
            request = PullObjectRequest(node=self.grid.node, run_id=self.grid.run.run_id, object_id=upload.missing[-1])
            found = self.grid._runtime_client.PullObject(request)
            if not found.object_found:
                upload.failure = Failure("missed", "its upload was broken off")
            elif not found.object_available:
                return False
            else:
                upload.size += (upload.folder / upload.missing.pop()).write_bytes(found.object_content)
                upload.failure = _TOO_LARGE if upload.size > self.allowance.size else None
        return True

    def _content(self, upload: _Upload) -> RecordDict | Failure:
        contents = {file.name: file.read_bytes() for file in upload.folder.iterdir()}
        try:
            if sum(len(one) for one in contents.values() if not one.startswith(b"ArrayChunk ")) > _RECORD_BYTES:
                return _TOO_LARGE
            if sum(_array_size(content, contents) for content in contents.values()) > self.allowance.size:
                return _TOO_LARGE
            return cast(Message, inflate_object_from_contents(upload.reply_id, contents)).content
        except Exception:  # Bytes from a stranger can make Flower raise nearly anything.
            return UNREADABLE


def _array_size(content: bytes, contents: dict[str, bytes]) -> int:
    """An array may name one chunk a million times, or name another such array as its chunk."""
    kind, chunks, _ = get_object_head_values_from_object_content(content)
    if kind != Array.__qualname__:
        return 0
    if any(get_object_head_values_from_object_content(contents[chunk])[0] != "ArrayChunk" for chunk in chunks):
        raise ValueError("An array is made of something else than chunks.")
    return sum(len(contents[chunks[place]]) for place in json.loads(get_object_body(content, Array))["arraychunk_ids"])


@dataclass
class _LocalInbox:
    """Replies of a grid in this process, which are whole as soon as they exist."""

    grid: Grid
    pulled: list[Message] | None = None

    def whole(self, message_ids: Collection[str]) -> Iterator[str]:
        for message_id in message_ids:
            try:
                replies = self.grid.pull_messages([message_id])
                self.pulled = [reply for reply in replies if reply.metadata.reply_to_message_id == message_id]
            except httpx.HTTPError:
                raise  # The SuperLink's failure is not the client's.
            except Exception:
                self.pulled = None
            if self.pulled != []:
                yield message_id

    def take(self, message_id: str, node_id: int) -> RecordDict | Failure | None:
        if not self.pulled:
            return UNREADABLE
        reply = self.pulled.pop()
        if reply.has_error():
            return Failure("missed", f"Flower error {reply.error.code}")
        return reply.content if reply.metadata.src_node_id == node_id else None

    def unfinished(self, message_ids: Collection[str]) -> list[str]:
        return []

    def abandon(self, message_id: str) -> None:
        pass

    def withdraw(self, message_id: str) -> None:
        pass
