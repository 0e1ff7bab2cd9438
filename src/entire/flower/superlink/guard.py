"""What Flower 1.42's SuperLink fails to check: a node may fetch its own messages and answer each once, within bounds.

Flower proves who sends a request, and then believes what it says. It also files objects by their content, in one store
for all nodes, and keeps the first claim about an object's parts. A node that foresees an array, such as a constant
buffer, could make a false claim and so fail every message that holds it. So every tree is stored flat, under a root
that nobody can foresee. Readers find the parts in the objects themselves.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fastapi import FastAPI, HTTPException, Request, Response
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_from_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeResponse,
    PullMessagesResponse,
    PushMessagesRequest,
)
from flwr.proto.message_pb2 import ConfirmMessageReceivedResponse, ObjectTree
from flwr.server.superlink.linkstate import LinkState
from flwr.supercore.inflatable.inflatable_object import get_object_id, iterate_object_tree
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint

from entire.flower import messages
from entire.flower.server.inbox import GUARD_ROUTE, Allowance

_FOR_OTHER_APPS = Allowance(size=2**33, objects=10**4)
_ENVELOPE_BYTES, _TRIES = 2**16, 5
_LOOK_SECONDS, _READING_SECONDS = 0.02, 20
# Passes the request on to Flower's handler, and gives its answer, which may still be changed.
_Forward: TypeAlias = Callable[[], Awaitable[Any]]
_log = logging.getLogger("flwr.entire")


@dataclass
class _Errand:
    """A message to a node, and its reply so far. `sizes` has the bytes that came for each of the reply's objects."""

    node_id: int
    kind: str
    tree: ObjectTree
    objects: set[str]
    expires: float
    allowance: Allowance
    delivered: bool = False
    envelope: Any = None
    is_lost: bool = False  # It was delivered to a process that has died.
    reply_id: str | None = None
    tries: int = 0
    session: str | None = None
    sizes: dict[str, int] = field(default_factory=dict)


def install(app: FastAPI, patience: float = 0) -> None:
    """Innermost, where a request is parsed and its node is authenticated.

    A node that asks for mail is kept waiting for up to `patience` seconds, and so gets it at once when it comes.
    """
    guard = _Guard(app.state.linkstate_factory.state(), patience)
    app.post(GUARD_ROUTE)(guard.take_orders)
    app.user_middleware.append(Middleware(BaseHTTPMiddleware, dispatch=guard.dispatch))


class _Guard:
    """The messages that are out. Only the event loop's thread touches them."""

    def __init__(self, state: LinkState, patience: float) -> None:
        self._state, self._closed_until, self._patience = state, 0.0, patience
        self._errands: dict[str, _Errand] = {}
        self._allowances: dict[int, Allowance] = {}
        self._rules = {
            "/v1/runtime/push-messages": self._send,
            "/v1/runtime/confirm-message-received": self._withdraw,
            "/v1/fleet/activate-node": self._activate,
            "/v1/fleet/deactivate-node": self._deactivate,
            "/v1/fleet/get-run": self._get_run,
            "/v1/fleet/pull-messages": self._deliver,
            "/v1/fleet/pull-object": self._download,
            "/v1/fleet/confirm-message-received": self._confirm,
            "/v1/fleet/push-messages": self._reply,
            "/v1/fleet/push-object": self._upload,
        }

    async def take_orders(self, run_id: int, size: int, objects: int, closed_until: float = 0) -> None:
        """From the server's app: the most that a reply may hold, and a time of day until which no node gets mail."""
        self._allowances[run_id] = Allowance(size, objects)
        self._closed_until = max(self._closed_until, closed_until)

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        rule, response = self._rules.get(request.url.path), Response()
        if rule is None or not hasattr(request.state, "protobuf_request"):
            return await call_next(request)

        async def forward() -> Any:
            nonlocal response
            response = await call_next(request)
            if response.status_code != 200:
                raise HTTPException(response.status_code)
            return request.state.protobuf_response

        request.state.protobuf_response = await rule(request.state.protobuf_request, forward)
        return response

    async def _send(self, asked: Any, forward: _Forward) -> Any:
        for message_id in [key for key, errand in self._errands.items() if errand.expires < time.time()]:
            await self._drop(message_id)
        for message, tree in zip(asked.messages_list, asked.message_object_trees, strict=True):
            about, whole = message.metadata, ObjectTree.FromString(tree.SerializeToString())
            allowance = self._allowances.get(about.run_id, _FOR_OTHER_APPS)
            expires = about.created_at + about.ttl
            errand = _Errand(about.dst_node_id, about.message_type, whole, _flatten(tree), expires, allowance)
            self._errands[about.message_id] = errand
        return await forward()

    async def _withdraw(self, asked: Any, forward: _Forward) -> Any:
        await self._drop(asked.message_object_id)
        return await forward()

    async def _drop(self, message_id: str) -> None:
        """Flower keeps the objects of a message that nobody confirms until the run ends."""
        if errand := self._errands.pop(message_id, None):
            await run_in_threadpool(self._state.delete_messages, {message_id})
            for root in filter(None, (message_id, errand.reply_id)):
                await run_in_threadpool(self._state.object_store.delete, root)

    async def _activate(self, asked: Any, forward: _Forward) -> Any:
        """A node that was killed may come back at once, and gets again what it had not answered."""
        if node_id := await run_in_threadpool(self._state.get_node_id_by_public_key, asked.public_key):
            interval = min(HEARTBEAT_DEFAULT_INTERVAL, max(HEARTBEAT_MIN_INTERVAL, asked.heartbeat_interval))
            if not await run_in_threadpool(self._state.acknowledge_node_heartbeat, node_id, interval):
                return await forward()
            for errand in self._held_by(node_id):
                if errand.reply_id is None:
                    errand.is_lost = True
                elif not all(errand.sizes.values()):  # So that the server stops waiting for the rest.
                    await run_in_threadpool(self._state.object_store.delete, errand.reply_id)
            return ActivateNodeResponse(node_id=node_id)
        return await forward()

    async def _deactivate(self, asked: Any, forward: _Forward) -> Any:
        """Flower tells the server that an offline node gave no reply, even if that reply is there to be read."""
        awaited = (one for one in self._held_by(asked.node_id) if one.kind != f"query.{messages.NOTICE}")
        unread = {errand.tree.object_id for errand in awaited if errand.reply_id}
        await _until(lambda: unread.isdisjoint(self._errands), _READING_SECONDS)
        return await forward()

    async def _get_run(self, asked: Any, forward: _Forward) -> Any:
        """The run's counters would tell how many were invited."""
        answer = await forward()
        answer.run.bytes_sent = answer.run.bytes_recv = answer.run.clientapp_runtime = 0
        return answer

    async def _deliver(self, asked: Any, forward: _Forward) -> Any:
        node_id = asked.node.node_id
        await _until(lambda: self._has_mail(node_id), self._patience)
        if time.time() < self._closed_until:
            return PullMessagesResponse()
        mail = [errand for errand in self._held_by(node_id) if errand.is_lost][:1]
        for message in () if mail else (await forward()).messages_list:
            if errand := self._errands.get(message.metadata.message_id):
                errand.delivered, errand.envelope = True, message
                mail.append(errand)
        for errand in mail:
            errand.is_lost = False
        return PullMessagesResponse(
            messages_list=[errand.envelope for errand in mail], message_object_trees=[errand.tree for errand in mail]
        )

    def _has_mail(self, node_id: int) -> bool:
        own = (errand for errand in self._errands.values() if errand.node_id == node_id)
        now = time.time()
        return now >= self._closed_until and any(
            one.expires > now and (one.is_lost or not one.delivered) for one in own
        )

    async def _download(self, asked: Any, forward: _Forward) -> Any:
        """Whether an array is in the store would tell that somebody else was invited."""
        if not any(asked.object_id in errand.objects for errand in self._held_by(asked.node.node_id)):
            raise _refusal(asked, "it asked for an object of no open message of its own")
        return await forward()

    async def _confirm(self, asked: Any, forward: _Forward) -> Any:
        """This deletes a message. An invitation stays, or its model would remain only if others were invited too."""
        errand = self._errands.get(asked.message_object_id)
        if errand and errand.node_id == asked.node.node_id and errand.kind != f"train.{messages.TRAIN}":
            return await forward()
        return ConfirmMessageReceivedResponse()

    async def _reply(self, asked: Any, forward: _Forward) -> Any:
        if flaw := _flaw(asked):
            raise _refusal(asked, flaw)
        about, tree = asked.messages_list[0].metadata, asked.message_object_trees[0]
        errand = self._errands.get(about.reply_to_message_id)
        if errand is None or not errand.node_id == about.src_node_id == asked.node.node_id:
            raise _refusal(asked, "its reply is late, or to no message of its own")
        errand.tries += 1
        if errand.reply_id not in (None, about.message_id) or errand.tries > _TRIES:
            raise _refusal(asked, "it has replied already")
        objects = _flatten(tree)
        if len(objects) > errand.allowance.objects or (errand.sizes and objects != errand.sizes.keys()):
            raise _refusal(asked, "its reply has too many objects")
        errand.reply_id, errand.sizes = about.message_id, errand.sizes or dict.fromkeys(objects, 0)
        answer = await forward()
        errand.session = answer.session_id
        answer.objects_to_push[:] = objects  # Those that the store has would tell what others hold.
        return answer

    async def _upload(self, asked: Any, forward: _Forward) -> Any:
        errand = next((one for one in self._held_by(asked.node.node_id) if one.session == asked.session_id), None)
        if errand is None or asked.object_id not in errand.sizes:
            raise _refusal(asked, "its object is late, or of no reply of its own")
        errand.sizes[asked.object_id] = max(errand.sizes[asked.object_id], len(asked.object_content))
        if sum(errand.sizes.values()) > errand.allowance.size:
            raise _refusal(asked, "its reply is far larger than the model")
        answer = await forward()
        answer.stored = True  # Flower says no to what it has already, which would tell what others hold.
        return answer

    def _held_by(self, node_id: int) -> list[_Errand]:
        return [errand for errand in self._errands.values() if errand.node_id == node_id and errand.delivered]


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(_LOOK_SECONDS)


def _flaw(asked: PushMessagesRequest) -> str | None:
    """How a reply's envelope differs from those that a SuperNode makes."""
    if not len(asked.messages_list) == len(asked.message_object_trees) == 1:
        return "it sent other than one reply"
    message, tree = asked.messages_list[0], asked.message_object_trees[0]
    if message.content.ByteSize() or message.ByteSize() > _ENVELOPE_BYTES:
        return "its reply has content in the envelope"
    if not all(map(math.isfinite, [message.metadata.created_at, message.metadata.ttl, *asked.clientapp_runtime_list])):
        return "its reply has a time that is not finite"
    _, divider, body = message_from_proto(message).deflate().partition(b"\0")
    head = f"Message {','.join(part.object_id for part in tree.children)} {len(body)}"
    if not message.metadata.message_id == tree.object_id == get_object_id(head.encode() + divider + body):
        return "its reply's id is not its digest"
    return None


def _flatten(tree: ObjectTree) -> set[str]:
    """Put all objects right under the root, and return their ids with the root's."""
    ids = dict.fromkeys(part.object_id for part in iterate_object_tree(tree))
    del tree.children[:]
    tree.children.extend(ObjectTree(object_id=one) for one in ids if one != tree.object_id)
    return set(ids)


def _refusal(asked: Any, reason: str) -> HTTPException:
    """A SuperNode logs this status and goes on. At 401 it would shut down."""
    _log.warning("Refused node %d: %s.", asked.node.node_id, reason)
    return HTTPException(409, reason)
