"""The gate: the only thing that nodes can reach. It passes known routes on to the SuperLink, within limits.

Whoever reached the SuperLink itself could name nodes, read logs and submit an app to run on every host.
"""

import asyncio
import base64
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import uvicorn
from cachetools import LRUCache
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLWR_PACKAGE_VERSION_METADATA_KEY
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from entire.config.schema import host_and_port
from entire.core.errors import InputError
from entire.flower.versions import TESTED, is_tested

_MESSAGES = ("pull-messages", "push-messages", "pull-object", "push-object", "confirm-message-received")
_PRESENCE = ("activate-node", "deactivate-node", "send-node-heartbeat")
FLEET_ROUTES = tuple(f"/v1/fleet/{name}" for name in (*_MESSAGES, *_PRESENCE))
_PIECE_BYTES, _SMALL_BYTES = 6 * 2**20, 2**20  # Flower sends a model in pieces of 5 MiB.
_STRANGER_BYTES = 2**12
# Requests a second, and at once after a pause.
_STRANGER_RATE, _NODE_RATE = (10, 100), (300, 3000)
_CONNECTIONS, _ALL_CONNECTIONS = 128, 512  # From one address, and from all. So requests hold at most 3 GiB.
_FIRST_REQUEST_SECONDS, _BODY_SECONDS = 10, 300


class Gate:
    """An ASGI app before `link`. `is_known` says whether a public key is a registered node's.

    Each node has its own allowance, so a stranger behind the same address cannot use it up.
    """

    def __init__(self, link: ASGIApp, routes: Collection[str], is_known: Callable[[bytes], bool]) -> None:
        self._link, self._routes, self._is_known = link, {route.encode(): route for route in routes}, is_known
        self._allowances: LRUCache[tuple[str, bytes], tuple[float, float]] = LRUCache(100_000)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, route = Headers(scope=scope), self._routes.get(scope["raw_path"])
        key = self._known_key(headers)
        most = _STRANGER_BYTES if not key else _PIECE_BYTES if route == "/v1/fleet/push-object" else _SMALL_BYTES
        length, body = headers.get("content-length", "0"), None
        if not self._may_ask(scope["client"][0], key):
            refusal = 503 if key else 429, "Too many requests."  # Flower's own node tries again after a 503.
        elif route is None or scope["method"] != "POST":
            refusal = 403, "There is no such route."
        elif not is_tested(headers.get(FLWR_PACKAGE_VERSION_METADATA_KEY, "")):
            refusal = 426, f"This server takes Flower {TESTED} alone. Install flwr=={TESTED}.*."
        elif int(length) > most or (body := await _body(receive, most)) is None:
            refusal = 413, "The request is too large or too slow."
        else:
            # The SuperLink decides whom to authenticate by a URL that it builds from the Host header.
            kept = [(name, value) for name, value in scope["headers"] if name != b"host"]
            plain = {**scope, "path": route, "query_string": b"", "headers": [(b"host", b"superlink"), *kept]}
            return await self._link(plain, _replaying(body, receive), send)
        return await PlainTextResponse(refusal[1], refusal[0], {"connection": "close"})(scope, receive, send)

    def _known_key(self, headers: Headers) -> bytes:
        """It is only a claim so far. The SuperLink checks the signature."""
        with suppress(ValueError):
            if (key := base64.b64decode(headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))) and self._is_known(key):
                return key
        return b""

    def _may_ask(self, address: str, key: bytes) -> bool:
        (rate, burst), now = _NODE_RATE if key else _STRANGER_RATE, time.monotonic()
        left, then = self._allowances.get((address, key), (burst, now))
        left = min(burst, left + rate * (now - then))
        self._allowances[address, key] = left - (left >= 1), now
        return left >= 1


async def _body(receive: Receive, most: int) -> bytes | None:
    """A request is passed on only once it is whole."""
    body = bytearray()
    with suppress(TimeoutError):
        async with asyncio.timeout(_BODY_SECONDS):
            while (part := await receive())["type"] == "http.request":
                body += part.get("body", b"")
                if len(body) > most:
                    break
                if not part.get("more_body"):
                    return bytes(body)
    return None


def _replaying(body: bytes, receive: Receive) -> Receive:
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


class _LimitedConnection(H11Protocol):
    """uvicorn counts connections only over all addresses, and waits without end for a first request."""

    _open: ClassVar[Counter[str]] = Counter()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._address = self.client[0] if self.client else ""
        self._open[self._address] += 1
        if self._open[self._address] > _CONNECTIONS:
            transport.abort()
        self._watch(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._open[self._address] -= 1
        if not self._open[self._address]:
            del self._open[self._address]
        super().connection_lost(exc)

    def _watch(self, before: object) -> None:
        """Close it if no request has begun since the last look, and none is being answered."""

        def look() -> None:
            if self.cycle is before and (self.cycle is None or self.cycle.response_complete):
                self.transport.abort()
            elif not self.transport.is_closing():
                self._watch(self.cycle)

        self.loop.call_later(_FIRST_REQUEST_SECONDS, look)


def listening_socket(address: str) -> socket.socket:
    if (place := host_and_port(address)) is None:
        raise InputError(f'The address {address!r} should be a host and a port, as "fl.example.org:8443" is.')
    try:
        listener = socket.create_server(place, family=socket.AF_INET6 if ":" in place[0] else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {address}: {error.strerror}. Stop the server that is there, or name an address of this "
            "machine (federation.listen, if partners use another)."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer's body waits 40 ms for its head.
    return listener


def gate_server(gate: Gate, certificate: Path, key: Path) -> uvicorn.Server:
    settings = uvicorn.Config(
        gate,
        http=_LimitedConnection,
        ws="none",
        lifespan="off",
        interface="asgi3",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_ALL_CONNECTIONS,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_config=None,
        access_log=False,
    )
    return uvicorn.Server(settings)
