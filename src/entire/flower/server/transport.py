"""Messages to nodes and their replies within a deadline, on a fixed beat if privacy asks for one."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from cryptography.hazmat.primitives import serialization
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_utils import ObjectPushError

from entire.flower.server.inbox import Allowance, Inbox, inbox_of, unless_the_link_errs
from entire.ledger.keys import fingerprint, key_text
from entire.ledger.paymaster import Failure

_POLL_SECONDS = 0.25
_log = logging.getLogger("flwr.entire")
MORE_TIME = "Raise federation.round_seconds."
_SENDING_SHARE = 0.1  # Of the deadline, for putting the invitations in the post.
_MARGIN_SECONDS = 10  # For the step, its evaluation and its commit.


@dataclass(frozen=True)
class Node:
    """A SuperNode that is online. It has a name if the operator registered its key with one."""

    node_id: int
    public_key: str
    name: str


def online_nodes(grid: Grid) -> dict[str, Node]:
    """By the fingerprint of the key, which is the client's id."""
    nodes = {}
    for info in grid.get_nodes():
        try:
            text = key_text(serialization.load_pem_public_key(info.public_key))
        except ValueError:  # A curve that OpenSSH lacks: such a node has no id, and cannot be a client.
            continue
        nodes[fingerprint(text)] = Node(info.node_id, text, info.name)
    return nodes


@dataclass(frozen=True)
class Outgoing:
    """What is to be sent to one client."""

    client: str
    node: Node
    content: RecordDict


@dataclass(frozen=True)
class _Awaited:
    """A message that is out, and until when its reply counts."""

    client: str
    node_id: int
    deadline: float


@dataclass(frozen=True)
class Transport:
    """The way to a grid's nodes. Messages go one at a time and replies are read one at a time, to bound the memory."""

    grid: Grid
    allowance: Allowance

    def online(self, enough: Callable[[dict[str, Node]], bool] = lambda _: True, seconds: float = 0) -> dict[str, Node]:
        """The nodes, once they are enough or the time is up."""
        end = time.monotonic() + seconds
        while not enough(nodes := online_nodes(self.grid)) and time.monotonic() < end:
            time.sleep(_POLL_SECONDS)
        return nodes

    def send(self, kind: str, letter: Outgoing, seconds: float, dated: float | None = None) -> str | None:
        """A message expires, so that a node that comes back much later skips it.

        It outlives its deadline, since Flower also drops the reply to an expired message.
        """
        message = Message(letter.content, letter.node.node_id, kind, ttl=2 * seconds)
        if dated is not None and time.time() - dated < seconds:  # Or it would expire too soon.
            message.metadata.created_at = dated
        # A node that confirms a message early deletes it while its objects are still on their way.
        with unless_the_link_errs(), suppress(ObjectPushError):
            return next(iter(self.grid.push_messages([message])), None)
        return None

    def withdraw(self, message_ids: Collection[str]) -> None:
        """Messages whose replies nobody reads would pile up until they expire."""
        if message_ids:
            with inbox_of(self.grid, self.allowance) as inbox:
                for message_id in message_ids:
                    inbox.withdraw(message_id)

    def exchange(
        self, kind: str, letters: Iterable[Outgoing], seconds: float, dated: float | None = None
    ) -> Iterator[tuple[str, RecordDict | Failure]]:
        """Each node has `seconds` from its own message.

        With `dated`, all bear that time of day and are handed out only then, so none shows how many went before it.
        """
        opens = time.monotonic() + (0 if dated is None else dated - time.time())
        with inbox_of(self.grid, self.allowance, dated or 0) as inbox:
            # A query is small, and may be a receipt that is still of use when it is late.
            watch = _Watch(inbox, opens, withdraws=not kind.startswith("query"))
            for letter in letters:
                if message_id := self.send(kind, letter, seconds, dated):
                    deadline = max(opens, time.monotonic()) + seconds
                    watch.waiting[message_id] = _Awaited(letter.client, letter.node.node_id, deadline)
                else:
                    yield letter.client, Failure("missed", "the SuperLink refused the message")
                watch.keep_up()
                if watch.next_deadline <= time.monotonic():
                    yield from watch.sweep()
            if dated is not None and time.time() > dated:
                _log.warning("A private round's invitations were late, which nodes can see. %s", MORE_TIME)
            while watch.waiting:
                yield from watch.sweep()
                if watch.waiting:
                    # Quick work is seen quickly, and slow work costs few requests.
                    pause = min(_POLL_SECONDS, _POLL_SECONDS / 5 + max(0, time.monotonic() - opens) / 10)
                    time.sleep(max(0, min(pause, watch.next_deadline - time.monotonic())))


class _Watch:
    """The messages that are out. Each has one last look after its deadline, so no reply that came in time is lost."""

    def __init__(self, inbox: Inbox, opens: float, *, withdraws: bool) -> None:
        self.waiting: dict[str, _Awaited] = {}
        self._inbox, self._next_look, self._withdraws = inbox, opens + _POLL_SECONDS, withdraws

    @property
    def next_deadline(self) -> float:
        return next((awaited.deadline for awaited in self.waiting.values()), float("inf"))

    def sweep(self) -> Iterator[tuple[str, RecordDict | Failure]]:
        now = time.monotonic()
        for message_id in self._inbox.whole(list(self.waiting)):
            awaited = self.waiting.pop(message_id)
            reply = self._inbox.take(message_id, awaited.node_id)
            self._inbox.withdraw(message_id)
            if reply is not None:
                yield awaited.client, reply
            self.keep_up()
        # What was not whole when this sweep began, after its deadline, came too late.
        self._give_up(list(self.waiting), now)

    def keep_up(self) -> None:
        """Between other work, fetch what has come, before Flower lets it expire or its node goes offline."""
        if (now := time.monotonic()) >= self._next_look:
            self._give_up(self._inbox.unfinished(list(self.waiting)), now)
            # With very many nodes, looking takes no more than half of the time.
            self._next_look = time.monotonic() + max(_POLL_SECONDS, time.monotonic() - now)

    def _give_up(self, unfinished: list[str], looked_at: float) -> None:
        for message_id in unfinished:
            if self.waiting[message_id].deadline <= looked_at:
                del self.waiting[message_id]
                self._inbox.abandon(message_id)
                if self._withdraws:
                    self._inbox.withdraw(message_id)


class Pace:
    """A beat that starts with the first round. A round that overruns, or is spaced out, waits for the next beat."""

    def __init__(self, round_seconds: float, round_every: float = 0) -> None:
        self._sending = _SENDING_SHARE * round_seconds
        self._length = self._sending + round_seconds + min(round_seconds, _MARGIN_SECONDS)
        self._usual_beats = math.ceil(round_every / self._length) + 1 if round_every else 1
        self._last: float | None = None

    def next_beat(self) -> float:
        """Wait for it, and return the time of day at which nodes get the round's invitations."""
        now = time.monotonic()
        if self._last is None:
            self._last = now
        else:
            beats = math.floor((now - self._last) / self._length) + 1
            if beats > self._usual_beats:
                _log.warning("A private round overran, which nodes can see. %s", MORE_TIME)
            self._last += beats * self._length
            time.sleep(self._last - now)
        return time.time() + self._sending
