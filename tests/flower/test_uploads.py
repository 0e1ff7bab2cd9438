"""Slow and oversized uploads, with Flower's own grid and objects, a stand-in SuperLink and a clock of our own."""

import json
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_to_proto
from flwr.proto.message_pb2 import PullObjectResponse
from flwr.proto.runtime_pb2 import PullAppMessagesResponse
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.run import Run
from flwr.superlink.grid.http_grid import HttpGrid

from entire import EntireError
from entire.flower import messages
from entire.flower.server import inbox
from entire.flower.server import transport as post
from entire.flower.server.inbox import Allowance
from entire.flower.server.transport import Node

CHANGES = {"first": np.arange(300, dtype=np.float32), "second": np.ones(5, np.float32)}


class Link:
    """Each node's upload runs from one time to another. Its objects arrive evenly in between."""

    def __init__(self, clock, spans, changes=CHANGES, spoil=lambda content: content):
        self.clock, self.spans, self.changes, self.spoil = clock, spans, changes, spoil
        self.replies, self.objects, self.dropped = {}, {}, []
        self._base_url, self._client = "", SimpleNamespace(post=lambda *_, **__: httpx.Response(200))

    def push_messages(self, pushed):
        (message,) = pushed
        message.metadata.__dict__["_message_id"] = message.object_id
        node, (start, end) = message.metadata.dst_node_id, self.spans[message.metadata.dst_node_id]
        reply = Message(messages.pack(None, changes={k: v + node for k, v in self.changes.items()}), reply_to=message)
        reply.metadata.__dict__["_message_id"] = reply.object_id
        objects = get_all_nested_objects(reply)
        for arrival, (name, part) in zip(np.linspace(start, end, len(objects)), objects.items(), strict=True):
            earlier = self.objects.get(name, (np.inf,))[0]
            self.objects[name] = (min(arrival, earlier), self.spoil(part.deflate()))
        self.replies[message.metadata.message_id] = (start, reply)
        return [message.metadata.message_id]

    def PullMessages(self, request):
        if any(self.replies[one][0] < 0 for one in request.message_ids):
            raise httpx.HTTPStatusError("a reply that it cannot read", request=None, response=httpx.Response(500))
        begun = [self.replies.pop(one)[1] for one in request.message_ids if self.replies[one][0] <= self.clock.now]
        return PullAppMessagesResponse(
            messages_list=[message_to_proto(remove_content_from_message(reply)) for reply in begun],
            message_object_trees=list(map(get_object_tree, begun)),
        )

    def PullObject(self, request):
        arrival, content = self.objects[request.object_id]
        there = arrival <= self.clock.now
        return PullObjectResponse(object_found=True, object_available=there, object_content=content if there else b"")

    def ConfirmMessageReceived(self, request):
        self.dropped.append(request.message_object_id)


@pytest.fixture
def exchange(grid, monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr(post, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))

    def run(spans, seconds_a_reply=0, **link):
        real = HttpGrid(token="unused")
        real.set_run(Run.create_empty(1))
        real._client = stand_in = Link(clock, spans, **link)
        real.push_messages = stand_in.push_messages
        letters = [post.Outgoing(str(node), Node(node, "", ""), messages.pack(None)) for node in spans]
        replies = {}
        for client, reply in post.Transport(real, Allowance(10_000, 20)).exchange("train.entire", letters, 2):
            replies[client] = reply
            sleep(seconds_a_reply)
        return replies, clock.now, stand_in

    return run


def test_a_reply_counts_if_it_is_whole_by_the_deadline_and_nobody_holds_up_the_round(exchange):
    spans = {10: (0.1, 6.1), 11: (0.9, 1), 12: (0.1, 1e9), 13: (0.1, 1.99), 14: (1.9, 2.02), 15: (3, 3), 16: (2, 2)}
    replies, ended, link = exchange(spans)
    assert (sorted(replies), ended) == (["11", "13", "16"], 2)
    for client, content in replies.items():
        np.testing.assert_array_equal(messages.arrays_of(content, "changes")["first"], CHANGES["first"] + int(client))
    assert len(link.dropped) == 7 + 6, "every invitation, and every reply that has begun"


def test_a_superlink_without_the_gate_is_refused(exchange, monkeypatch):
    monkeypatch.setattr(httpx.Response, "is_error", True)
    with pytest.raises(EntireError, match="has no gate"):
        exchange({10: (0, 0)})


def test_a_busy_server_takes_no_late_reply_and_a_failure_on_one_reply_costs_only_its_sender(exchange):
    spans = {10: (-1, -1), **dict.fromkeys(range(11, 17), (1, 1)), 17: (1.4, 1.4), 18: (1.5, 3)}
    replies, *_ = exchange(spans, seconds_a_reply=0.5)
    assert sorted(replies) == [str(node) for node in range(11, 18)]


def test_records_have_a_limit_of_their_own(exchange, monkeypatch):
    monkeypatch.setattr(inbox, "_RECORD_BYTES", 2000)
    few, many = ({str(n) * length: np.full(1, n, np.float32) for n in range(3)} for length in (1, 500))
    assert "changes" in exchange({10: (0, 1)}, changes=few | {"long": np.ones(1000, np.float32)})[0]["10"]
    assert "far larger" in exchange({10: (0, 1)}, changes=many)[0]["10"].reason


def repeat_a_chunk(content):
    head, _, body = content.partition(b"\x00")
    if not head.startswith(b"Array "):
        return content
    return head + b"\x00" + json.dumps(json.loads(body) | {"arraychunk_ids": [0] * 100}).encode()


@pytest.mark.parametrize(
    ("link", "reason"),
    [
        ({"changes": {"first": np.zeros(5000, np.float32)}}, "far larger"),
        ({"changes": {str(n): np.full(1, n, np.float32) for n in range(30)}}, "far larger"),
        ({"spoil": repeat_a_chunk}, "far larger"),
        ({"spoil": lambda content: content[:10]}, "unreadable"),
        ({"spoil": lambda content: content.replace(b"ArrayChunk ", b"Array ")}, "unreadable"),
    ],
)
def test_a_reply_that_is_too_large_or_broken_is_rejected(exchange, link, reason):
    replies, *_ = exchange({10: (0, 1)}, **link)
    assert (replies["10"].outcome, reason in replies["10"].reason) == ("rejected", True)
