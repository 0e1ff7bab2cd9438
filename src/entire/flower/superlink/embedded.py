"""Flower's SuperLink inside this process, with no port of its own. Partners reach it through the gate alone.

It keeps nothing on disk: the ledger has the run, and the roster has the partners' keys.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_public_key
from fastapi import FastAPI
from fastapi.responses import PlainTextResponse
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.server.superlink.linkstate import LinkState
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, NodeStatus, TaskType
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid.http_grid import HttpGrid
from flwr.superlink.main import create_app

from entire.core.errors import InputError, StorageError
from entire.core.processes import ProcessMark
from entire.core.text import visible
from entire.flower.plan import ENROL_ROUTE, Enrolment
from entire.flower.superlink import guard
from entire.flower.superlink.gate import FLEET_ROUTES, Gate, gate_server, listening_socket
from entire.ledger.folder import CERTIFICATE, SERVING_LOCK, TLS_KEY, locked
from entire.ledger.roster import Partner, Presence, Roster

_LOOK_SECONDS, _LONG_POLL_SECONDS = 0.2, 3
_LEAVE_ROUTE = "/v1/fleet/unregister-node"
_log = logging.getLogger("flwr.entire")


@contextmanager
def embedded_link(folder: Path, address: str, roster: Roster) -> Iterator[HttpGrid]:
    """Yields the grid of a run that lasts as long as the block."""
    with locked(folder, name=SERVING_LOCK), listening_socket(address) as listener:
        os.environ["FLWR_DATABASE"] = FLWR_IN_MEMORY_DB_NAME
        link = create_app()
        state: LinkState = link.state.linkstate_factory.state()
        doorman = _Doorman(state, roster)
        link.post(ENROL_ROUTE)(doorman.enrol)
        guard.install(link, patience=_LONG_POLL_SECONDS, on_leave=doorman.leave)
        gate = Gate(
            link, (*FLEET_ROUTES, ENROL_ROUTE, _LEAVE_ROUTE), lambda key: bool(state.get_node_id_by_public_key(key))
        )
        server, loop = gate_server(gate, folder / CERTIFICATE, folder / TLS_KEY), asyncio.new_event_loop()
        grid, task_id = _open_run(state, _InProcess(link, loop))

        async def work() -> None:
            serving = asyncio.create_task(server.serve([listener]))
            while not serving.done():
                state.acknowledge_task_heartbeat(task_id)
                doorman.look()
                await asyncio.wait([serving], timeout=_LOOK_SECONDS)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

        server.config.load()  # A damaged key is refused here, where the error can be told.
        thread = threading.Thread(target=loop.run_until_complete, args=(work(),), daemon=True)
        thread.start()
        try:
            yield grid
        finally:
            server.should_exit = server.force_exit = True
            thread.join(5)


class _Doorman:
    """Admits invited partners, lets them go, and notes who is there."""

    def __init__(self, state: LinkState, roster: Roster) -> None:
        self._state, self._roster, self._presence = state, roster, Presence()
        self._process = ProcessMark.own()
        for partner in roster.partners():
            self._register(partner)

    def enrol(self, asked: Enrolment) -> PlainTextResponse:
        try:
            key = _plain_key(asked.public_key).public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
            self._register(self._roster.admit(asked.token, asked.invitation, key))
        except InputError as error:
            _log.warning("A node was turned away: %s.", visible(str(error)))
            return PlainTextResponse(str(error), 403)
        return PlainTextResponse("")

    def leave(self, node_id: int) -> None:
        (node,) = self._state.get_node_info(node_ids=[node_id])
        self._roster.change(node.name, left=True)
        self._state.deactivate_node(node_id)
        _log.info("%s has left.", visible(node.name))

    def look(self) -> None:
        online = sorted(node.name for node in self._state.get_node_info(statuses=[NodeStatus.ONLINE]))
        now = Presence(process=self._process, online=online, absent=self._roster.absent.copy())
        if now != self._presence:
            for name in sorted({*online} ^ {*self._presence.online}):
                _log.info("%s is %s.", visible(name), "online" if name in online else "offline")
            self._presence = now
            with suppress(StorageError):  # The run says so itself if the disk is full.
                self._roster.publish(now)

    def _register(self, partner: Partner) -> None:
        if partner.public_key:
            key = public_key_to_bytes(_plain_key(partner.public_key))
            with suppress(ValueError):  # It is registered already.
                self._state.create_node(
                    NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, HEARTBEAT_DEFAULT_INTERVAL, name=partner.name
                )


def _plain_key(text: str) -> ec.EllipticCurvePublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load_ssh_public_key(text.encode()), ec.EllipticCurvePublicKey):
            return key
    raise InputError("The node's key is not one that `entire join` makes")


class _InProcess(httpx.BaseTransport):
    """The programme's way to the SuperLink. Requests are handled in the gate's thread, as the guard needs."""

    def __init__(self, link: FastAPI, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = httpx.ASGITransport(link, raise_app_exceptions=False), loop

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return asyncio.run_coroutine_threadsafe(self._answer(request), self._loop).result()

    async def _answer(self, request: httpx.Request) -> httpx.Response:
        answer = await self._transport.handle_async_request(request)
        return httpx.Response(answer.status_code, headers=answer.headers, content=await answer.aread())


def _open_run(state: LinkState, transport: httpx.BaseTransport) -> tuple[HttpGrid, int]:
    """A run without a bundle, whose one task is this process."""
    run_id = state.create_run("entire", "1", "", {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP)
    (run,) = state.get_run_info(run_ids=[run_id])
    task_id = run.primary_task_id
    assert task_id
    grid = HttpGrid("superlink", insecure=True, token=str(state.claim_task(task_id)))
    state.activate_task(task_id)
    grid.set_run(run)
    grid._runtime_client._client = httpx.Client(transport=transport, trust_env=False)
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run_id, SUPERLINK_NODE_ID, task_id
    return grid, task_id
