"""A node's line to the server, in Flower's fleet protocol. It never asks for a bundle, so it can run none."""

import base64
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2 as fleet
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import PullObjectRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import FLWR_PACKAGE_VERSION_METADATA_KEY
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree, iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.task_identity import TaskIdentity
from flwr.supercore.version import package_version
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from entire.core.errors import InputError
from entire.flower.plan import ENROL_ROUTE, LEAVE_ROUTE, Enrolment, Farewell, Invitation, farewell
from entire.ledger.keys import key_text
from entire.ledger.roster import digest

_REQUEST_SECONDS, _BEAT_SECONDS, _PAUSE_SECONDS = 60, 3, 0.02
_MOST_BYTES, _OBJECT_SECONDS = 2**31, 120


class LostError(Exception):
    """A message was withdrawn, or cannot be read."""


class Connection:
    """Only the certificate of the invitation is trusted, whatever the host is called. Calls may raise `HTTPError`."""

    def __init__(self, invitation: Invitation, key: ec.EllipticCurvePrivateKey) -> None:
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.check_hostname = False
        trust.load_verify_locations(cadata=invitation.certificate)
        self._invitation, self._key, self._url = invitation, key.public_key(), f"https://{invitation.address}"
        headers = {FLWR_PACKAGE_VERSION_METADATA_KEY: package_version}
        self._http = httpx.Client(verify=trust, timeout=_REQUEST_SECONDS, headers=headers)
        self._fleet = FleetHttpClient(self._url, interceptors=[NodeAuthHttpInterceptor(key, self._key)], verify=trust)
        self._fleet._client = self._http  # Flower's own follows redirects.
        self._private, self._public_line = key, key_text(self._key)
        self._node = Node()

    def enrol(self) -> None:
        """The first call binds the invitation to this key."""
        asked = Enrolment(
            token=self._invitation.token, invitation=digest(self._invitation.signature), public_key=self._public_line
        )
        try:
            answer = self._http.post(self._url + ENROL_ROUTE, json=asked.model_dump())
        except httpx.ConnectError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise InputError(
                    f"The server at {self._invitation.address} does not have the invitation's certificate, so nothing "
                    "was sent to it. Ask the operator why."
                ) from None
            raise
        if answer.status_code in (httpx.codes.FORBIDDEN, httpx.codes.UPGRADE_REQUIRED):
            raise InputError(f"The server refuses: {answer.text[:300].rstrip('.')}. Ask the operator.")
        answer.raise_for_status()

    @contextmanager
    def online(self) -> Iterator[None]:
        """A heartbeat goes on beside the block, however long a round's work takes."""
        asked = fleet.ActivateNodeRequest(
            public_key=public_key_to_bytes(self._key), heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        try:
            self._node = Node(node_id=self._fleet.ActivateNode(asked).node_id)
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.UNAUTHORIZED:
                raise InputError(
                    "The server does not accept this node's signature. Its clock must be under 5 seconds ahead of the "
                    "server's, and under 5 minutes behind."
                ) from None
            raise
        ended = threading.Event()

        def beat(node: Node) -> None:
            while not ended.wait(_BEAT_SECONDS):
                with suppress(httpx.HTTPError):
                    self._fleet.SendNodeHeartbeat(
                        SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL)
                    )

        heart = threading.Thread(target=beat, args=(self._node,), daemon=True)
        heart.start()
        try:
            yield
        finally:
            ended.set()
            heart.join(_BEAT_SECONDS)
            with suppress(httpx.HTTPError):
                self._fleet.DeactivateNode(fleet.DeactivateNodeRequest(node_id=self._node.node_id))

    def leave(self) -> str:
        """Returns the last receipt, if the node has an account."""
        signature = base64.b64encode(sign_message(self._private, farewell(self._invitation.certificate))).decode()
        asked = Farewell(public_key=self._public_line, signature=signature)
        return self._http.post(self._url + LEAVE_ROUTE, json=asked.model_dump()).raise_for_status().text

    def receive(self) -> Message | None:
        """The server holds the request for a few seconds, if it has nothing yet."""
        mail = self._fleet.PullMessages(fleet.PullMessagesRequest(node=self._node))
        if not mail.messages_list:
            time.sleep(_PAUSE_SECONDS)
            return None
        about, contents, size = mail.messages_list[0].metadata, dict[str, bytes](), 0
        with _lost_if_refused():
            for part in iterate_object_tree(mail.message_object_trees[0]):
                if part.object_id not in contents:
                    contents[part.object_id] = self._download(about.run_id, part.object_id)
                    if (size := size + len(contents[part.object_id])) > _MOST_BYTES:
                        raise LostError("A message is far larger than any model.")
        try:
            message = inflate_object_from_contents(about.message_id, contents)
        except Exception:  # Bytes from a stranger can make Flower raise nearly anything.
            message = None
        if not isinstance(message, Message):
            raise LostError("A message is unreadable.")
        message.metadata.__dict__["_message_id"] = about.message_id
        TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = about.run_id, self._node.node_id, 0
        return message

    def send(self, reply: Message) -> None:
        reply.metadata.__dict__["_message_id"] = reply.object_id
        envelope, tree = message_to_proto(remove_content_from_message(reply)), get_object_tree(reply)
        with _lost_if_refused():
            begun = self._fleet.PushMessages(
                fleet.PushMessagesRequest(node=self._node, messages_list=[envelope], message_object_trees=[tree])
            )
            for object_id, part in get_all_nested_objects(reply).items():
                self._fleet.PushObject(
                    PushObjectRequest(
                        node=self._node,
                        run_id=reply.metadata.run_id,
                        session_id=begun.session_id,
                        object_id=object_id,
                        object_content=part.deflate(),
                    )
                )

    def _download(self, run_id: int, object_id: str) -> bytes:
        """A message is announced before all its objects are there."""
        end = time.monotonic() + _OBJECT_SECONDS
        while time.monotonic() < end:
            found = self._fleet.PullObject(PullObjectRequest(node=self._node, run_id=run_id, object_id=object_id))
            if found.object_available:
                return bytes(found.object_content)
            if not found.object_found:
                break
            time.sleep(_PAUSE_SECONDS)
        raise LostError("A message was withdrawn.")


@contextmanager
def _lost_if_refused() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.CONFLICT:
            raise
        raise LostError("The server no longer waits for a message's answer.") from None
